//! The rules of one run: what a request and a suite have come to, on one kernel.

use std::sync::Arc;
use std::time::Duration;

use kernbed_results::gate::ExpectationFiles;
use kernbed_results::{Selection, SubtestFilter};

use crate::flags::Filters;
use crate::injector::Injector;
use crate::kernel::Foreseen;
use crate::nextest;
use crate::seats::Seats;
use crate::settings::Policy;
use crate::suite::Place;

pub struct Options {
    /// What the lists select, as `test_progs` has them.
    pub selection: Selection,
    pub filters: Filters,
    pub policy: Policy,
    pub purpose: Purpose,
    pub place: Place,
    /// A retry could tell nothing about what these list as failing.
    pub expected: Arc<ExpectationFiles>,
    /// It shares them with the other runs of its request.
    pub seats: Arc<Seats>,
    pub kernel_name: String,
    /// What `-k` takes to get its kernel again.
    pub kernel: Option<String>,
    pub rerun: Rerun,
    pub injector: Option<Arc<dyn Injector>>,
    pub foreseen: Foreseen,
}

/// What the results of a request are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To be shown as libtest would. There is one suite.
    Show,
    /// To be judged. A test that turns out to have none of the selected subtests is left out, and does not skip.
    Judge,
    /// The same, where one failure is all that is looked for.
    Search,
    /// To be counted, to know how often a test fails.
    Sample,
}

/// Gives the words of the command that runs a failed test again.
pub type Rerun = Arc<dyn Fn(&FailedTest) -> Vec<String> + Send + Sync>;

/// What a command must know to run a test again.
pub struct FailedTest<'a> {
    pub suite: &'a str,
    pub kernel: Option<&'a str>,
    pub name: &'a str,
    pub is_ignored: bool,
    pub subtests: &'a SubtestFilter,
    /// It failed for a skip that was not allowed.
    pub skipped: bool,
    /// How long after its end a fault of its making surfaced.
    pub late_by: Option<Duration>,
}

impl Options {
    /// Whether this is one of nextest's processes, which each run one test.
    pub fn is_under_nextest(&self) -> bool {
        self.purpose == Purpose::Show && nextest::is_active()
    }
}
