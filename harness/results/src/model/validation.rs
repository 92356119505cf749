//! What `kernbed validate` adds to `results.json`: the change, and what became of each of its lines.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Status;
use super::lines::{Edit, Reach, SourceFile, SourceLine};

/// The name of the test that fails if too few of the changed lines have run.
pub const COVERAGE_TEST: &str = "(coverage)";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Validation {
    /// Each of these has the commit, if there is one, and the subject.
    pub base: String,
    pub patches: Vec<String>,
    /// What the configuration started from.
    pub configuration: String,
    /// What was added to it for the tests and for the changed lines, as in `CONFIG_COMPAT=y`.
    pub options: Vec<String>,
    /// Those that were at work in the kernel after the change.
    pub checkers: Vec<String>,
    pub compiler: String,
    pub architecture: String,
    pub command: Vec<String>,
    /// The tests that kernbed has picked.
    pub picks: Vec<Pick>,
    /// One for the whole series, or with `--each` for each patch.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pick {
    pub tests: String,
    pub why: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Change {
    /// The name of the kernel that has given its verdicts.
    pub kernel: String,
    /// That of the kernel that has given its coverage, if one has.
    pub coverage_kernel: Option<String>,
    /// There are none if its lines were not looked at.
    pub files: Vec<SourceFile>,
    /// The tests that come with it.
    pub own_tests: Vec<OwnTest>,
    /// The calls that were made to fail, as in `an allocation in do_eventfd at fs/eventfd.c:394`.
    pub failed_calls: Vec<String>,
    /// What else was done for it, and what limits that.
    pub remarks: Vec<String>,
}

/// A test that the change adds or edits.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct OwnTest {
    pub suite: String,
    pub name: String,
    /// On the kernel before the change. There is none if it cannot be built or run there.
    pub before: Option<Status>,
    pub after: Status,
}

/// How many changed lines of code have run.
#[derive(Clone, Copy)]
pub struct ChangedLines {
    pub ran: usize,
    pub of: usize,
}

impl Pick {
    pub fn sentence(&self) -> String {
        crate::text::one_line(&format!("picked {}, as {}", self.tests, self.why))
    }
}

impl Change {
    pub fn lines(&self) -> impl Iterator<Item = &SourceLine> {
        self.files.iter().flat_map(SourceFile::lines)
    }

    pub fn coverage(&self) -> ChangedLines {
        ChangedLines::of(self.lines())
    }

    /// Says which kernel has given what.
    pub fn provenance(&self) -> String {
        match &self.coverage_kernel {
            Some(_) => format!(
                "The verdicts and the coverage both come from the kernel \"{}\", in which gcov counts the changed code.",
                self.kernel
            ),
            None => format!(
                "The verdicts come from the kernel \"{}\", and no kernel has given counts.",
                self.kernel
            ),
        }
    }
}

impl Validation {
    /// The figure for the last line, if the lines have been looked at.
    pub fn figure(&self) -> Option<String> {
        let lines = || self.changes.iter().flat_map(Change::lines);
        let kinds = [
            (Reach::Injected, "when a call was made to fail"),
            (Reach::BootOnly, "more only at boot"),
            (Reach::NotCounted, "not counted"),
        ];
        let part = |(reach, words)| {
            let count = lines().filter(|line| line.edit == Edit::Added && line.reach == Some(reach)).count();
            (count > 0).then(|| format!("{count} {words}"))
        };
        let (coverage, parts) =
            (ChangedLines::of(lines()), Vec::from_iter(kinds.into_iter().filter_map(part)));
        match parts.join(", ") {
            _ if self.changes.iter().all(|change| change.files.is_empty()) => None,
            parts if parts.is_empty() => Some(coverage.to_string()),
            parts => Some(format!("{coverage} ({parts})")),
        }
    }

    /// Names the checkers, unless the kernel's options are not known.
    pub fn checks(&self) -> Option<String> {
        match self.checkers.join(", ") {
            _ if self.compiler.is_empty() && self.checkers.is_empty() => None,
            names if names.is_empty() => Some("The kernels had no checkers.".into()),
            names => Some(format!("The kernels had these checkers: {names}.")),
        }
    }
}

impl ChangedLines {
    pub fn of<'a>(lines: impl Iterator<Item = &'a SourceLine>) -> Self {
        let mut coverage = Self { ran: 0, of: 0 };
        for line in lines.filter(|line| line.edit == Edit::Added) {
            let has_run = line.is_reached();
            coverage.ran += usize::from(has_run);
            coverage.of += usize::from(has_run || line.is_unreached());
        }
        coverage
    }

    pub fn is_below(self, percent: f64) -> bool {
        (self.ran as f64) * 100.0 < percent * self.of as f64
    }
}

impl fmt::Display for ChangedLines {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.of {
            0 => out.write_str("the change adds no line that can run"),
            1 => write!(out, "{} of 1 changed line ran", self.ran),
            all => write!(out, "{} of {all} changed lines ran", self.ran),
        }
    }
}

impl OwnTest {
    /// As in `fails before, passes after`.
    pub fn outcome(&self) -> String {
        let verb = |status| match status {
            Some(Status::Pass) => "passes",
            Some(Status::Skip) => "skips",
            Some(Status::Fail | Status::Timeout | Status::Crash) => "fails",
            Some(Status::NotRun) | None => "cannot run",
        };
        match (self.before, self.after) {
            (Some(Status::Pass), Status::Pass) => "passes without the fix too".into(),
            (before, after) => format!("{} before, {} after", verb(before), verb(Some(after))),
        }
    }
}
