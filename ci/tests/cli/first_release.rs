//! What users have written, and built, with the first release keeps working.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_fixtures::first_release::check_out;
use kernbed_fixtures::{KERNEL, Terminal, output, repository, scrubbed, sh, toy_module};
use kernbed_results::Kernel;

use crate::project::{Project, own_suite};
use crate::{BUILD_DIR, text};

#[test]
fn its_suite_and_its_samples_build_and_pass_unchanged_against_these_crates() {
    let dir = check_out(BUILD_DIR, "first-release-suite", "Cargo.toml README.md docs prog_tests progs");
    // Its workspace, with our crates in the place of its own.
    let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap();
    let line = |line: &str| match line.split_once("{ path = \"") {
        _ if line.starts_with("members = ") => {
            "members = [\"docs/samples\", \"prog_tests\", \"progs\"]\n".into()
        }
        Some((name, rest)) => {
            format!("{name}{{ path = {:?} }}\n", repository().join(rest.split('"').next().unwrap()))
        }
        None => format!("{line}\n"),
    };
    fs::write(dir.join("Cargo.toml"), manifest.lines().map(line).collect::<String>()).unwrap();
    fs::copy(repository().join("Cargo.lock"), dir.join("Cargo.lock")).unwrap();
    fs::write(dir.join("kernbed.toml"), format!("kernel = \"{KERNEL}\"\n")).unwrap();

    let mut cargo = scrubbed(env!("CARGO"));
    // With our own build folder, so that libbpf is not compiled again.
    cargo.args(["test", "--workspace", "--target-dir"]).arg(Path::new(BUILD_DIR).parent().unwrap());
    let ran = output(cargo.current_dir(&dir));
    ran.exits(0).says("test result: ok. 47 passed; 0 failed; 0 ignored").says("test count_calls ");
}

/// The first release's command, its suite, and its suite that goes wrong on purpose.
fn built() -> [PathBuf; 3] {
    let dir = check_out(BUILD_DIR, "first-release", "");
    let script = r#"export CARGO_TARGET_DIR=target; cargo build -q --locked --workspace --bins
        cargo test --locked --workspace --test prog_tests --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))/\1/p'"#;
    let suite = sh(&dir, script, &[]);
    ["target/debug/kernbed", suite.trim(), "target/debug/fixtures"].map(|file| dir.join(file))
}

#[test]
#[ignore = "full: first_release"]
fn first_release_binaries_get_the_same_verdicts_under_either_gate() {
    let [old_command, suite, fixtures] = built();
    let project = Project::new(&format!(
        "gate.kernels = [\"apt:6.1\", \"{KERNEL}\"]\n\
         [suites.suite]\ncommand = [{suite:?}]\ndir = {:?}\n",
        Path::new(BUILD_DIR).join("first-release/prog_tests"),
    ));
    let wrong = Project::new(&format!(
        "vm.rw = [\".\"]\nvm.modules = [{:?}]\ngate.kernels = [\"{KERNEL}\"]\n\
         [suites.wrong]\ncommand = [{fixtures:?}, \"wrong_\"]\nflags = [\"-j1\"]\ndeny = [\"DENYLIST\"]\n",
        toy_module(BUILD_DIR),
    ));
    // It warns only once in a folder, so two runs would differ.
    wrong.write("DENYLIST", "wrong_worker_unowned*\n");
    // The other way, too: the command of the first release runs a test binary of this one.
    let newer = Project::new(&format!("gate.kernels = [\"apt:6.1\"]\n{}", own_suite()));

    for (project, least) in [(project, 200), (wrong, 40), (newer, 100)] {
        project.write("expectations/all.expect", "fail suite perf_skip # on 6.1\n");
        let mut old = scrubbed(&old_command);
        let old = output(
            old.args(["gate", "--report-dir", "old"]).current_dir(project.path()).env("FIXTURE_DIR", "."),
        );
        let new = output(project.command("gate --report-dir new").env("FIXTURE_DIR", text(project.path())));
        new.exits(old.status);
        assert_eq!(project.statuses("new"), project.statuses("old"));
        assert_eq!(project.findings("new"), project.findings("old"));
        // The first release did not record a kernel's architecture.
        let identity = |kernel: Kernel| Kernel { arch: String::new(), ..kernel };
        let kernels = |dir| project.runs(dir).into_iter().map(|run| identity(run.kernel)).collect::<Vec<_>>();
        assert_eq!(kernels("new"), kernels("old"));
        let first = &project.runs("new")[0].tests[0];
        new.says(&format!("{:7} {} (", first.status.word(), first.name));
        assert!(project.statuses("new").len() >= least);
        println!("{} verdicts agree", project.statuses("new").len());
    }
}

#[test]
#[ignore = "full: first_release_interrupted"]
fn first_release_interrupted_binary_keeps_its_details_and_the_gates_flags_beat_its_own() {
    let [_, suite, _] = built();
    let project = Project::new(&format!(
        "[suites.suite]\ncommand = [{suite:?}]\nflags = [\"--cpus=2\", \"-j1\"]\ndir = {:?}\n",
        Path::new(BUILD_DIR).join("first-release/prog_tests"),
    ));
    let mut terminal = Terminal::start(project.command("gate -k apt:6.12 --cpus 1 --report-dir out"));
    terminal.expect("skip    missed_probes");
    terminal.send("\x03").expect("interrupted by SIGINT");
    let run = project.runs("out").remove(0);
    let skipped = run.tests.iter().find(|test| test.name.starts_with("missed_probes")).unwrap();
    assert_eq!(skipped.reason.as_deref(), Some("needs 2 CPUs"));
}
