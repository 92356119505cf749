//! What `kernbed gate --bless` must never accept, or lose.

use crate::project::scripted;

#[test]
fn a_test_that_both_fails_and_passes_is_only_suggested() {
    let project = scripted("echo 1..1; if mkdir seen; then echo not ok 1 a; else echo ok 1 a; fi");
    project.run("gate --bless").exits(1).says("\n  flaky  s  a  # failed 1 of 5");
    assert!(!project.path().join("expectations/k.expect").exists());
}

#[test]
fn the_tests_after_a_skip_half_way_keep_their_lines() {
    let project = scripted("echo 1..2; echo ok 1 a; echo ok 2 b");
    project.run("gate --bless").exits(0);
    for script in ["echo 1..2; exit 4", "echo 1..2; echo ok 1 a; exit 4"] {
        project.write("tests", script);
        project.run("gate --bless").exits(0);
        assert!(project.read("expectations/k.baseline").contains("pass     s  b  # not reached\n"));
    }
}

#[test]
fn more_results_than_can_be_recorded_are_neither_blessed_nor_excused() {
    let project = scripted("echo 1..1; yes '  ok' | head -n 100001; echo ok 1 a");
    project.write("expectations/k.expect", "fail s * # no excuse\n");
    project.run("gate --bless").exits(1).says("more than the limit of 100,000").says("stay as they are");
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
