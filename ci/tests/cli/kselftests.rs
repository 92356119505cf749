//! Programs that are laid out as the kernel installs its selftests.

use kernbed_fixtures::{linux, sh};

use crate::BUILD_DIR;
use crate::project::{Project, with_toy};

/// Each has a name, a script, and the verdict that it must get.
const DECEIVERS: [(&str, &str, &str); 9] = [
    ("bails_out", "echo 'TAP version 13'; echo 'Bail out! no memory'", "fail"),
    ("bails_out_and_exits_4", "echo 'Bail out!'; exit 4", "fail"),
    ("bails_out_and_plans_none", "echo 'Bail out!'; echo 1..0", "fail"),
    ("has_no_version", "echo 1..2; echo ok 1 a; echo not ok 2 b", "fail"),
    ("is_short", "echo 'TAP version 13'; echo 1..10; echo ok 1 a; echo ok 2 b; echo ok 3 c", "fail"),
    ("is_short_inside", "echo 1..1; echo '  1..2'; echo '  ok 1 x'; echo ok 1 a", "fail"),
    ("leaves_a_failure_open", "echo 1..1; echo ok 1 a; echo '  not ok 1 x'", "fail"),
    ("passes", "echo 1..1; echo ok 1 a", "pass"),
    ("skips_with_not_ok", "echo 1..1; echo 'not ok 1 a # SKIP'", "skip"),
];

/// Writes `programs` to `installed/ours`, and lists them.
pub fn install<'a>(project: &Project, programs: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let mut list = String::new();
    for (name, script) in programs {
        project.write(&format!("installed/ours/{name}"), &format!("#!/bin/sh\n{script}\n"));
        list += &format!("ours:{name}\n");
    }
    project.write("installed/kselftest-list.txt", &list);
}

#[test]
fn kselftests_run_as_the_kernels_runner_has_them_and_get_all_five_verdicts() {
    let project = with_toy(
        "[suites.s]\nkind = \"kselftest\"\ndir = \"installed\"\nenv = { KSELFTEST_A_PASSES_SH_ARGS = \"x y\" }\n",
    );
    let fails = "echo 1..100; echo '#  RUN  early ...'; echo '# x.c:260:early:Expected n (0) > 0 (0)'; echo not ok 1 early
        for n in $(seq 2 100); do echo ok $n t$n; done; exit 1";
    let programs = [
        ("a-passes.sh", "test -e settings && test $2 = y"),
        ("b_fails", fails),
        ("c_skips", "exit 4"),
        ("d_hangs", "exec sleep 1000"),
        ("e_panics", "echo panic > /proc/toy"),
        ("f_is_not_executable", "true"),
        ("g_spoils_a_line", "echo 1..1; printf 'Diff too high: 55..'; echo not ok 1 x"),
    ];
    install(&project, programs);
    project.write("installed/ours/settings", "# In seconds.\r\ntimeout=5\r\n");
    sh(project.path(), "chmod -x installed/ours/f_*", &[]);
    project.write("expectations/k.expect", "fail s ours:d_hangs # spares its retry\n");
    project
        .run("gate --report-dir out")
        .exits(1)
        .says("  # x.c:260:early:Expected n (0) > 0 (0)\n  FAIL x.c:260: Expected n (0) > 0 (0)\n")
        .says("a failure inside a line: Diff too high: 55..not ok 1 x");
    let tests = project.runs("out").remove(0).tests;
    let statuses: Vec<_> = tests.iter().map(|test| test.status.word()).collect();
    assert_eq!(statuses, ["pass", "fail", "skip", "timeout", "crash", "pass", "fail"]);
    let waiting: Vec<_> = tests[3].output.lines().filter(|line| line.starts_with("thread ")).collect();
    assert!(waiting.len() == 1 && waiting[0].contains(" of sleep waits"), "{waiting:?}");
    assert_eq!(tests[3].reason.as_deref(), Some("still running after its limit of 5 s"));
}

#[test]
#[ignore = "full: real_kselftest_runner"]
fn real_kselftest_runner_cannot_make_a_broken_program_pass() {
    let project = Project::new(
        "[suites.each]\nkind = \"kselftest\"\ndir = \"installed\"\n\
         [suites.whole]\nkind = \"tap\"\ncommand = [\"installed/run_kselftest.sh\"]\n",
    );
    install(&project, DECEIVERS.map(|(name, script, _)| (name, script)));
    let real = linux::kselftests(BUILD_DIR, "clone3 size");
    sh(project.path(), r#"cp -r "$1/run_kselftest.sh" "$1/kselftest" installed"#, &[&real]);
    project.run("gate -k apt:6.12 --report-dir out").exits(1);
    let runs = project.runs("out");
    assert_eq!(runs.len(), 2);
    for run in runs {
        let verdicts: Vec<_> =
            run.tests.iter().take(DECEIVERS.len()).map(|test| test.status.word()).collect();
        assert_eq!(verdicts, DECEIVERS.map(|(.., verdict)| verdict), "in {}", run.suite);
    }
}

#[test]
fn what_one_program_leaves_in_the_kernel_for_the_next_of_the_list_is_seen() {
    let project = with_toy("[suites.s]\nkind = \"kselftest\"\ndir = \"installed\"\n");
    let knob = "/proc/sys/net/ipv4/ip_forward";
    let warns = format!("grep -q 0 {knob} || echo warn > /proc/toy");
    let fails = format!("echo 1..1; grep -q 0 {knob} && echo ok 1 x || echo not ok 1 x");
    install(
        &project,
        [("c_sets", &format!("echo 1 > {knob}")[..]), ("b_fails", &fails), ("a_warns", &warns)],
    );
    project.run("gate --report-dir out").exits(1).says("toy_warn").says("fails after `ours:c_sets`");
    let statuses = project.statuses("out").join(", ").replace("ours:", "");
    assert_eq!(statuses, "pass a_warns, fail b_fails, fail b_fails/x, pass c_sets");
    project.run("gate -d '*warns' --shard 1/3").exits(1).says("ours:b_fails fails among the others");
}
