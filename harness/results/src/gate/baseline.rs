//! A baseline: every test's status on one kernel, one a line, as `STATUS  SUITE  TEST[/SUBTEST]`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::Path;

use super::{Key, columns, entry_for, items};
use crate::select::{split, unescape};
use crate::{Run, Selection, Status, text};

const HEADING: &str = "# Every test's status on this kernel. `kernbed gate --bless` writes this file.\n";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    suites: BTreeMap<String, BTreeMap<Key, Status>>,
}

impl Baseline {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, String> {
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let text = text::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        Self::parse(&text).map(Some).map_err(|problem| format!("{}:{problem}", path.display()))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut baseline = Self::default();
        for (line, number) in text.lines().zip(1..) {
            let ([status, suite, entry], _) = columns(line);
            match Status::ALL.into_iter().find(|known| known.word() == status) {
                _ if status.is_empty() => {}
                Some(status) if !entry.is_empty() => {
                    let test = split(entry, '/')[0];
                    let key = (unescape(test), entry.get(test.len() + 1..).map(unescape));
                    baseline.suites.entry(suite.into()).or_default().insert(key, status);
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

    pub fn suite_names(&self) -> impl Iterator<Item = &str> {
        self.suites.keys().map(String::as_str)
    }

    /// Whether it has a test of `suite` that is selected.
    pub fn has_any(&self, suite: &str, selection: &Selection) -> bool {
        self.of(suite).any(|((test, subtest), _)| selection.includes(test, subtest.as_deref()))
    }

    pub(super) fn of(&self, suite: &str) -> impl Iterator<Item = (&Key, Status)> {
        self.suites.get(suite).into_iter().flatten().map(|(key, status)| (key, *status))
    }

    /// Replaces what it has for the run's suite, but for what `keep` says was left out of the run.
    pub fn update(&mut self, run: &Run, keep: impl Fn(&str, Option<&str>) -> bool) {
        let suite = self.suites.entry(run.suite.clone()).or_default();
        let left_out: HashSet<_> = run.left_out.iter().map(|test| text::one_line(&test.name)).collect();
        suite.retain(|(test, subtest), _| {
            keep(test, subtest.as_deref()) || subtest.is_none() && left_out.contains(test)
        });
        suite.extend(items(run).into_iter().map(|item| (item.key.clone(), item.status())));
    }

    pub fn render(&self) -> String {
        let mut text = HEADING.to_owned();
        for (suite, statuses) in &self.suites {
            for (key, status) in statuses {
                let _ = writeln!(text, "{:7}  {suite}  {}", status.word(), entry_for(key));
            }
        }
        text
    }
}
