//! The one stream that every report is made from.

use std::time::Duration;

use crate::model::{Fault, Kernel, Run, Test};

/// Something that happened in a run. `index` is a test's place in the plan.
#[derive(Clone, Debug)]
pub enum Event {
    /// The first event: the run before anything has happened, with every test that is planned. Where
    /// those are found out later, it comes again, and replaces all that went before.
    Planned(Box<Run>),
    /// The kernel's name has led to this one, on which all of the run takes place.
    Resolved(Kernel),
    /// The first guest is up.
    Booted {
        accelerator: String,
        side_by_side: usize,
    },
    Started {
        index: usize,
    },
    /// Sent only when output is not being captured.
    Output {
        index: usize,
        bytes: Vec<u8>,
    },
    /// The test has been running for long.
    Slow {
        index: usize,
        after: Duration,
    },
    /// The test is a program that has reported a test of its own. The verdict is not final.
    Reported {
        index: usize,
        test: Box<Test>,
    },
    /// The test has ended, but a fault that it caused may still surface.
    Ended {
        index: usize,
        test: Box<Test>,
    },
    /// The verdicts are final. They replace all that was said of this index before.
    Decided {
        index: usize,
        outcome: Box<Outcome>,
    },
    /// A kernel fault whose owner is being looked for.
    FaultSeen(Fault),
    /// A kernel fault that no test was found to cause.
    UnownedFault(Fault),
    /// An entry of a list that matches nothing, which fails nothing.
    Unmatched(String),
    /// Sent only for a kernel whose lines are counted.
    Counted(Counts),
    /// Nothing follows.
    Finished(Result<(), Abort>),
}

/// What gcov has counted in a guest since it was last asked.
#[derive(Clone, Debug)]
pub struct Counts {
    pub during: CountedDuring,
    /// Each `.gcda` file, with its place among those that were asked for. `None` if the guest gave no counts.
    pub files: Option<Vec<(usize, Vec<u8>)>>,
}

#[derive(Clone, Debug)]
pub enum CountedDuring {
    Boot,
    Test(String),
    /// The time in which a guest is watched for late faults.
    Settling,
}

/// The verdicts that one entry of the plan has given.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The planned test comes last. Before it come the tests that its program has reported, as a TAP
    /// command does.
    pub tests: Vec<Test>,
    /// Those that ran, and turned out not to be selected.
    pub left_out: Vec<Test>,
}

impl Outcome {
    pub fn failed(&self) -> bool {
        self.tests.iter().any(|test| test.status.is_failure())
    }
}

/// Why a run was cut short.
#[derive(Clone, Debug, PartialEq)]
pub struct Abort {
    pub kind: AbortKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AbortKind {
    /// A flag or a setting is wrong.
    Usage,
    /// The lists leave nothing of this suite. That is no mistake if they are meant for another.
    NothingSelected,
    /// The machine, or the kernel, could not do what was asked.
    Infrastructure,
    /// By the signal of this number.
    Interrupted(i32),
}
