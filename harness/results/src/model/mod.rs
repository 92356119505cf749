//! `results.json`, format 1. Fields may be added, with defaults; none may change or go.

mod coverage;
pub mod lines;
mod program;
mod reruns;
pub mod validation;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

pub use self::coverage::{Coverage, Figure};
pub use self::program::{CodeLine, CostlyLine, Effort, Program, UnseenLine};
pub use self::reruns::Reruns;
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

/// A test or a subtest that did anything but pass or skip as before.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Finding {
    #[serde(default, skip_serializing_if = "Subject::is_a_test")]
    pub subject: Subject,
    pub test: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subtest: Option<String>,
    #[serde(rename = "verdict")]
    pub judgement: Judgement,
    /// It fails the gate.
    pub blocks: bool,
    #[serde(default)]
    pub before: Option<Status>,
    #[serde(default)]
    pub now: Option<Status>,
    #[serde(default)]
    pub note: String,
}

/// What a finding is about.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    #[default]
    Test,
    /// A fault that no test owns. Its title stands in the place of a subtest.
    Kernel,
    /// How many lines have run.
    Coverage,
}

impl Subject {
    fn is_a_test(&self) -> bool {
        *self == Self::Test
    }
}

/// What the gate makes of a verdict, in the order in which these are shown.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    Regressed,
    NewlySkipped,
    Vanished,
    Fixed,
    Flaky,
    New,
    /// The verifier goes through more instructions, or fewer.
    Costlier,
    Cheaper,
    StillFailing,
}

impl Judgement {
    pub fn words(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::NewlySkipped => "newly skipped",
            Self::Vanished => "vanished",
            Self::Fixed => "fixed",
            Self::Flaky => "flaky",
            Self::New => "new",
            Self::Costlier => "costlier",
            Self::Cheaper => "cheaper",
            Self::StillFailing => "still failing",
        }
    }
}

impl Finding {
    pub fn name(&self) -> String {
        self.subtest.as_ref().map_or(self.test.clone(), |subtest| format!("{}/{subtest}", self.test))
    }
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

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pass,
    Fail,
    Skip,
    Timeout,
    /// The kernel or the VM died.
    Crash,
    #[default]
    NotRun,
}

impl Status {
    pub const ALL: [Self; 6] = [Self::Pass, Self::Fail, Self::Skip, Self::Timeout, Self::Crash, Self::NotRun];

    pub fn word(self) -> &'static str {
        ["pass", "fail", "skip", "timeout", "crash", "not_run"][self as usize]
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail | Self::Timeout | Self::Crash)
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Test {
    pub name: String,
    /// What `-n` selects it by.
    #[serde(default)]
    pub number: u32,
    pub status: Status,
    #[serde(default)]
    pub reason: Option<String>,
    #[serde(default)]
    pub duration_ms: u64,
    #[serde(default)]
    pub output: String,
    #[serde(default)]
    pub kernel_log: String,
    #[serde(default)]
    pub subtests: Vec<Subtest>,
    /// The subtests that ran though they were not selected. They count for nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<Subtest>,
    /// It passed, but only on a retry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// It failed because some of its subtests did, and for no reason of its own but a kernel fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_subtests_failed: bool,
    /// It would not have failed but for a kernel fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_faults: bool,
    /// It stopped half-way, so that it may have more results than it gave.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_short: bool,
    /// It has more results than can be recorded, so nothing can excuse it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub past_limit: bool,
    /// It is the command that has reported the other tests of its run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reports_tests: bool,
    /// One of nextest's processes has begun it, and not yet written its verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub running: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reruns: Option<Reruns>,
    /// The other attempts at it that have failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<EarlierAttempt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    /// Kernel objects that outlived it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaks: Vec<String>,
    /// For a failure, the tests that had run in its VM before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ran_after: Vec<String>,
    /// For a failure, the command that runs it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    /// For a failure under `--pcap`, the file with its packets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packets: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Subtest {
    pub name: String,
    #[serde(default)]
    pub number: u32,
    pub status: Status,
    #[serde(default)]
    pub reason: Option<String>,
    #[serde(default)]
    pub duration_ms: u64,
    /// Its own part of its test's output, where that can be told.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reruns: Option<Reruns>,
    /// For a BPF program, what it cost the verifier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verifier: Option<Effort>,
    /// The subtests inside such a one are its settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Program>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct EarlierAttempt {
    pub status: Status,
    pub reason: Option<String>,
    pub output: String,
}

/// A failed assertion, an error or a panic.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Failure {
    pub message: String,
    /// From the workspace's root.
    pub file: String,
    pub line: u32,
    /// The innermost one that was open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subtest: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Fault {
    pub title: String,
    /// What the first release called it, where that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_title: Option<String>,
    pub report: String,
    /// The test that caused it, if one was found.
    #[serde(default)]
    pub owner: Option<String>,
}

impl Fault {
    /// Those by which a user's files may know it.
    pub fn titles(&self) -> impl Iterator<Item = &String> {
        [&self.title].into_iter().chain(&self.former_title)
    }

    /// Whether one of `known` has its title.
    pub fn is_among<'a>(&self, known: impl IntoIterator<Item = &'a Self>) -> bool {
        known.into_iter().any(|other| other.title == self.title)
    }

    /// Adds it to `known`, unless it is among them.
    pub fn add_to(self, known: &mut Vec<Self>) {
        if !self.is_among(&*known) {
            known.push(self);
        }
    }
}

impl Test {
    /// What it has left in the kernel, as the rest of a sentence.
    pub fn leak(&self) -> Option<String> {
        (!self.leaks.is_empty()).then(|| format!("has leaked {}", self.leaks.join(", ")))
    }

    /// Takes the place of `earlier`, a failed attempt at the same test.
    pub fn supersede(&mut self, earlier: Self) {
        self.flaky = self.status == Status::Pass;
        let failed: HashSet<_> = earlier
            .subtests
            .iter()
            .filter(|subtest| subtest.status.is_failure() || subtest.flaky)
            .map(|subtest| (subtest.number, &subtest.name))
            .collect();
        for subtest in self.subtests.iter_mut().filter(|subtest| subtest.status == Status::Pass) {
            subtest.flaky = failed.contains(&(subtest.number, &subtest.name));
        }
        let latest = earlier.as_attempt();
        self.attempts = earlier.attempts;
        self.attempts.push(latest);
    }

    /// Whether the subtest of this name is, or was, a setting of one of its programs.
    pub(crate) fn has_as_setting(&self, name: &str) -> bool {
        let is_it =
            |outer| self.subtests.iter().any(|subtest| subtest.name == outer && subtest.program.is_some());
        name.split_once('/').is_some_and(|(outer, _)| is_it(outer))
    }

    /// Go lets a test pass whose subtests have all skipped.
    pub(crate) fn has_only_skipped(&self) -> bool {
        let is_around = |pair: &[Subtest]| pair[1].name.starts_with(&format!("{}/", pair[0].name));
        let mut innermost = self
            .subtests
            .windows(2)
            .filter(|pair| !is_around(pair))
            .map(|pair| &pair[0])
            .chain(self.subtests.last());
        let is_hollow = self.status == Status::Pass
            && !self.subtests.is_empty()
            && innermost.all(|it| it.status == Status::Skip);
        self.status == Status::Skip || is_hollow
    }

    pub(crate) fn as_attempt(&self) -> EarlierAttempt {
        EarlierAttempt { status: self.status, reason: self.reason.clone(), output: self.output.clone() }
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
