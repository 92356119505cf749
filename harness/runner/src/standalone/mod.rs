//! A suite that is run by itself, with the runner's own flags and output: a test binary, or `kernbed verify`.

mod feed;
mod front;
mod libtest;
mod reports;
mod rerun;
mod test_binary;

use std::sync::Arc;

use kernbed_messages::{Error, Result};
use kernbed_results::{Abort, AbortKind, Run};
use nix::sys::signal::{self, SigHandler, Signal};

use self::feed::Feed;
use self::reports::Reports;
use self::rerun::{CommandFor, Rerun};
pub use self::test_binary::{run_foreign_test_binary, run_if_handed_a_test_binary, test_binary_main};
use crate::args::Args;
use crate::error::RunError;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::suite::Suite;
use crate::{nextest, schedule};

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
