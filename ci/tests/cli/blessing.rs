//! What `kernbed gate --bless` must never accept, or lose.

use crate::project::Project;

/// A TAP suite that is the script `tests`, on one kernel. The script can write to its folder.
fn scripted(script: &str) -> Project {
    let project = Project::new(
        "vm.rw = [\".\"]\ngate.kernels = [{ name = \"k\", kernel = \"apt:6.12\" }]\n\
         [suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"tests\"]\n",
    );
    project.write("tests", script);
    project
}

#[test]
fn a_flaky_test_is_only_suggested_and_one_that_is_listed_and_never_passes_is_counted_apart() {
    let project = scripted("echo 1..1; if mkdir seen; then echo not ok 1 a; else echo ok 1 a; fi");
    project.run("gate --bless").exits(0).says("\n  flaky  s  a  # passed in a fresh VM");
    assert!(!project.path().join("expectations/k.expect").exists());

    project.write(
        "tests",
        "echo 1..2; echo not ok 1 a; if mkdir again; then echo not ok 2 b; else echo ok 2 b; fi",
    );
    project.write("expectations/k.expect", "flaky s a # by hand\nflaky s b # by hand\n");
    project.run("gate").exits(0).says("passed: 1 flaky, 1 flaky but failed every attempt");
}

#[test]
fn the_tests_after_the_end_of_a_guest_keep_their_lines() {
    let project = scripted("echo 1..3; echo ok 1 a; echo ok 2 b; echo ok 3 c");
    project.run("gate --bless").exits(0);
    project.write("tests", "echo 1..3; echo ok 1 a; echo ok 2 b; kill -KILL $$");
    project.run("gate --bless").exits(0).says("stopped before 1 of its results");
    assert!(project.read("expectations/k.baseline").contains("pass     s  c  # not reached\n"));

    // Stopping there is now known, and stopping sooner is not.
    project.write("tests", "echo 1..3; echo ok 1 a; kill -KILL $$");
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["vanished! b", "still failing s"]);

    project.write("tests", "echo 1..3; echo ok 1 a; touch waiting; sleep 100");
    let mut gate = kernbed_fixtures::Running::start(&mut project.command("gate --bless"));
    let mut kills = 0;
    while gate.child.try_wait().unwrap().is_none() {
        if std::fs::remove_file(project.path().join("waiting")).is_ok() {
            let descendants = kernbed_fixtures::descendants(gate.child.id());
            let (qemu, _) = descendants.iter().find(|(_, name)| name.starts_with("qemu")).unwrap();
            kernbed_fixtures::sh(".", &format!("kill -KILL {qemu}"), &[]);
            kills += 1;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(kills > 0);
    gate.finish().exits(1);
    let baseline = project.read("expectations/k.baseline");
    assert!(baseline.contains("pass     s  b") && baseline.contains("pass     s  c"), "{baseline}");

    project.write("tests", "echo 1..2; echo ok 1 a; echo ok 2 b");
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["vanished! c", "fixed s"]);
}

#[test]
fn a_baseline_with_no_test_in_it_is_refused() {
    let project = scripted("echo 1..1; echo ok 1 a");
    for text in ["", "\u{feff}# Every test's status.\r\n\r\n"] {
        project.write("expectations/k.baseline", text);
        project.run("gate").exits(2).says("k.baseline has no test in it").says("--bless");
    }
    project.run("gate --bless").exits(0);
}

#[test]
fn what_is_blessed_is_read_again_however_much_it_is_and_whatever_its_names() {
    let project = scripted("echo 1..1; echo ok 1 a");
    let name = |number| format!("{number}{}", "x".repeat(900));
    let lines =
        |word| (0..20_000).map(|number| format!("{word} s {} # why\n", name(number))).collect::<String>();
    project.write("expectations/k.baseline", &lines("pass"));
    project.write("expectations/k.expect", &lines("fail"));
    assert!(lines("pass").len() > 17 << 20);
    project.run("gate -a a").exits(0).says("passed: 2 new");

    let project = scripted("echo 1..1; printf 'not ok 1 a\\357\\273\\277b\\n'");
    project.run("gate --bless").exits(0);
    project.run("gate").exits(0).says("passed: 1 still failing");
}

#[test]
fn blessing_says_that_it_leaves_a_kernel_fault_and_how_to_accept_one() {
    let project = crate::project::with_toy(
        "[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"-c\", \"echo warn > /proc/toy\"]\n",
    );
    project
        .run("gate --bless --report-dir out")
        .exits(1)
        .says("a kernel fault is never blessed")
        .says("expectations/k.expect");
    let title = &project.runs("out")[0].faults[0].title;
    project.write("expectations/k.expect", &format!("fault s {title} # known\n"));
    project.run("gate --bless").exits(0).omits("never blessed");
}
