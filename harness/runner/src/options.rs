//! The rules of one run: which tests, how often, and under what limits.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_results::{Mode, Selection, SubtestFilter};

use crate::seats::Seats;

pub struct Options {
    /// What the lists select, as `test_progs` has them.
    pub selection: Selection,
    pub filters: Filters,
    /// It leaves out what is known to fail, which a retry could tell nothing about.
    pub expected_to_pass: Selection,
    pub shard: Option<(u32, u32)>,
    pub repeat: Option<NonZeroU32>,
    pub shuffle_seed: Option<u64>,

    pub place: Place,
    pub jobs: Jobs,
    /// It may share them with other runs.
    pub seats: Arc<Seats>,
    /// For a test that sets none. Zero lifts every limit.
    pub timeout: Duration,
    /// How long a VM is watched for late faults before it is given up.
    pub settle: Duration,
    pub retries: u32,
    pub fail_fast: bool,
    pub skips: Skips,
    /// A test that turns out to have none of the selected subtests is left out of the results, and does not skip.
    pub sets_aside_unselected: bool,
    /// This is one of nextest's processes, which each run one test.
    pub under_nextest: bool,

    /// What tests print is kept for their results, and not shown as it comes.
    pub captures: bool,
    pub verbosity: u8,
    /// Writes the command that runs a failed test again.
    pub rerun: Option<Box<RerunCommand>>,
}

pub type RerunCommand = dyn Fn(&FailedTest) -> String + Send + Sync;

/// What a command must know to run a test again.
pub struct FailedTest<'a> {
    pub name: &'a str,
    pub is_ignored: bool,
    pub subtests: &'a SubtestFilter,
    /// It failed for a skip that was not allowed.
    pub skipped: bool,
    /// How long after its end a fault of its making surfaced.
    pub late_by: Option<Duration>,
}

/// What libtest's flags select.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    pub names: Vec<String>,
    pub skip: Vec<String>,
    pub exact: bool,
    pub ignored: Ignored,
    /// As `cargo bench` asks: there are no benchmarks, so nothing runs.
    pub only_benchmarks: bool,
}

/// What becomes of the tests that are marked `#[ignore]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ignored {
    #[default]
    Listed,
    AlsoRun,
    OnlyThose,
}

/// Where tests run.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Vm,
    /// In a VM that is stopped before the test, until a debugger continues it.
    DebuggedVm,
    ThisKernel,
}

/// How many tests run side by side.
#[derive(Clone, Copy)]
pub enum Jobs {
    /// As many as suit the machine, unless that would mix up their output or their faults.
    Default,
    AsManyAsSuit,
    Exactly(NonZeroUsize),
}

/// Which skips are failures.
pub enum Skips {
    Allowed,
    Forbidden,
    /// nextest would show a skip as a pass, so only the tests that match these globs may.
    OnlyThese(Vec<String>),
}

/// What the gate asks of a run, on top of the suite's own flags.
#[derive(Clone, Default)]
pub struct GateOptions {
    /// Values as `-a` and `-d` take them.
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// One entry each.
    pub known_failures: Vec<String>,
    pub retries: u32,
    pub repeat: Option<NonZeroU32>,
    pub fail_fast: bool,
    pub jobs: Option<NonZeroUsize>,
    pub seats: Arc<Seats>,
    pub timeout: Option<Duration>,
    pub shard: Option<(u32, u32)>,
}

impl GateOptions {
    /// Adds its lists to `selection`.
    pub fn select(&self, mut selection: Selection) -> Result<Selection> {
        add_lists(&mut selection, true, Mode::Glob, &self.allow)?;
        add_lists(&mut selection, false, Mode::Glob, &self.deny)?;
        Ok(selection)
    }

    pub fn apply(&self, mut options: Options) -> Result<Options> {
        options.selection = self.select(options.selection)?;
        add_lists(&mut options.expected_to_pass, false, Mode::Glob, &self.known_failures)?;
        options.retries = self.retries;
        options.repeat = self.repeat.or(options.repeat);
        options.fail_fast |= self.fail_fast;
        options.jobs = self.jobs.map_or(options.jobs, Jobs::Exactly);
        options.seats = self.seats.clone();
        options.timeout = self.timeout.unwrap_or(options.timeout);
        options.shard = self.shard.or(options.shard);
        options.sets_aside_unselected = true;
        options.captures = true;
        Ok(options)
    }
}

pub(crate) fn add_lists(selection: &mut Selection, allows: bool, mode: Mode, lists: &[String]) -> Result<()> {
    lists.iter().try_for_each(|list| selection.add(allows, mode, list)).map_err(Error::usage)
}
