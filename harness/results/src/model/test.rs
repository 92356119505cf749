//! The verdict of a test, with its subtests, failures and faults.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Effort, Program, Reruns};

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
