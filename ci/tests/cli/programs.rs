//! Suites in which each file of a pattern, or each line of a list, is a test.

use crate::project::{Project, with_toy};

#[test]
fn each_file_gets_its_own_verdict_and_a_suite_that_does_not_build_stops_no_other() {
    let project = with_toy(
        "tests.retries = 0\n[suites.broken]\nkind = \"command\"\nbuild = [\"false\"]\ncommand = [\"true\"]\n\
         [suites.s]\nkind = \"programs\"\nprograms = [\"*/tests/*.sh\", \"!*/*/lib*\"]\ncommand = [\"sh\", \"-e\"]\n",
    );
    for (name, script) in [
        ("a/tests/panics", "echo panic > /proc/toy"),
        ("a/tests/skips", "exit 77"),
        ("b/tests/in its folder", "test -d tests"),
        ("b/tests/library", "false"),
        ("b/tests/prints", "echo 1..2; echo ok 1 x; echo not ok 2 y"),
        ("b/tests/wrapped", "false; true"),
    ] {
        project.write(&format!("{name}.sh"), script);
    }
    project
        .run("gate --report-dir out")
        .exits(1)
        .says("error in broken on k")
        .says("its build command failed");
    assert_eq!(
        project.statuses("out").join(", ").replace(".tests.", ":"),
        "crash a:panics.sh, skip a:skips.sh, pass b:in its folder.sh, fail b:prints.sh, pass b:prints.sh/x, \
         fail b:prints.sh/y, fail b:wrapped.sh"
    );
    project.run("gate -a '*folder*'").exits(3);
    project.run("gate --suite s -a b/tests/wrapped.sh").exits(2).says("did you mean b.tests.wrapped.sh?");
    project.run("gate --suite brokn").exits(2).says("did you mean broken?");
}

#[test]
fn a_list_of_ltps_runs_as_it_is() {
    let project =
        Project::new("tests.retries = 0\n[suites.s]\nkind = \"programs\"\nlist = \"ltp/runtest/some\"\n");
    project.write("ltp/testcases/bin/ends", "#!/bin/sh\necho \"ends.c:7: $1: why $2\"; exit $2\n");
    project.write(
        "ltp/runtest/some",
        "\u{feff}#DESCRIPTION:some\r\n\r\nbroken ends TBROK 2\r\nfound\ttest -x ends && test -d $LTPROOT/runtest\r\n\
         unsuited ends TCONF 32\r\nwarns ends TWARN 4\r\n",
    );
    project
        .run("gate -k apt:6.12 --bless --report-dir out")
        .exits(0)
        .says("blessing broken (s on apt-6.12, new): ends.c:7: TBROK: why 2");
    assert_eq!(project.statuses("out"), ["fail broken", "pass found", "skip unsuited", "fail warns"]);
    assert_eq!(project.test("out", "unsuited").reason.unwrap(), "why 32");
}

fn with_an_ltp_test_that_takes(seconds: u32, settings: &str) -> Project {
    let project =
        Project::new(&format!("{settings}\n[suites.s]\nkind = \"programs\"\nlist = \"ltp/runtest/some\"\n"));
    project.write("ltp/testcases/bin/long", &format!("#!/bin/sh\nsleep {seconds}\n"));
    project.write("ltp/runtest/some", "long long\n");
    project
}

#[test]
fn a_limit_that_the_user_has_set_holds_for_ltp() {
    let project = with_an_ltp_test_that_takes(99, "tests.timeout = 1");
    project.run("gate -k apt:6.12 --retries 0").exits(1).says("its limit of 1 s");
}

#[test]
#[ignore = "full: ltp_has_longer"]
fn ltp_has_longer_than_other_programs() {
    with_an_ltp_test_that_takes(150, "").run("gate -k apt:6.12").exits(0).says("1 pass");
}

#[test]
fn shards_are_balanced_by_the_blessed_times_and_a_list_runs_nothing() {
    let project = Project::new("[suites.s]\nkind = \"programs\"\nlist = \"list\"\n");
    project.write("list", "a false\nb false\nc false\nd false\n");
    let shards = || {
        [1, 2].map(|shard| {
            let listed = project.run(&format!("gate -k apt:6.12 --list --shard {shard}/2"));
            listed.exits(0).stdout.replace("apt-6.12  s  ", "").replace('\n', "")
        })
    };
    assert_eq!(shards(), ["ac", "bd"]);
    project.write("expectations/apt-6.12.times", "# seconds\r\n 30  s  b\r\n20 s d\r\n");
    // The first shard has to run all together as well.
    assert_eq!(shards(), ["a", "bcd"]);
    project.write("expectations/all.expect", "deny s (together) # slow\n");
    assert_eq!(shards(), ["b", "acd"]);
}

#[test]
fn each_program_runs_once_in_its_order_and_its_time_and_its_leaks_are_kept() {
    let project = Project::new("vm.rw = [\".\"]\n[suites.s]\nkind = \"programs\"\nlist = \"list\"\n");
    let leaks = "echo p:left do_exit > /sys/kernel/tracing/kprobe_events; ln -s tc /sys/fs/bpf/ip";
    project.write(
        "list",
        &format!("z echo z >> log; {leaks}\nslow echo slow >> log; sleep 10\na echo a >> log\n"),
    );
    project.run("gate -k apt:6.12 --bless --report-dir out").exits(0).says("kprobes/left").omits("bpf/ip");
    assert_eq!(project.read("log"), "z\nslow\na\n");
    assert!(project.read("expectations/apt-6.12.times").ends_with("  s  slow\n"));
    for report in ["junit.xml", "report.html", "results.json", "results.ktap", "summary.md"] {
        assert!(project.read(&format!("out/{report}")).contains("do_exit"), "{report}");
    }
}

#[test]
fn what_is_missing_is_named_before_any_boot() {
    let project = Project::new("[suites.s]\nkind = \"programs\"\nprograms = [\"tests/*.sh\"]\n");
    project.run("gate").exits(2).says("no file matches tests/*.sh");
    project.write(
        "kernbed.toml",
        "[suites.s]\nkind = \"programs\"\nlist = \"list\"\ncommand = [\"no-such-runner\"]\n",
    );
    project.run("doctor -k apt:6.12").exits(3).says("FAIL  suite s: there is no program no-such-runner");
}

#[test]
fn a_known_failure_in_a_scripts_tap_is_held_to_the_reason_that_follows_it() {
    let project =
        Project::new("[suites.s]\nkind = \"programs\"\nprograms = [\"*.sh\"]\ncommand = [\"sh\"]\n");
    let fail_for =
        |why| project.write("t.sh", &format!("echo 1..1; echo not ok 1 a; echo '# {why}'; exit 1"));
    fail_for("attaching has failed");
    project.run("gate -k apt:6.12 --bless").exits(0).says("attaching has failed");
    project.run("gate -k apt:6.12 --shard 1/1 -a t.sh -a tt.sh").exits(2).says("tt.sh");
    fail_for("loading has failed");
    project.run("gate -k apt:6.12").exits(1).says("regressed").says("loading has failed");
    project.write("kernbed.toml", "[suites.s]\nkind = \"tap\"\ncommand = [\"prove\", \"-v\"]\n");
    project.run("gate -k apt:6.12").exits(2).says("prove prints a summary");
}

#[test]
fn a_known_failure_runs_in_its_place_and_what_a_program_leaves_running_meets_the_next() {
    let project = Project::new("tests.retries = 0\n[suites.s]\nkind = \"programs\"\nlist = \"list\"\n");
    let list = |first: &str| {
        project.write("list", &format!("a {first}; echo no such map; false\nb flock -n /tmp/lock true\n"))
    };
    list("true");
    project.run("gate -k apt:6.12 --bless").exits(0);
    list("exec 9> /tmp/lock; flock 9; sleep 99 > /dev/null 2>&1 & true");
    project.run("gate -k apt:6.12").exits(1).says("regressed      b ");
    project.run("gate -k apt:6.12 --shard 1/2").exits(1).says("b fails among the others");
    project.write("list", "a echo no such program; false\nb true\n");
    project.run("gate -k apt:6.12").exits(1).says("regressed  a ").says("no such program");
}

#[test]
fn what_a_program_leaves_running_meets_the_next_also_where_all_have_passed_in_one_guest() {
    let project = Project::new("tests.retries = 0\n[suites.s]\nkind = \"programs\"\nlist = \"list\"\n");
    let list = "a exec 9> /tmp/lock; flock 9; sleep 99 > /dev/null 2>&1 & true\nb flock -n /tmp/lock true\n";
    project.write("list", list);
    project.run("gate -k apt:6.12 -j1 --shard 1/1").exits(1).says("b fails among the others");
}

#[test]
fn a_file_of_proves_is_held_to_its_rules() {
    let project = Project::new(
        "tests.retries = 0\n[suites.s]\nkind = \"programs\"\nprograms = [\"*.t\"]\ncommand = [\"perl\"]\n",
    );
    project.write("dies.t", "$! = 4; die");
    project.write("stops.t", r#"print "ok 1 a\n""#);
    project.run("gate -k apt:6.12 --report-dir out").exits(1);
    let failed = Vec::from_iter(project.statuses("out").into_iter().filter(|it| it.ends_with(".t")));
    assert_eq!(failed, ["fail dies.t", "fail stops.t"]);
}

#[test]
fn a_known_failure_of_bats_is_held_to_the_run_that_it_checks() {
    let project = Project::new(
        "tests.retries = 0\n[suites.s]\nkind = \"programs\"\nprograms = [\"*.bats\"]\ncommand = [\"bats\", \"--tap\"]\n",
    );
    project.write(
        "a.bats",
        "@test t {\n run test -e first\n [ $status = 0 ]\n run false\n [ $status = 0 ]\n}\n",
    );
    project.write("first", "");
    project.run("gate -k apt:6.12 --bless").exits(0);
    std::fs::remove_file(project.path().join("first")).unwrap();
    project.run("gate -k apt:6.12").exits(1).says("after `run test -e first`");
}
