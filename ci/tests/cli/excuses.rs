//! A known failure is tied to its cause.

use crate::plain_objects::with_objects;
use crate::project::{Project, scripted, with_toy};

#[test]
fn a_known_failure_that_fails_in_another_way_has_regressed() {
    let project = Project::new("[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"test\"]\ntimeout = 2\n");
    let gate = |script, flags| {
        project.write("test", script);
        project.run(&format!("gate -k apt:6.12 {flags}"))
    };
    gate("exit 1", "--bless").exits(0);
    gate("kill -SEGV $$", "")
        .exits(1)
        .says("killed by SIGSEGV (the known failure is another: it exited with status 1)");

    gate("echo 'vrf 1 [FAIL]'; echo 'vrf 2 [OK]'; exit 1", "--bless").exits(0);
    gate("echo 'vrf 1 [FAIL]'; echo 'vrf 2 [FAIL]'; exit 1", "")
        .exits(1)
        .says("vrf 2 [FAIL] (the known failure is another");
    gate("exit 1", "").exits(1).says("status 1 (the known failure is another");

    // As an earlier release has left them, and with no baseline at all.
    project.write("expectations/apt-6.12.baseline", "fail s s\n");
    gate("exit 1", "").exits(0);
    gate("kill -SEGV $$", "").exits(1);
    std::fs::remove_file(project.path().join("expectations/apt-6.12.baseline")).unwrap();
    project.write("expectations/apt-6.12.expect", "fail s s # in our own words\n");
    gate("exit 7", "").exits(0);
    gate("sleep 100", "").exits(1).says("regressed");
    gate("sleep 100", "--bless").exits(0);
}

#[test]
fn addresses_ids_and_times_do_not_matter_and_compare_minds_the_cause_too() {
    let says = |words| {
        format!(
            "echo 1..1; echo not ok 1 a; echo \"# {words} in $$ at 0x$(date +%N) on $(date) in $(mktemp)\""
        )
    };
    let project = scripted(&says("no buffer"));
    project.run("gate --bless --report-dir old").exits(0);
    project.run("gate").exits(0).says("1 still failing");
    project.write("tests", &says("wrong checksum"));
    project.run("gate --report-dir new").exits(1);
    project.run("compare old new").exits(1).says("the known failure is another: no buffer");
    project.run("compare old old").exits(3).says("no test passes on either kernel");
}

#[test]
fn a_known_failure_of_tap_is_tied_to_its_values_and_does_not_explain_a_death() {
    let says = |value, status| {
        format!("echo 1..1; echo not ok 1 a; echo '# Failed test'; echo '#  got: {value}'; exit {status}")
    };
    let project = scripted(&says("none", 1));
    project.run("gate --bless").exits(0);
    for (value, status, news) in [
        ("corrupt", 1, "got: corrupt (the known"),
        ("none", 255, "status 255"),
        ("none'; echo 'error: at the end", 1, "status 1"),
    ] {
        project.write("tests", &says(value, status));
        project.run("gate --retries 0").exits(1).says(news);
    }
}

#[test]
fn a_program_that_is_refused_for_another_reason_has_regressed() {
    let project = with_objects("");
    project.write("kernbed.toml", "[suites.s]\nkind = \"verify\"\nobjects = [\"p.bpf.c\"]\n");
    let gate = |body: &str, flags| {
        let program =
            format!("__attribute__((section(\"xdp\"), used)) int p(unsigned *context) {{ return {body}; }}");
        project.write("p.bpf.c", &program);
        project.run(&format!("gate -k apt:6.12 {flags}"))
    };
    gate("((long (*)(void))9999)()", "--bless").exits(0);
    gate("*(char *)(long)*context", "").exits(1).says("regressed  p/p").says("invalid access to packet");
}

#[test]
fn a_known_fault_hides_no_new_way_of_failing() {
    let project = with_toy("[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"test\"]\n");
    project.write("expectations/all.expect", "fault s WARNING in toy_warn # known\n");
    project.write("test", "echo warn > /proc/toy; exit 1");
    project.run("gate --bless").exits(0);
    assert!(project.read("expectations/k.expect").contains("# it exited with status 1\n"));
    project.write("test", "echo warn > /proc/toy; kill -SEGV $$");
    project.run("gate").exits(1).says("killed by SIGSEGV (the known failure is another");
}

#[test]
fn a_known_fault_spares_a_flaky_test_none_of_its_attempts() {
    let project = with_toy(
        "[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"-c\", \"echo warn > /proc/toy; exit 1\"]\n",
    );
    project.write("expectations/all.expect", "fault s WARNING in toy_warn # known\nflaky s s # known\n");
    project.run("gate").exits(1).says("passed in none of 10 attempts");
}

#[test]
fn a_known_failure_that_fails_in_another_way_in_a_rerun_has_regressed() {
    let project = scripted("echo 1..2; echo ok 1 a; echo not ok 2 b");
    project.run("gate --bless").exits(0);
    project.write("expectations/all.expect", "flaky s a # known\n");
    project.write("tests", "echo 1..2; if mkdir seen; then echo not ok 1 a; echo not ok 2 b; else echo ok 1 a; echo 'not ok 2 b # TIMEOUT'; fi");
    project.run("gate").exits(1).says("regressed  b");
}

#[test]
fn a_known_failure_of_a_subtest_hides_none_that_node_gives_its_parent() {
    let says = |kind| {
        format!(
            r"printf '1..1\n    not ok 1 x\nnot ok 1 a\n  ---\n  failureType: {kind}\n  error: leak\n  ...\n'"
        )
    };
    let project = scripted(&says("subtestsFailed"));
    project.run("gate --bless --retries 0").exits(0);
    project.write("tests", &says("hookFailed"));
    project.run("gate --retries 0").exits(1).says("error: leak");
}

#[test]
fn a_known_failure_of_bats_is_tied_to_the_errors_that_it_prints() {
    let project =
        Project::new("[suites.s]\nkind = \"programs\"\nprograms = [\"a.bats\"]\ncommand = [\"bats\"]\n");
    let gate = |words: &str, flags| {
        project.write("a.bats", &format!("@test a {{\necho {words}\nfalse\n}}\n"));
        project.run(&format!("gate -k apt:6.12 --retries 0 {flags}"))
    };
    gate("not supported", "--bless").exits(0);
    gate("Segmentation fault", "").exits(1).says("Segmentation fault (the known failure is another");
}
