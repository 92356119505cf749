//! A folder with a `kernbed.toml`, to run the gate and its kin in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use kernbed_fixtures::{Ran, output, repository, toy_module};
use kernbed_results::lines::{Reach, SourceLine};
use kernbed_results::validation::Validation;
use kernbed_results::{Run, Test};

use crate::{BUILD_DIR, kernbed, scratch};

pub struct Project(tempfile::TempDir);

/// This repository's own suite, as Cargo has already built it.
pub fn own_suite() -> String {
    format!(
        "[suites.prog_tests]\ncargo = [\"--workspace\", \"--test\", \"prog_tests\"]\ndir = {:?}\n",
        repository()
    )
}

/// With these `suites`, and the kernel `k`, in which the module of faults is loaded.
pub fn with_toy(suites: &str) -> Project {
    Project::new(&format!(
        "gate.kernels = [{{ name = \"k\", kernel = \"apt:6.12\" }}]\nvm.modules = [{:?}]\n{suites}",
        toy_module(BUILD_DIR)
    ))
}

/// A TAP suite that is the script `tests`, on one kernel. The script can write to its folder.
pub fn scripted(script: &str) -> Project {
    let project = Project::new(
        "vm.rw = [\".\"]\ngate.kernels = [{ name = \"k\", kernel = \"apt:6.12\" }]\n\
         [suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"tests\"]\n",
    );
    project.write("tests", script);
    project
}

impl Project {
    pub fn new(settings: &str) -> Self {
        let project = Self(scratch());
        project.write("kernbed.toml", settings);
        project
    }

    pub fn without_settings() -> Self {
        Self(scratch())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// One that starts with `#!` can be run.
    pub fn write(&self, name: &str, text: &str) {
        let file = self.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        fs::set_permissions(
            &file,
            fs::Permissions::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 }),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// `kernbed` with these words, which are quoted as in a shell.
    pub fn command(&self, words: &str) -> Command {
        let mut command = kernbed(&[]);
        command.env_remove("KERNBED_KERNEL").args(shlex::split(words).unwrap()).current_dir(self.path());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        output(&mut self.command(words))
    }

    /// The runs in a folder of reports.
    pub fn runs(&self, dir: &str) -> Vec<Run> {
        kernbed_results::read(&self.path().join(dir).join("results.json")).unwrap().runs
    }

    /// What became of each line that the last change of a validation adds, unless it is no code.
    pub fn reach(&self, dir: &str) -> Vec<String> {
        let change = self.validation(dir).changes.pop().unwrap();
        let lines = change.lines().filter(|line| line.reach.is_some_and(|reach| reach != Reach::NotCode));
        let show = |line: &SourceLine| {
            let detail = [&line.tests[..], std::slice::from_ref(&line.why)].concat().join(" ");
            format!("{} <- {} {detail}", line.text.trim(), line.reach.unwrap().words()).trim_end().to_owned()
        };
        lines.map(show).collect()
    }

    pub fn validation(&self, dir: &str) -> Validation {
        kernbed_results::read(&self.path().join(dir).join("results.json")).unwrap().validation.unwrap()
    }

    /// The test of this name there.
    #[track_caller]
    pub fn test(&self, dir: &str, name: &str) -> Test {
        self.runs(dir).into_iter().flat_map(|run| run.tests).find(|test| test.name == name).unwrap()
    }

    /// A line for each finding there: its verdict, with a `!` if it fails the gate, and its name.
    pub fn findings(&self, dir: &str) -> Vec<String> {
        let findings = self.runs(dir).into_iter().flat_map(|run| run.findings.unwrap());
        findings
            .map(|finding| {
                format!(
                    "{}{} {}",
                    finding.judgement.words(),
                    if finding.blocks { "!" } else { "" },
                    finding.name()
                )
            })
            .collect()
    }

    /// A line for each test and subtest there, with its status.
    pub fn statuses(&self, dir: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for test in self.runs(dir).iter().flat_map(|run| &run.tests) {
            lines.push(format!("{} {}", test.status.word(), test.name));
            lines.extend(
                test.subtests
                    .iter()
                    .map(|subtest| format!("{} {}/{}", subtest.status.word(), test.name, subtest.name)),
            );
        }
        lines
    }
}
