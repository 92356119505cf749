//! Judging runs: against expectations and a baseline, or against other runs.

mod attempts;
mod baseline;
mod bless;
mod compare;
mod costs;
mod expectations;
mod files;
mod judge;
mod kind_of_failure;
mod merge;
mod rules;
mod scope;
#[cfg(test)]
mod tests;
mod times;
mod unselected;
pub(crate) mod untested;

pub use attempts::{ATTEMPTS_AT_A_FLAKY_TEST, Attempts, Failed};
pub use baseline::Baseline;
pub use compare::compare;
pub use expectations::{Expectations, Kind as EntryKind};
pub use files::ExpectationFiles;
pub use judge::judge_plainly;
pub use kind_of_failure::are_alike;
pub use merge::merge;
pub use scope::{absent, is_part_of, suite_of};
pub use times::Times;
pub use unselected::drop_runs_meant_for_others;
pub use untested::{has_a_pass, note_suites_that_only_fail};

use std::collections::HashSet;
use std::str::FromStr;

use crate::text::UniqueNames;
use crate::{Effort, Fault, Reruns, Run, Status, Subtest, Test};

/// A test, or one of its subtests.
#[derive(Clone)]
pub(crate) struct Item<'a> {
    pub test: &'a Test,
    pub subtest: Option<&'a Subtest>,
    /// The subtests that lie in it, at any depth.
    pub inner: &'a [Subtest],
    /// The two names, with a suffix where one is repeated.
    pub key: Key,
}

pub(crate) type Key = (String, Option<String>);

impl<'a> Item<'a> {
    pub fn status(&self) -> Status {
        self.subtest.map_or(self.test.status, |subtest| subtest.status)
    }

    pub fn reason(&self) -> &str {
        self.subtest.map_or(&self.test.reason, |subtest| &subtest.reason).as_deref().unwrap_or_default()
    }

    /// Why it would have failed without its kernel faults, if it would.
    pub fn own_reason(&self) -> &str {
        let own = self.test.failures.iter().find(|failure| failure.subtest.is_none());
        own.filter(|_| !self.faults().is_empty()).map_or(self.reason(), |failure| &failure.message)
    }

    /// Where a subtest is flaky, that is said of it, and not of its test too.
    pub fn passed_on_retry(&self) -> bool {
        match self.subtest {
            Some(subtest) => subtest.flaky,
            None => self.test.flaky && !self.test.subtests.iter().any(|subtest| subtest.flaky),
        }
    }

    pub fn reruns(&self) -> Option<&'a Reruns> {
        self.subtest.map_or(&self.test.reruns, |subtest| &subtest.reruns).as_ref()
    }

    /// Whether it has both failed and passed.
    pub fn is_unsteady(&self) -> bool {
        let only_faults = self.subtest.is_none() && self.test.only_faults;
        self.reruns().is_some_and(|reruns| reruns.passes > 0) && !only_faults
    }

    /// Whether it is a test that has never passed, though each of its subtests has.
    pub fn fails_by_turns(&self) -> bool {
        let passes = |reruns: &Option<Reruns>| reruns.as_ref().map(|reruns| reruns.passes);
        let mut failed = self.inner.iter().filter(|subtest| subtest.status.is_failure());
        self.subtest.is_none()
            && self.test.only_subtests_failed
            && passes(&self.test.reruns) == Some(0)
            && failed.all(|subtest| passes(&subtest.reruns) > Some(0))
    }

    /// Only a test owns faults.
    pub fn faults(&self) -> &'a [Fault] {
        if self.subtest.is_none() { &self.test.faults } else { &[] }
    }

    /// Whether it fails only through its subtests or a kernel fault.
    pub fn failure_is_not_its_own(&self) -> bool {
        match self.subtest {
            Some(program) if program.program.is_some() && program.status == Status::Fail => self
                .inner
                .iter()
                .any(|setting| setting.status == Status::Fail && setting.reason == program.reason),
            // It was open when the kernel died.
            Some(subtest) => self.test.only_faults && subtest.status == Status::Crash,
            None => self.test.only_faults || self.test.only_subtests_failed,
        }
    }

    pub fn effort(&self) -> Option<Effort> {
        self.subtest?.verifier
    }
}

/// Each test, followed by its subtests. A name's control characters are spelt out, as in a baseline.
pub(crate) fn items(run: &Run) -> Vec<Item<'_>> {
    items_of(&run.tests)
}

fn items_of(all: &[Test]) -> Vec<Item<'_>> {
    let (mut items, mut tests) = (Vec::new(), UniqueNames::default());
    for test in all {
        let (name, mut subtests) = (tests.claim(&crate::text::one_line(&test.name)), UniqueNames::default());
        items.push(Item { test, subtest: None, inner: &test.subtests, key: (name.clone(), None) });
        for (place, subtest) in test.subtests.iter().enumerate() {
            let key = (name.clone(), Some(subtests.claim(&crate::text::one_line(&subtest.name))));
            let (later, start) = (&test.subtests[place + 1..], format!("{}/", subtest.name));
            let inner = &later[..later.iter().take_while(|other| other.name.starts_with(&start)).count()];
            items.push(Item { test, subtest: Some(subtest), inner, key });
        }
    }
    items
}

/// Where a run has stopped half-way.
pub(crate) struct Cuts {
    tests: HashSet<String>,
    cut_tests: HashSet<String>,
    /// A command that reports tests was cut short.
    is_command_cut: bool,
}

impl Cuts {
    pub fn of(run: &Run, items: &[Item]) -> Self {
        let is_cut = |test: &Test| {
            // A program may decide to skip half-way.
            test.cut_short || !matches!(test.status, Status::Pass | Status::Fail)
        };
        let tests = || items.iter().filter(|item| item.subtest.is_none());
        Self {
            tests: tests().map(|item| item.key.0.clone()).collect(),
            cut_tests: tests().filter(|item| is_cut(item.test)).map(|item| item.key.0.clone()).collect(),
            is_command_cut: run.tests.iter().any(|test| test.reports_tests && is_cut(test)),
        }
    }

    /// Whether that can be why the run has no result for `key`.
    pub fn may_hide(&self, (test, _): &Key) -> bool {
        self.cut_tests.contains(test) || self.is_command_cut && !self.tests.contains(test)
    }
}

/// The entry of a list that names just this.
pub(crate) fn entry_for((test, subtest): &Key) -> String {
    // Only the first `/` parts an entry, and in a file a comma parts nothing.
    let test = crate::escape_entry(test).replace("\\,", ",");
    let inner = |name: &String| crate::escape_entry(name).replace("\\/", "/").replace("\\,", ",");
    subtest.as_ref().map_or(test.clone(), |subtest| format!("{test}/{}", inner(subtest)))
}

/// What such an entry names.
fn key_of(entry: &str) -> Key {
    let test = kernbed_pattern::split(entry, '/')[0];
    (kernbed_pattern::unescape(test), entry.get(test.len() + 1..).map(kernbed_pattern::unescape))
}

/// The number, the suite and the test of each line. `form` says what a line must be.
fn numbered<N: FromStr>(text: &str, form: &str) -> Result<Vec<(N, String, Key)>, String> {
    let lines =
        text.lines().map(|line| columns(line).0).zip(1..).filter(|([first, ..], _)| !first.is_empty());
    let read = |([number, suite, entry], place): ([&str; 3], u32)| match number.parse() {
        Ok(number) if !entry.is_empty() => Ok((number, suite.into(), key_of(entry))),
        _ => Err(format!("{place}: a line is {form}")),
    };
    lines.map(read).collect()
}

/// The three columns of a line of expectations or of a baseline, and its comment.
fn columns(line: &str) -> ([&str; 3], &str) {
    let content = kernbed_pattern::split(line, '#')[0];
    let word = |text| str::split_once(text, char::is_whitespace).unwrap_or((text, ""));
    let (first, rest) = word(content.trim_start());
    let (second, rest) = word(rest.trim_start());
    ([first, second, kernbed_pattern::trim(rest)], line[content.len()..].trim_start_matches('#').trim())
}
