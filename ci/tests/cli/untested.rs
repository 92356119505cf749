//! What has not been tested is not green.

use crate::project::{Project, scripted};

#[test]
fn a_suite_that_only_skips_is_incomplete_until_that_is_accepted() {
    let project = Project::new(
        "[suites.runs]\nkind = \"command\"\ncommand = [\"true\"]\n[suites.skips]\nkind = \"tap\"\ncommand = [\"sh\", \"-c\", \"exit 4\"]\n",
    );
    project
        .run("gate -k apt:6.12 --report-dir out")
        .exits(3)
        .says("error in skips on apt-6.12: every test skipped");
    project.run("report out").exits(3).says("1 of 2 runs tested nothing");
    project.run("compare out out --suite skips").exits(3);
    project.run("compare out apt:6.12").exits(3);
    for shard in [1, 2] {
        project.run(&format!("gate -k apt:6.12 --shard {shard}/2 --report-dir {shard}")).exits(0);
    }
    project.run("report 1 2").exits(3);

    project.write("expectations/all.expect", "skip skips * # it needs a device\n");
    project.run("gate -k apt:6.12").exits(0);
    project.write("expectations/all.expect", "");
    project.run("gate -k apt:6.12 --bless").exits(0);
}

#[test]
fn a_result_that_is_left_out_does_not_make_up_for_skips() {
    scripted("echo 1..2; echo ok 1 a; echo 'ok 2 b # SKIP'")
        .run("gate -a b")
        .exits(3)
        .says("every test skipped");
}

#[test]
fn a_name_that_matches_nothing_is_an_error_beside_one_that_does() {
    let project = scripted("echo 1..2; echo ok 1 a; echo ok 2 b");
    project.run("gate -a a,typo --report-dir out").exits(2).says("no test matches `typo`");
    project.run("gate -d '*'").exits(3).says("the selection leaves no test to run");
    project.run("gate --report-dir out").exits(0);
    project.run("gate -a a --report-dir part").exits(0);
    project.run("compare out part").exits(1).says("vanished  b");
    project.run("compare out part -a a").exits(0);
    project.run("compare out out -a a -a typo").exits(2).says("no test matches `typo`");
    project.run("compare out k -a a -a typo").exits(2).says("no test matches `typo`");
    project.run("compare out out --suite s --suite typo").exits(2).says("a suite called typo");
    // A file may be for other kernels too.
    project.write("ALLOWLIST", "a\nelsewhere\n");
    project.run("gate -a @ALLOWLIST").exits(0).says("`elsewhere` (ALLOWLIST:2) matches nothing");
}

#[test]
fn a_kselftest_that_expects_to_fail_skips_only_if_its_runner_knows_that() {
    let project = Project::new("tests.retries = 0\n[suites.s]\nkind = \"kselftest\"\ndir = \".\"\n");
    project.write("kselftest-list.txt", "t:a\n");
    project.write("t/a", "#!/bin/sh\nexit 2\n");
    project.run("gate -k apt:6.12").exits(1);
    project.write("kselftest/runner.sh", "# It has a case for $KSFT_XFAIL.\n");
    project.run("gate -k apt:6.12 --report-dir out").exits(3);
    assert_eq!(project.statuses("out"), ["skip t:a"]);
}
