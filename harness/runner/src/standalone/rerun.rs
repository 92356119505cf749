//! The one command that runs a failed test again, on the same machine.

use std::path::Path;

use kernbed_results::{SubtestFilter, escape_entry};

use crate::args::Args;
use crate::options::FailedTest;
use crate::settings::cargo_process;
use crate::suite::Suite;

/// Gives the words that come before the selection of the test with this name.
pub type CommandFor = dyn Fn(&str) -> Vec<String> + Send + Sync;

pub struct Rerun {
    command: Box<CommandFor>,
    /// It takes libtest's filters, as `kernbed verify` does not.
    is_test_binary: bool,
    args: Args,
}

impl Rerun {
    /// `command` is `None` for a test binary.
    pub fn new(
        suite: &Suite,
        args: &Args,
        command: Option<Box<CommandFor>>,
        runner_flags: &[String],
    ) -> Self {
        let is_test_binary = command.is_none();
        Self {
            command: command.unwrap_or_else(|| {
                let words = test_binary_command(suite, runner_flags);
                Box::new(move |_| words.clone())
            }),
            is_test_binary,
            args: args.clone(),
        }
    }

    pub fn command(&self, test: &FailedTest) -> String {
        let (args, mut words) = (&self.args, (self.command)(test.name));
        if self.is_test_binary {
            words.extend(["--exact".into(), test.name.into()]);
        } else if !test.subtests.is_narrowed() {
            words.extend(["-a".into(), escape_entry(test.name)]);
        }
        words.extend(args.vm.words());
        if *test.subtests != SubtestFilter::default() {
            words.extend(args.selection_words());
        }
        let switches = [
            (test.is_ignored, "--ignored"),
            (args.no_vm, "--no-vm"),
            (args.no_skips || test.skipped, "--no-skips"),
        ];
        words.extend(switches.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.to_owned()));
        if let Some(limit) = args.timeout {
            words.extend(["-w".into(), limit.as_secs_f64().to_string()]);
        }
        // Alone, the test must wait for a late fault as long as the tests after it made us wait.
        let for_late_fault = test.late_by.map(|late_by| (late_by.as_secs() + 1) as f64);
        if let Some(seconds) = for_late_fault.or(args.settle.map(|settle| settle.as_secs_f64())) {
            words.extend(["--settle".into(), seconds.to_string()]);
        }
        shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}

/// By way of Cargo, if that has started us.
fn test_binary_command(suite: &Suite, runner_flags: &[String]) -> Vec<String> {
    let program = &suite.agent.path;
    let foreign = suite.agent.arch.filter(|arch| arch.is_foreign());
    if cargo_process().is_none() {
        let mut words = Vec::new();
        if foreign.is_some() {
            words = [&["kernbed".into(), "run".into()], runner_flags, &["--".into()]].concat();
        }
        words.push(program.display().to_string());
        return words;
    }
    let mut words = vec!["cargo", "test"];
    words.extend(foreign.iter().flat_map(|arch| ["--target", arch.tools.rust_target]));
    if program.iter().any(|part| part == "release") {
        words.push("--release");
    }
    let target = target_name(suite);
    words.extend(["-p", &suite.package, "--test", &target, "--"]);
    words.into_iter().map(Into::into).collect()
}

/// Cargo tells us the target's name only with `_` for every `-`.
fn target_name(suite: &Suite) -> String {
    let package = Path::new(&suite.agent.info.manifest_dir);
    let manifest = std::fs::read_to_string(package.join("Cargo.toml")).unwrap_or_default();
    let mut declared = manifest.split("[[test]]").skip(1).flat_map(|table| table.split(['"', '\'']));
    declared.find(|name| name.replace('-', "_") == suite.name).unwrap_or(&suite.name).to_owned()
}
