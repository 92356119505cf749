//! What the gate shows, and keeps, while it runs.

use std::fs::File;

use kernbed_fixtures::{Terminal, wait_until};

use crate::project::{Project, own_suite};

/// A suite of two tests, and after it one that reports a test and then never ends.
fn stuck_at_the_end() -> Project {
    let project = Project::new(&format!(
        "gate.kernels = [{{ name = \"k\", kernel = \"apt:6.12\" }}]\n{}allow = [\"ALLOWLIST\"]\n\
         [suites.stuck]\nkind = \"tap\"\ncommand = [\"sh\", \"-c\", \"echo 1..3; echo ok 1 a; echo not ok 2 b; sleep 1000\"]\n",
        own_suite()
    ));
    project.write("ALLOWLIST", "perf_id\nperf_skip\n");
    project
}

#[test]
fn a_log_gets_each_test_as_it_ends_and_after_kill_9_the_results_have_those() {
    let project = stuck_at_the_end();
    let log = File::create(project.path().join("log")).unwrap();
    let mut gate = project.command("gate --report-dir out").stdout(log).spawn().unwrap();
    wait_until("the log has the last test", || project.read("log").contains("fail    b (stuck on k, "));
    gate.kill().and_then(|()| gate.wait()).unwrap();

    let log = project.read("log");
    let mut shown: Vec<_> = log.lines().map(|line| line.split(',').next().unwrap()).collect();
    shown[..2].sort_unstable();
    let expected =
        ["pass    perf_id (prog_tests on k", "pass    perf_skip (prog_tests on k", "pass    a (stuck on k"];
    assert_eq!(shown[..3], expected);
    assert_eq!(
        project.statuses("out"),
        ["pass perf_id", "pass perf_skip", "pass a", "fail b", "not_run stuck"]
    );
    project.run("report out").exits(1).says("the run did not finish");
}

#[test]
fn a_terminal_gets_each_test_as_it_ends() {
    let project = stuck_at_the_end();
    let mut terminal = Terminal::start(project.command("gate"));
    for text in ["pass    perf_skip (prog_tests on k, ", "fail    b (stuck on k, ", " s): not ok"] {
        terminal.expect(text);
    }
    terminal.send("\x03").expect("1 of 2 runs did not finish");
}

#[test]
fn each_result_of_a_retried_command_gets_one_line_for_each_verdict_and_stays_in_the_results() {
    let project =
        Project::new("vm.rw = [\".\"]\n[suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"tests\"]\n");
    let lines = |script| {
        project.write("tests", script);
        let ran = project.run("gate -k apt:6.12 --retries 1 --report-dir out");
        let lines = ran.stdout.lines().take_while(|line| !line.is_empty());
        lines.map(|line| line.split(" (").next().unwrap().replace("    ", " ")).collect::<Vec<_>>()
    };
    let fails_late = "echo 1..2; echo ok 1 a; mkdir first && exit 1; echo not ok 2 b";
    assert_eq!(lines(fails_late), ["pass a", "fail s", "fail b", "flaky   s"]);
    assert_eq!(project.runs("out")[0].tests[1].attempts.len(), 1, "b has had a retry of its own");

    let dies_sooner = "echo 1..2; echo not ok 1 a; mkdir second || kill -KILL $$; echo ok 2 b";
    assert_eq!(lines(dies_sooner), ["fail a", "pass b", "pass s", "fail s"]);
    assert_eq!(project.statuses("out"), ["fail a", "pass b", "fail s"]);
}
