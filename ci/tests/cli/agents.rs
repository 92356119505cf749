//! To the command, a test binary is only an agent: a file with notes, which speaks the protocol in a guest.

use std::fs;

use kernbed_fixtures::sh;

use crate::project::Project;

/// A project whose suite is `agent.c`, with these of its macros set otherwise than for a sound agent.
pub fn with_agent(macros: &str) -> Project {
    let project = Project::new("gate.kernels = [\"apt:6.12\"]\n[suites.c]\ncommand = [\"./agent\"]\n");
    project.write("agent.c", include_str!("agent.c"));
    let sound = r#"-DPROTOCOL='"1"' -DTESTS='"2"' -DFIRST='"fails"' -DENDS=1"#;
    sh(project.path(), &format!("cc -w -o agent {sound} {macros} agent.c; strip agent"), &[]);
    project
}

#[test]
fn an_agent_written_in_c_gets_its_verdicts_and_never_runs_on_the_host() {
    let project = with_agent("");
    project.run("gate --report-dir out").exits(1).says("FAIL on purpose  at agent.c:7");
    assert_eq!(project.statuses("out"), ["fail fails", "pass passes"]);
    assert!(!project.path().join("was-run").exists());
}

#[test]
fn one_of_another_architecture_is_listed_all_the_same_and_passes_nothing_in_this_one() {
    let project = with_agent("");
    let mut elf = fs::read(project.path().join("agent")).unwrap();
    // Its `e_machine` becomes that of arm64.
    elf[18..20].copy_from_slice(&183u16.to_le_bytes());
    fs::write(project.path().join("agent"), elf).unwrap();
    project.run("gate --report-dir out").exits(3);
    assert_eq!(project.statuses("out"), ["not_run fails", "not_run passes"]);
    let kernel = &project.runs("out")[0].kernel;
    assert!(kernel.release.starts_with("6.12.") && kernel.sha256.len() == 64, "{kernel:?}");
}

#[test]
fn one_that_is_too_new_says_which_kernbed_to_install() {
    with_agent(r#"-DPROTOCOL='"2"'"#)
        .run("gate")
        .exits(2)
        .says("agent is too new for this kernbed")
        .says("install kernbed 9.9.9");
}

#[test]
fn one_that_has_tests_which_its_notes_do_not_list_is_an_error() {
    with_agent(r#"-DTESTS='"3"'"#)
        .run("gate")
        .exits(3)
        .says("the test binary has 3 tests, and its notes list 2");
}

#[test]
fn a_test_does_not_pass_by_the_second_end_of_the_one_before() {
    let project = with_agent(r#"-DFIRST='"ends_twice"' -DENDS=2"#);
    project.run("gate -j1").says("fail    passes (").says("its agent sent the end of another test");
}

#[test]
fn a_file_without_notes_is_never_run_on_the_host_whatever_it_holds() {
    let project = Project::new("[suites.s]\ncommand = [\"./old\"]\n");
    project.write("old", "#!/bin/sh\n# --kernbed-agent=\ntouch was-run\n");
    project.run("gate").exits(2).says("is no kernbed test binary").says("rebuild it");
    assert!(!project.path().join("was-run").exists());
}
