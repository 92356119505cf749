//! The one stream that every report is made from.

use std::time::Duration;

use kernbed_messages::Error;

use crate::model::{Coverage, Fault, Kernel, Test};

/// Something that happened in a run. `index` is a test's place in the plan.
#[derive(Clone, Debug)]
pub enum Event {
    /// Its tests have been listed and selected.
    Planned(Box<Planned>),
    /// It takes place in the machine's own kernel, which is this one.
    InOwnKernel(Kernel),
    /// The first guest is up.
    Booted(Boot),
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
    /// The suite has failed as a whole. This test, which is not in the plan, stands for that.
    SuiteFailed(Box<Test>),
    /// A kernel fault. It is the run's, unless a test turns out to have caused one of its title.
    FaultSeen(Fault),
    /// A kernel fault that no test was found to cause.
    UnownedFault(Fault),
    /// An entry that matches no test of this suite may be a slip for this name.
    NearMiss {
        entry: String,
        name: String,
    },
    /// An entry of a list that matches nothing, which fails nothing.
    Unmatched(String),
    /// Sent only for a kernel whose lines are counted.
    Counted(Counts),
    /// Lines of BPF programs and of modules that have come or have run.
    Covered(Box<Coverage>),
    /// Nothing follows.
    Finished(Result<(), Abort>),
}

/// A run before any of its tests has begun.
#[derive(Clone, Debug, Default)]
pub struct Planned {
    pub tests: Vec<PlannedTest>,
    /// How many of the suite's tests are not among them.
    pub filtered_out: usize,
    /// The names of those that are left to other shards.
    pub elsewhere: Vec<String>,
    pub shuffle_seed: Option<u64>,
    /// Those that the kernel had while the tests were listed.
    pub faults: Vec<Fault>,
    /// The user has asked for the output of the tests that pass.
    pub shows_output: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PlannedTest {
    pub name: String,
    pub number: u32,
    /// Why it is listed and not run. The reason may be empty.
    pub ignored: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Boot {
    pub accelerator: Accelerator,
    pub side_by_side: usize,
}

/// What runs a kernel.
#[derive(Clone, Copy, Debug)]
pub enum Accelerator {
    Kvm,
    Tcg,
    /// It is the machine's own.
    None,
}

impl Accelerator {
    /// As `results.json` has it.
    pub fn word(self) -> &'static str {
        ["kvm", "tcg", "none"][self as usize]
    }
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

impl CountedDuring {
    /// As reports show it among the tests that have run a line.
    pub fn name(&self) -> &str {
        match self {
            Self::Boot => "(boot)",
            Self::Test(name) => name,
            Self::Settling => "(after the tests)",
        }
    }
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
    /// Puts `tests` before the command that has reported them.
    pub fn add_reported(&mut self, tests: impl IntoIterator<Item = Test>) {
        let before_the_last = self.tests.len().saturating_sub(1);
        self.tests.splice(before_the_last..before_the_last, tests);
    }

    pub fn failed(&self) -> bool {
        self.tests.iter().any(|test| test.status.is_failure())
    }
}

/// Why a run was cut short.
#[derive(Clone, Debug)]
pub enum Abort {
    /// The lists leave nothing of this suite. That is no mistake if they are meant for another.
    NothingSelected(Error),
    /// Its tests are in the kernel's source, and that is at fault.
    DoesNotBuild(Error),
    /// Its tests were only to be listed.
    OnlyListed(Error),
    /// Anything else, such as a wrong setting, a kernel that does not boot, or Ctrl-C.
    Other(Error),
}

impl Abort {
    pub fn error(&self) -> &Error {
        let (Self::NothingSelected(error)
        | Self::DoesNotBuild(error)
        | Self::OnlyListed(error)
        | Self::Other(error)) = self;
        error
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}
