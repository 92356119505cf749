//! A suite that is run by itself, with the runner's own flags and output: a test binary, or `kernbed verify`.

mod feed;
mod front;
mod libtest;
mod reports;
mod rerun;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use kernbed_protocol::RUNNER_FLAG;
use kernbed_results::{Abort, AbortKind, Run};
use kernbed_vm::{Error, Result};
use nix::sys::signal::{self, SigHandler, Signal};

use self::feed::Feed;
use self::reports::Reports;
use self::rerun::{CommandFor, Rerun};
use crate::adapters::selftests::{Selftests, workspace_root};
use crate::agent_file::AgentFile;
use crate::args::Args;
use crate::error::RunError;
use crate::plan::Plan;
use crate::settings::{Settings, VmFlags};
use crate::suite::Suite;
use crate::{interrupts, nextest, schedule};

/// What libtest exits with for a failure of any kind.
const FAILED: u8 = 101;

/// The `main` of a test binary on the host.
pub fn test_binary_main() -> ExitCode {
    run_own_tests(AgentFile::of_this_process, std::env::args_os())
}

/// If a test binary that has no runner has handed itself over to this process, does what its `main` would.
pub fn run_if_handed_a_test_binary() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    words.next().filter(|first| first == RUNNER_FLAG)?;
    let binary = words.next()?;
    Some(run_own_tests(|| AgentFile::of(binary.as_ref()), words))
}

fn run_own_tests(
    open: impl FnOnce() -> Result<AgentFile>,
    command_line: impl IntoIterator<Item = OsString>,
) -> ExitCode {
    let standalone = |args| Ok(Standalone::new(suite_of(open()?, &Settings::enter_callers_folder()?), args));
    run_as_libtest(command_line, standalone).into()
}

/// Does the same for a test binary of another architecture, which cannot be its own runner here. Its tests run in
/// `dir`, and the flags on its `command_line` beat those of `vm`.
pub fn run_foreign_test_binary(
    agent: AgentFile,
    command_line: Vec<OsString>,
    vm: &VmFlags,
    dir: &Path,
) -> u8 {
    let standalone = |args: Args| {
        let mut flags = vm.clone();
        flags.config = args.vm.config.clone().or(flags.config);
        let mut settings = Settings::load(&flags, dir)?;
        settings.vm = args.vm.apply(settings.vm).gdb(vm.gdb || args.vm.gdb);
        settings.vm.kernel.arch = args.vm.arch.or(vm.arch).or(agent.arch);
        let suite = suite_of(agent, dir);
        settings.vm.in_reach.push(suite.root.clone());
        Ok(Standalone { settings: Some(settings), runner_flags: vm.words(), ..Standalone::new(suite, args) })
    };
    run_as_libtest(command_line, standalone)
}

fn run_as_libtest(
    command_line: impl IntoIterator<Item = OsString>,
    standalone: impl FnOnce(Args) -> Result<Standalone>,
) -> u8 {
    let passed = match Args::from_environment(command_line) {
        Ok(args) => match standalone(args).and_then(Standalone::run) {
            Ok((ending, _)) => ending == Ending::Passed,
            Err(error) => {
                eprintln!("error: {error}");
                false
            }
        },
        // It may be the help.
        Err(error) => error.print().is_ok() && !error.use_stderr(),
    };
    interrupts::die_if_caught();
    if passed { 0 } else { FAILED }
}

fn suite_of(agent: AgentFile, dir: &Path) -> Suite {
    let agent = Arc::new(agent);
    Suite {
        package: agent.info.package.clone(),
        root: workspace_root(&agent),
        ..Suite::new(&agent.info.suite, dir, agent.clone(), Arc::new(Selftests))
    }
}

pub struct Standalone {
    suite: Suite,
    args: Args,
    /// `None` for those that hold in the suite's folder.
    pub settings: Option<Settings>,
    /// What starts the command that runs the test of a name again. `None` for a test binary.
    pub command: Option<Box<CommandFor>>,
    /// Those of the `kernbed run` that has been given a test binary of another architecture.
    runner_flags: Vec<String>,
}

/// How a run ended, all of which has been shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Passed,
    Failed,
    CutShort(AbortKind),
}

impl Standalone {
    pub fn new(suite: Suite, args: Args) -> Self {
        Self { suite, args, settings: None, command: None, runner_flags: Vec::new() }
    }

    /// Lists or runs the suite.
    pub fn run(mut self) -> Result<(Ending, Run)> {
        // SAFETY: the default action runs none of our code. With it, `| head` ends us quietly.
        let _ = unsafe { signal::signal(Signal::SIGPIPE, SigHandler::SigDfl) };
        if self.args.only_lists() {
            return front::list(&self.suite, &self.args).map(|()| (Ending::Passed, Run::default()));
        }
        let reports = Reports::new(&self.args)?;
        let plan = match self.plan() {
            Ok(plan) => Arc::new(plan),
            Err(error) => {
                // Even a run that cannot begin must not leave the last one's reports standing.
                let _ = reports.write(&mut Run { error: Some(error.to_string()), ..self.suite.empty_run() });
                return Err(error);
            }
        };
        reports.begin(&plan)?;
        let feed = Feed::new(plan.clone(), &self.args, schedule::start(plan), reports);
        front::show(feed, &self.args)
    }

    fn plan(&mut self) -> Result<Plan, Error> {
        let settings = match self.settings.take() {
            Some(settings) => settings,
            None => Settings::load(&self.args.vm, &self.suite.dir)?,
        };
        let mut options = self.args.options(&settings.tests, nextest::is_active())?;
        let rerun = Rerun::new(&self.suite, &self.args, self.command.take(), &self.runner_flags);
        options.rerun = Some(Box::new(move |test| rerun.command(test)));
        let plan = Plan::new(self.suite.clone(), options, settings.vm).map_err(RunError::into_error)?;
        nextest::refuse_retry_after_fault(&plan.blank_run())?;
        Ok(plan)
    }
}

/// The error to show for a run that was cut short before any test had begun.
fn to_error(abort: &Abort) -> Error {
    match abort.kind {
        AbortKind::Usage | AbortKind::NothingSelected => Error::usage(&abort.message),
        AbortKind::Infrastructure | AbortKind::Interrupted(_) => Error::infrastructure(&abort.message),
    }
}
