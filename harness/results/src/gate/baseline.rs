//! A baseline: every test's status on one kernel, one a line, as `STATUS  SUITE  TEST[/SUBTEST]`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use super::kind_of_failure::KindOfFailure;
use super::{Cuts, Item, Key, columns, entry_for, items, key_of};
use crate::{Finding, Run, Selection, Status, text};

const HEADING: &str = "# Every test's status on this kernel. `kernbed gate --bless` writes this file.\n";
/// The comment of a line whose test came after the place at which the blessed run stopped.
const NOT_REACHED: &str = "not reached";
/// Starts the comment that says in which way a test has failed.
const CAUSE: &str = "cause:";
/// Starts the comment that names the kernel's architecture. A file without one is of x86-64.
const ARCH: &str = "architecture: ";
const USUAL_ARCH: &str = "x86_64";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    suites: BTreeMap<String, BTreeMap<Key, Line>>,
    arch: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Line {
    /// When it last ran.
    status: Status,
    was_reached: bool,
    /// Of a failure. A file of an earlier release has none.
    cause: Option<KindOfFailure>,
}

impl Line {
    fn of(item: &Item) -> Self {
        // What is to be known of a flaky test is that it can pass.
        let status = if item.is_unsteady() { Status::Pass } else { item.status() };
        Self { status, was_reached: true, cause: status.is_failure().then(|| KindOfFailure::of(item)) }
    }

    fn comment(&self) -> String {
        let cause = self.cause.iter().map(|cause| format!("{CAUSE} {cause}"));
        let parts: Vec<_> =
            (!self.was_reached).then(|| NOT_REACHED.into()).into_iter().chain(cause).collect();
        if parts.is_empty() { String::new() } else { format!("  # {}", parts.join(", ").trim_end()) }
    }
}

impl Baseline {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut baseline = Self::default();
        for (line, number) in text.lines().zip(1..) {
            let ([status, suite, entry], comment) = columns(line);
            match Status::ALL.into_iter().find(|known| known.word() == status) {
                _ if status.is_empty() => {
                    baseline.arch = comment.strip_prefix(ARCH).map(Into::into).or(baseline.arch);
                }
                Some(status) if !entry.is_empty() => {
                    let cause = comment.split_once(CAUSE).map(|(_, text)| KindOfFailure::parse(text));
                    let line = Line { status, was_reached: !comment.starts_with(NOT_REACHED), cause };
                    baseline.suites.entry(suite.into()).or_default().insert(key_of(entry), line);
                }
                _ => {
                    return Err(format!(
                        "{number}: a line is a status, a suite and a test, as in `pass prog_tests perf_skip`"
                    ));
                }
            }
        }
        Ok(baseline)
    }

    pub fn is_empty(&self) -> bool {
        self.suites.values().all(BTreeMap::is_empty)
    }

    /// Of the kernel that it was last blessed on, as `uname -m` prints it.
    pub fn arch(&self) -> &str {
        self.arch.as_deref().unwrap_or(USUAL_ARCH)
    }

    pub fn suite_names(&self) -> impl Iterator<Item = &str> {
        self.suites.keys().map(String::as_str)
    }

    /// Whether it has a test of `suite` that is selected.
    pub fn has_any(&self, suite: &str, selection: &Selection) -> bool {
        self.of(suite).any(|((test, subtest), _)| selection.includes(test, subtest.as_deref()))
    }

    pub(super) fn of(&self, suite: &str) -> impl Iterator<Item = (&Key, Status)> {
        self.suites.get(suite).into_iter().flatten().map(|(key, line)| (key, line.status))
    }

    /// Whether it has a line for what `finding` is about.
    pub fn has(&self, suite: &str, finding: &Finding) -> bool {
        self.has_key(suite, &(finding.test.clone(), finding.subtest.clone()))
    }

    pub(super) fn has_key(&self, suite: &str, key: &Key) -> bool {
        self.suites.get(suite).is_some_and(|lines| lines.contains_key(key))
    }

    pub fn status_of(&self, suite: &str, test: &str) -> Option<Status> {
        Some(self.suites.get(suite)?.get(&(crate::text::one_line(test), None))?.status)
    }

    /// The whole names of `test` and of its subtests, as far as they have failed.
    pub fn failures_within(&self, suite: &str, test: &str) -> Vec<String> {
        let test = text::one_line(test);
        let from_it =
            self.suites.get(suite).into_iter().flat_map(|lines| lines.range((test.clone(), None)..));
        let failed =
            from_it.take_while(|((name, _), _)| *name == test).filter(|(_, line)| line.status.is_failure());
        failed
            .map(|((_, subtest), _)| subtest.as_ref().map_or(test.clone(), |it| format!("{test}/{it}")))
            .collect()
    }

    /// Whether `test` has failed, and only through its subtests.
    pub fn blames_its_subtests(&self, suite: &str, test: &str) -> bool {
        self.cause_of(suite, &(text::one_line(test), None)).is_some_and(KindOfFailure::is_of_its_subtests)
    }

    pub(super) fn cause_of(&self, suite: &str, key: &Key) -> Option<&KindOfFailure> {
        self.suites.get(suite)?.get(key)?.cause.as_ref()
    }

    /// Whether the blessed run, too, stopped before it came to `key`.
    pub(super) fn has_as_unreached(&self, suite: &str, key: &Key) -> bool {
        self.suites.get(suite).and_then(|lines| lines.get(key)).is_some_and(|line| !line.was_reached)
    }

    /// Replaces what it has for the run's suite. A test that the run did not reach keeps its line. So does one that
    /// `selection` leaves out, if the gate was narrowed this once. Returns how many were not reached.
    pub fn update(&mut self, run: &Run, selection: &Selection) -> usize {
        let narrowed = run.gate.as_ref().is_some_and(|scope| scope.narrowed);
        self.arch = run.kernel.unusual_arch().map(Into::into);
        let lines = self.suites.entry(run.suite.clone()).or_default();
        let left_out: HashSet<_> = run.left_out.iter().map(|test| text::one_line(&test.name)).collect();
        let items = items(run);
        let cuts = Cuts::of(run, &items);
        for item in items.iter().filter(|item| item.status() != Status::NotRun) {
            lines.remove(&item.key);
        }
        let mut unreached = 0;
        lines.retain(|key, line| {
            let (test, subtest) = key;
            if subtest.is_none() && left_out.contains(test) {
                return true;
            }
            if !selection.includes(test, subtest.as_deref()) {
                return narrowed;
            }
            line.was_reached = false;
            unreached += usize::from(cuts.may_hide(key));
            cuts.may_hide(key)
        });
        for item in items {
            let line = Line::of(&item);
            lines.entry(item.key).or_insert(line);
        }
        unreached
    }

    pub fn render(&self) -> String {
        let mut text = HEADING.to_owned();
        text.extend(self.arch.iter().map(|arch| format!("# {ARCH}{}\n", text::one_line(arch))));
        for (suite, lines) in &self.suites {
            for (key, line) in lines {
                let comment = line.comment();
                let _ = writeln!(text, "{:7}  {suite}  {}{comment}", line.status.word(), entry_for(key));
            }
        }
        text
    }
}
