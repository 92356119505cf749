//! `results.json`, format 1. Fields may be added, with defaults; none may change or go.

mod coverage;
mod finding;
pub mod lines;
mod program;
mod reruns;
mod test;
pub mod validation;

use serde::{Deserialize, Serialize};

pub use self::coverage::{Coverage, Figure};
pub use self::finding::{Finding, Judgement, Subject};
pub use self::program::{CodeLine, CostlyLine, Effort, Program, UnseenLine};
pub use self::reruns::Reruns;
pub use self::test::{EarlierAttempt, Failure, Fault, Status, Subtest, Test};
use self::validation::{COVERAGE_TEST, Validation};

pub const FORMAT: u32 = 1;

/// The error that a run has while it lasts, and so keeps in the reports if it is killed.
pub const UNFINISHED: &str = "the run did not finish";
/// What reports show as the suite of a run that stands for a whole command.
const COMMAND: &str = "kernbed";
/// What they show as the test of a fault that no test owns.
pub(crate) const KERNEL_TEST: &str = "(kernel)";
/// The tests that stand for a suite as a whole, and that are reported only if they fail: its tests in one process,
/// and what its program does after the last of them.
pub const TOGETHER: &str = "(together)";
pub const AT_EXIT: &str = "(at exit)";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Results {
    pub format: u32,
    pub runs: Vec<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation: Option<Validation>,
}

/// One suite on one kernel.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Run {
    pub suite: String,
    /// It is of no suite, and only carries the error of a command that has not come to its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_command: bool,
    /// The Cargo package that the suite is a target of.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub package: String,
    /// Under GitHub Actions, where in the repository the paths of its failures start.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub folder: String,
    pub kernel: Kernel,
    /// `kvm`, `tcg`, or `none` for the machine's own kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shuffle_seed: Option<u64>,
    /// The same in every process of one `cargo test` or `cargo nextest run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<String>,
    /// Why the run as a whole failed or was cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default)]
    pub faults: Vec<Fault>,
    /// The entries of lists and expectations that match nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// What the gate that it is a part of was to run in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Scope>,
    /// What a gate or a comparison made of it. The base of a comparison has an empty list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<Vec<Finding>>,
    /// A test has skipped, and neither a baseline nor an entry accepts that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unaccepted_skip: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    pub tests: Vec<Test>,
    /// The tests that ran though they were not selected, as those of a TAP command do. They count for nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<Test>,
}

/// A whole gate is each of these suites on each of these kernels, however its jobs have shared them out.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Scope {
    pub kernels: Vec<String>,
    /// As the settings name them. An empty name stands for whatever Cargo builds.
    pub suites: Vec<String>,
    /// `-a` or `-d` has left tests out of this run, which is therefore not all of its part.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub narrowed: bool,
}

/// Which part of the work a run is.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub count: u32,
    /// The tests that were left to the other shards.
    #[serde(default)]
    pub elsewhere: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Kernel {
    /// What the gate calls it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub spec: String,
    pub release: String,
    /// As `uname -m` prints it. Empty in the results of the first release, which are all of x86-64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub arch: String,
    /// Of the image. Empty for the machine's own kernel.
    pub sha256: String,
    /// Of the container image that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl Kernel {
    /// Its architecture, unless that is x86-64, which reports and files do not name.
    pub fn unusual_arch(&self) -> Option<&str> {
        Some(&self.arch[..]).filter(|arch| !["", "x86_64"].contains(arch))
    }

    /// What reports call it.
    pub fn label(&self) -> &str {
        [&self.name, &self.release, &self.spec]
            .into_iter()
            .find(|text| !text.is_empty())
            .map_or("no kernel", |text| text)
    }
}

impl Run {
    /// What stands in reports for the runs that a command has not finished, for this reason.
    pub fn of_the_command(error: impl ToString) -> Self {
        Self { suite: COMMAND.into(), whole_command: true, error: Some(error.to_string()), ..Self::default() }
    }

    /// What stands in reports for too few lines that have run on `kernel`.
    pub fn of_too_little_coverage(kernel: &str, note: String) -> Self {
        let test = Test {
            name: COVERAGE_TEST.into(),
            status: Status::Fail,
            reason: Some(note.clone()),
            ..Test::default()
        };
        let finding = Finding {
            subject: Subject::Coverage,
            test: test.name.clone(),
            subtest: None,
            judgement: Judgement::Regressed,
            blocks: true,
            before: None,
            now: Some(Status::Fail),
            note,
        };
        let kernel = Kernel { name: kernel.into(), ..Kernel::default() };
        Self {
            suite: "coverage".into(),
            kernel,
            tests: vec![test],
            findings: Some(vec![finding]),
            ..Self::default()
        }
    }

    pub(crate) fn add_coverage(&mut self, more: Option<&Coverage>) {
        more.into_iter().for_each(|more| self.coverage.get_or_insert_default().add(more));
    }

    /// Fills in the fields that files of earlier releases lack. Those say the same by a name.
    pub(crate) fn migrate(&mut self) {
        self.whole_command |= self.suite == COMMAND && self.kernel.name.is_empty() && self.error.is_some();
        for finding in self.findings.iter_mut().flatten() {
            if finding.test == KERNEL_TEST && self.tests.iter().all(|test| test.name != KERNEL_TEST) {
                finding.subject = Subject::Kernel;
            } else if finding.test == COVERAGE_TEST && self.suite == "coverage" {
                finding.subject = Subject::Coverage;
            }
        }
    }

    /// The faults that no test could be blamed for.
    pub fn unowned_faults(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(|fault| fault.owner.is_none())
    }

    /// What went wrong outside any test, as tests that failed, for formats that know only tests.
    pub fn own_failures(&self) -> Vec<Test> {
        let failed = |name: &str, reason: &str| Test {
            name: name.to_owned(),
            status: Status::Fail,
            reason: Some(reason.to_owned()),
            ..Test::default()
        };
        let faults = self.unowned_faults().map(|fault| Test {
            faults: vec![fault.clone()],
            ..failed(KERNEL_TEST, &format!("kernel fault that no test was found to cause: {}", fault.title))
        });
        faults.chain(self.error.iter().map(|error| failed("(run)", error))).collect()
    }

    /// Whether not all that it was to run has run.
    pub fn is_incomplete(&self) -> bool {
        self.error.is_some() || self.tests.iter().any(|test| test.status == Status::NotRun || test.past_limit)
    }

    pub fn failed(&self) -> bool {
        self.tests.iter().any(|test| test.status.is_failure()) || !self.own_failures().is_empty()
    }
}
