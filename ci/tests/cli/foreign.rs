//! Other people's suites under the gate.

use kernbed_fixtures::{Terminal, linux, output, sh};
use kernbed_results::Status;

use crate::linux_bpf::{printed_by_test_progs, word};
use crate::project::{Project, with_toy};
use crate::{BUILD_DIR, kernbed, text};

#[test]
fn a_fault_lands_on_the_tap_test_that_was_running_and_only_its_title_excuses_it() {
    let project = with_toy("[suites.s]\nkind = \"tap\"\ncommand = [\"./tests\"]\n");
    // The shell does all this itself, so next to no time passes between a line and the warning.
    // Of the two processes that it leaves, only the one that holds its output is waited for.
    project.write(
        "tests",
        "#!/bin/sh\necho 1..3; echo ok 1 before; echo warn > /proc/toy; echo ok 2 warns\n\
        (sleep 1; echo ok 3 after) &\nsleep 1000 > /dev/null 2>&1 &\n",
    );
    project.write("expectations/k.expect", "fail s warns # no excuse\nflaky s * # nor this\n");
    project
        .run("gate --bless --report-dir out")
        .exits(1)
        .says("warns (s on k, fail): kernel fault: WARNING in toy_warn")
        .says("asked to warn");
    assert_eq!(project.statuses("out"), ["pass before", "fail warns", "pass after", "pass s"]);

    project.write("expectations/k.expect", "fault s WARNING in toy_warn # on purpose\n");
    project.run("gate --report-dir out").exits(0);
    assert_eq!(project.findings("out"), ["still failing warns"]);

    project.write("tests", "#!/bin/sh\necho 1..3; echo ok 1 before; sleep 1; echo panic > /proc/toy\n");
    project.run("gate --report-dir out").exits(1).says("during its test 2");
    assert_eq!(project.statuses("out"), ["pass before", "crash s"]);
}

#[test]
fn in_a_flood_of_results_the_one_that_warns_never_passes() {
    let project =
        with_toy("[suites.s]\nkind = \"tap\"\nbuild = [\"cc\", \"flood.c\"]\ncommand = [\"./a.out\"]\n");
    project.write(
        "flood.c",
        r#"#include <fcntl.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            int toy = open("/proc/toy", O_WRONLY);
            dprintf(1, "1..20003\n");
            for (int number = 1; number <= 20003; number++) {
                if (number == 20001) sleep(1);
                if (number == 10000 || number == 20002) write(toy, "warn", 4);
                dprintf(1, "ok %d t%d\n", number, number);
            }
        }"#,
    );
    project.run("gate --report-dir out").exits(1);
    let tests = project.runs("out").remove(0).tests;
    let failed: Vec<_> =
        tests.iter().filter(|test| test.status.is_failure()).map(|test| test.number).collect();
    // After a pause the order is exact again.
    let (last, in_flood) = failed.split_last().unwrap();
    assert!(*last == 20002 && in_flood.contains(&10000), "{failed:?}");
    assert!(in_flood.iter().all(|number| (2..=20000).contains(number)), "{failed:?}");
}

#[test]
fn a_libtest_binary_gets_a_verdict_for_each_test_and_goes_on_after_a_panic() {
    let project = with_toy(
        "[suites.s]\nkind = \"libtest\"\nbuild = [\"rustc\", \"--test\", \"tests.rs\"]\ncommand = [\"./tests\"]\n",
    );
    project.write(
        "tests.rs",
        r#"#[test] fn a_passes() { println!("test result: FAILED"); }
        #[test] fn b_kills_the_kernel() { std::fs::write("/proc/toy", "panic").unwrap(); }
        #[test] fn c_fails() { panic!("on purpose"); }
        #[test] fn d_exits() { std::process::exit(0); }
        #[test] #[ignore] fn e_is_ignored() {}
        mod f { #[test] #[should_panic] fn panics() { panic!(); } }
        #[test] fn g_is_denied() {}"#,
    );
    project.write("expectations/all.expect", "deny s g_* # too slow\ndeny s h_* # stale\n");
    project.run("gate --report-dir out").exits(1).says("on purpose").says("`h_*` matches nothing");
    assert_eq!(
        project.statuses("out"),
        [
            "pass a_passes",
            "crash b_kills_the_kernel",
            "fail c_fails",
            "fail d_exits",
            "skip e_is_ignored",
            "pass f::panics"
        ]
    );
}

#[test]
fn a_command_is_judged_by_its_status_and_tap_also_by_its_plan() {
    let suite = |(name, kind, script): (&str, &str, &str)| {
        format!("[suites.{name}]\nkind = \"{kind}\"\ncommand = [\"sh\", \"-c\", \"{script}\"]\n")
    };
    let suites = [
        ("a", "command", "exit 4"),
        ("b", "command", "kill -SEGV $$"),
        ("c", "tap", "echo 1..2; echo ok 1 x"),
        ("d", "tap", "echo 1..1; echo ok 1 x; exit 1"),
        ("e", "tap", "exit 4"),
        ("f", "command", "exec setsid false"),
        ("g", "tap", "echo 1..1; echo ok 1 x '# SKIP'"),
    ];
    let project = Project::new(&suites.map(suite).concat());
    project
        .run("gate -k apt:6.12 --report-dir out")
        .exits(1)
        .says("killed by SIGSEGV")
        .says("it planned 2 tests, and reported 1");
    assert_eq!(
        project.statuses("out"),
        ["fail a", "fail b", "pass x", "fail c", "pass x", "fail d", "skip e", "fail f", "skip x", "skip g"]
    );
}

#[test]
fn a_suite_that_cannot_start_is_an_error_of_its_run_and_no_entry_excuses_it() {
    let project = Project::new(
        "[suites.a]\nkind = \"tap\"\ncommand = [\"./no-interpreter\"]\n\
         [suites.b]\nkind = \"command\"\ncommand = [\"env\", \"no-such-program\"]\n",
    );
    project.write("no-interpreter", "#!/no/such/shell\n");
    project.write("expectations/all.expect", "fail a * # known\nfail b * # known\n");
    let ran = project.run("gate -k apt:6.12");
    ran.exits(3)
        .says("a cannot start: ")
        .says("b cannot start: it exited with status 127")
        .says("no-such-program");
}

#[test]
fn a_selection_hides_neither_a_fault_nor_results_that_are_missing() {
    let project = with_toy("[suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"tests\"]\n");
    project.write("tests", "echo 1..1; echo warn > /proc/toy; echo ok 1 other");
    project.run("gate -a '*/foo'").exits(1).says("WARNING in toy_warn");
    project.write(
        "tests",
        "echo 1..1; echo '  1..3'; echo '  ok 1 a1'; echo '  Bail out!'; echo not ok 1 p; exit 1",
    );
    project.run("gate -a 'p/a*'").exits(1).says("it bailed out");
}

#[test]
fn an_interrupted_tap_command_keeps_the_test_during_which_the_kernel_warned() {
    let project = with_toy("[suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"tests\"]\n");
    project.write("tests", "echo 1..3; echo warn > /proc/toy; echo ok 1 warns; echo ok 2 next; sleep 1000");
    let mut terminal = Terminal::start(project.command("gate --report-dir out"));
    terminal.expect("pass    next");
    terminal.send("\x03").expect("did not finish");
    assert_eq!(project.statuses("out")[..2], ["fail warns", "pass next"]);
}

#[test]
fn the_tests_of_test_progs_share_a_process_too() {
    let project =
        Project::new("tests.retries = 0\n[suites.s]\nkind = \"test_progs\"\ncommand = [\"./runs\"]\n");
    project.write(
        "runs",
        "#!/bin/sh\n[ $1 != -l ] || exec printf 'known\\nlater\\n'\nfor test in $(echo $2 | tr , ' '); do
        [ $test = known -o -n \"$status\" ] && status=1 word=FAIL || word=OK; echo \"#1 $test:$word\"\ndone; echo 'Summary: '; exit $status\n",
    );
    project.write("expectations/all.expect", "fail s known # old\n");
    project.run("gate -k apt:6.12").exits(1).says("later fails among the others");
}

#[test]
#[ignore = "full: linux_suites"]
fn linux_suites_get_the_verdicts_that_they_print_themselves() {
    let (bpf, installed) = (linux::test_progs(BUILD_DIR), linux::kselftests(BUILD_DIR, "clone3 size"));
    let kernel = linux::kernel_of(&linux::source(BUILD_DIR));
    let project = Project::new(&format!(
        "[suites.bpf]\nkind = \"test_progs\"\ncommand = [{:?}]\nallow = [\"ALLOWLIST\"]\ndeny = [{:?}, \"DENYLIST\"]\n\
         [suites.kselftests]\nkind = \"kselftest\"\ndir = {installed:?}\n",
        bpf.join("test_progs"),
        bpf.join("DENYLIST"),
    ));
    // Some of these pass, one fails, and one skips, on Debian's kernel.
    project.write("ALLOWLIST", "perf_skip\nattach_probe\npreempt_lock\nverifier_and\nglobal_data\nperf_branches\nverifier_bpf_fastcall/canary*\n");
    project.write("DENYLIST", "attach_probe/uprobe-lib\n");
    project.run(&format!("gate -k {kernel} --report-dir out")).exits(1);
    let (runs, in_guest) = (project.runs("out"), |dir, args: &[&str]| {
        output(kernbed(&["run", "-k", &kernel, "--"]).args(args).current_dir(dir)).stdout
    });

    let lists = ["ALLOWLIST", "DENYLIST"].map(|list| format!("@{}", text(&project.path().join(list))));
    let printed = in_guest(&bpf, &["./test_progs", "-a", &lists[0], "-d", &lists[1]]);
    let mut theirs = printed_by_test_progs(&printed);
    let mut ours: Vec<_> = runs[0]
        .tests
        .iter()
        .flat_map(|test| {
            test.subtests.iter().map(|subtest| (&test.name[..], &subtest.name[..], word(subtest.status)))
        })
        .collect();
    ours.sort_unstable();
    theirs.sort_unstable();
    assert_eq!(ours, theirs);
    assert_eq!(runs[0].tests.len(), 7);
    for test in &runs[0].tests {
        let verdict = match test.status {
            Status::Pass => "OK",
            Status::Skip => "SKIP",
            _ => "FAIL",
        };
        assert!(
            printed.contains(&format!(" {}:{verdict}", test.name)),
            "{} is {verdict}, and not so in {printed}",
            test.name
        );
    }
    assert!(["pass", "fail", "skip"].iter().all(|status| ours.iter().any(|(.., ours)| ours == status)));

    let printed = in_guest(&installed, &["./run_kselftest.sh"]);
    assert_eq!(runs[1].tests.len().to_string(), sh(&installed, "wc -l < kselftest-list.txt", &[]).trim());
    for test in &runs[1].tests {
        let name = format!("selftests: {}", test.name.replace(':', ": "));
        let line = printed
            .lines()
            .find(|line| !line.starts_with('#') && line.split(" #").next().unwrap().ends_with(&name))
            .unwrap();
        let theirs = if line.starts_with("not ok") {
            "fail"
        } else if line.contains("# SKIP") {
            "skip"
        } else {
            "pass"
        };
        assert_eq!(word(test.status), theirs, "{line}");
    }
    let inner = |start| printed.lines().filter(|line| line.starts_with(start)).count();
    let subtests: Vec<_> = runs[1].tests.iter().flat_map(|test| &test.subtests).collect();
    assert_eq!(
        (subtests.len(), subtests.iter().filter(|subtest| subtest.status.is_failure()).count()),
        (inner("# ok ") + inner("# not ok "), inner("# not ok "))
    );
    println!("{} subtests of test_progs and {} of the kselftests agree", ours.len(), subtests.len());
}

#[test]
fn faults_keep_their_exact_places_in_a_kernel_that_has_no_unix_sockets() {
    let project = with_toy(
        "vm.kernel-args = [\"initcall_blacklist=af_unix_init\"]\n[suites.s]\nkind = \"tap\"\ncommand = [\"./tests\"]\n",
    );
    project.write(
        "tests",
        "#!/bin/sh\ntest ! -e /proc/net/unix || exit 1; echo 1..30\n\
         for n in $(seq 30); do [ $((n % 3)) != 0 ] || echo warn > /proc/toy; echo ok $n t$n; done\n",
    );
    project.run("gate --report-dir out").exits(1);
    let expected = (1..=30).map(|n| format!("{} t{n}", if n % 3 == 0 { "fail" } else { "pass" }));
    assert_eq!(project.statuses("out"), expected.chain(["pass s".into()]).collect::<Vec<_>>());
}
