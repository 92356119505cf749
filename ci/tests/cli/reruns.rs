//! Running a failed test again explains its failure, and does not remove it.

use crate::project::{Project, scripted};

#[test]
fn a_test_that_fails_and_then_passes_fails_the_gate_unless_retries_are_set() {
    let project = scripted(
        "echo x >> count; echo 1..1; case $(wc -l < count) in 1|4|6) echo not ok 1 a;; *) echo ok 1 a;; esac",
    );
    project.run("gate --report-dir out").exits(1).says("a (s on k, fail): failed 2 of 5: not ok");
    assert_eq!(project.findings("out"), ["new! a"]);
    project.run("gate --retries 1 --report-dir out").exits(0);
    assert_eq!(project.findings("out"), ["flaky a"]);
}

#[test]
fn a_test_that_fails_after_its_neighbour_names_it() {
    let project = Project::new("[suites.s]\nkind = \"kselftest\"\ndir = \".\"\n");
    project.write("kselftest-list.txt", "t:a\nt:b\nt:c\nt:d\n");
    let takes = "#!/bin/sh\nmkdir /dev/taken\n";
    for (name, script) in [("a", "#!/bin/sh\n"), ("b", takes), ("c", "#!/bin/sh\n"), ("d", takes)] {
        project.write(&format!("t/{name}"), script);
    }
    project
        .run("gate -k apt:6.12 -j1")
        .exits(1)
        .says("t:d (s on apt-6.12, fail): fails after `t:b`, passes alone");
}

#[test]
fn a_flaky_test_that_never_passes_has_regressed_and_a_rerun_hides_no_other_failure() {
    let project =
        scripted("echo x >> count; echo 1..1; [ $(wc -l < count) = 3 ] || printf 'not '; echo ok 1 a");
    project.write("expectations/k.expect", "flaky s a # at times\n");
    project.run("gate").exits(0).says("passed: 1 flaky");
    project
        .run("gate")
        .exits(1)
        .says("regressed  a")
        .says("passed in none of 10 attempts")
        .says("once in 1024");
    assert_eq!(project.read("count").lines().count(), 13);

    project.write(
        "tests",
        "echo 1..2; if mkdir seen; then echo not ok 1 a; echo ok 2 b; else echo ok 1 a; echo not ok 2 b; fi",
    );
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["flaky a", "new! b"]);
}

#[test]
fn a_test_that_is_listed_as_flaky_as_a_whole_must_pass_as_a_whole() {
    let project = scripted(
        r#"if rm odd; then x='not '; else y='not '; touch odd; fi 2> /dev/null
        printf '1..1\n  %sok 1 x\n  %sok 2 y\nnot ok 1 a\n' "$x" "$y""#,
    );
    project.write("expectations/k.expect", "flaky s a/* # each at times\n");
    project.run("gate").exits(0).says("passed: 2 flaky");
    project.write("expectations/k.expect", "flaky s a # at times\n");
    project.run("gate").exits(1).says("regressed  a (").says("passed in none of 10 attempts");
}
