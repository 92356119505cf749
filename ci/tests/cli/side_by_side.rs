//! What runs at the same time as what: kernels, a spare guest, and long tests.

use kernbed_fixtures::{Running, descendants, is_alive, wait_until};
use nix::sys::signal::{SIGINT, SIGKILL};

use crate::kselftests::install;
use crate::project::Project;

const TWO_KERNELS: &str =
    "gate.kernels = [{ name = \"old\", kernel = \"apt:6.1\" }, { name = \"new\", kernel = \"apt:6.12\" }]\n";
const KSELFTESTS: &str = "[suites.s]\nkind = \"kselftest\"\ndir = \"installed\"\n";
/// A script that ends only when the test lets it.
const WAIT: &str = "until grep -q yes ../../go; do sleep 0.1; done";

fn project(settings: &str, programs: &[(&str, &str)]) -> Project {
    let project = Project::new(&format!("{settings}{KSELFTESTS}"));
    install(&project, programs.iter().copied());
    project.write("go", "no ");
    project
}

fn guests_of(gate: &Running) -> usize {
    descendants(gate.child.id()).iter().filter(|(pid, name)| name.contains("qemu") && is_alive(*pid)).count()
}

#[test]
fn a_kernel_does_not_wait_for_the_one_before_and_the_report_keeps_their_order() {
    let project = project(TWO_KERNELS, &[("a", &format!("uname -r | grep -q ^6.12 || {WAIT}"))]);
    let mut gate = Running::start(&mut project.command("gate -j2 --report-dir out"));
    gate.await_line("pass    ours:a (s on new");
    project.write("go", "yes");
    gate.finish().exits(0);
    let runs = project.runs("out");
    let kernels: Vec<_> = runs.iter().map(|run| (&run.kernel.name[..], &run.kernel.release[..4])).collect();
    assert_eq!(kernels, [("old", "6.1."), ("new", "6.12")]);
}

#[test]
fn ctrl_c_ends_the_runs_on_all_kernels_and_keeps_their_results() {
    let wait = format!("echo 1..2; echo ok 1 first; {}", WAIT.replace("../../", ""));
    let project = Project::new(&format!(
        "{TWO_KERNELS}[suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"-c\", {wait:?}]\n"
    ));
    project.write("go", "no ");
    let mut gate = Running::start(&mut project.command("gate -j2 --report-dir out"));
    gate.await_line("pass    first").await_line("pass    first").signal(SIGINT);
    gate.finish().says("2 of 2 runs did not finish");
    assert_eq!(project.statuses("out"), ["pass first", "not_run s"].repeat(2));
}

#[test]
fn kernels_whose_guests_can_write_to_the_host_take_turns() {
    let script = "log() { echo $1 $(uname -r | cut -c-4) >> ../../log; }; log start; sleep 2; log end";
    let project = project(&format!("{TWO_KERNELS}vm.rw = [\".\"]\n"), &[("a", script)]);
    project.run("gate -j2").exits(0);
    assert_eq!(project.read("log"), "start 6.1.\nend 6.1.\nstart 6.12\nend 6.12\n");
}

#[test]
#[ignore = "full: kernels_take_turns"]
fn kernels_take_turns_if_the_settings_or_a_suites_flags_ask_for_one_guest() {
    for (settings, of_suite) in [("tests.jobs = 1\n", ""), ("", "flags = [\"-j1\"]\n")] {
        let project = project("", &[("a", "true")]);
        let second = KSELFTESTS.replace("suites.s", "suites.t");
        project.write("kernbed.toml", &format!("{TWO_KERNELS}{settings}{KSELFTESTS}{of_suite}{second}"));
        let shown = project.run("gate").exits(0).stdout.clone();
        assert!(shown.find("(t on old").unwrap() < shown.find("(s on new").unwrap(), "{shown}");
    }
}

#[test]
fn the_results_of_shards_that_were_all_killed_can_be_merged() {
    let project = project("", &[("a", "true"), ("b", "true"), ("c", WAIT), ("d", WAIT)]);
    for shard in 1..=2 {
        let words = format!("gate -k apt:6.12 -j1 --shard {shard}/2 --report-dir {shard}");
        let mut gate = Running::start(&mut project.command(&words));
        gate.await_line("pass    ours:").signal(SIGKILL);
        gate.finish();
    }
    project.run("report 1 2 --report-dir out").exits(3).says("did not finish");
    assert_eq!(project.statuses("out").iter().filter(|line| line.starts_with("pass ")).count(), 2);
}

#[test]
fn merged_results_keep_the_error_of_each_shard_that_could_not_start() {
    let project = project("", &[("a", "true")]);
    for (shard, list) in [(1, "first.txt"), (2, "second.txt"), (3, "second.txt")] {
        project.run(&format!("gate -k apt:6.12 --shard {shard}/3 -d @{list} --report-dir {shard}")).exits(2);
    }
    // What was merged can be read again.
    for inputs in ["1 2 3", "out"] {
        let merged = project.run(&format!("report {inputs} --report-dir out"));
        merged.exits(3).says("first.txt").says("second.txt").says("2 of 2 runs did not finish");
    }
}

#[test]
fn once_a_guest_has_been_replaced_a_spare_starts_and_runs_nothing_before_its_turn() {
    let project = project("", &[("a", "exit 1"), ("b", WAIT), ("c", "grep -q yes ../../go")]);
    let mut gate =
        Running::start(&mut project.command("gate -k apt:6.12 -j1 -d '(together)' --report-dir out"));
    gate.await_line("s on ");
    wait_until("a second guest stands by", || guests_of(&gate) == 2);
    // Long enough for the spare to have run `c`, if it were allowed to.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(guests_of(&gate), 2);
    project.write("go", "yes");
    gate.finish().exits(1).omits("flaky");
    assert_eq!(project.statuses("out"), ["fail ours:a", "pass ours:b", "pass ours:c"]);
}

#[test]
#[ignore = "full: took_long"]
fn a_test_that_took_long_starts_first_the_next_time_unless_tests_run_one_by_one() {
    let script = |seconds: u32| format!("basename $0 >> ../../log; sleep {seconds}");
    let (short, long) = (script(0), script(5));
    let project = project(
        "vm.rw = [\".\"]\n",
        &[("a", &short), ("b", &short), ("c", &short), ("d", &short), ("z", &long)],
    );
    let place_of_z = |jobs: &str| {
        project.write("log", "");
        project.run(&format!("gate -k apt:6.12 {jobs}")).exits(0);
        project.read("log").lines().position(|name| name == "z").unwrap()
    };
    assert_eq!(place_of_z("-j1"), 4);
    // The other guest may be quicker to write to the log.
    assert!(place_of_z("-j2") < 3);
    assert_eq!(place_of_z("-j1"), 4);
}
