//! What `--bless` changes in a file of expectations.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::baseline::Baseline;
use super::expectations::{Expectations, Kind};
use super::kind_of_failure::LONGEST_REASON;
use super::{Item, Key, entry_for, items};
use crate::text::one_line;
use crate::{Judgement, Run, Status};

const HEADING: &str = "# KIND  SUITE  TEST[/SUBTEST]  # REASON\n\
                       # The kinds are fail, flaky, skip (may skip), deny (do not run) and fault (with a fault's title).\n";

/// What a person wrote stays, but for known failures, named in full, that now pass. New failures are
/// added. A fault never is, nor a flaky test, as its entry would excuse every later failure.
#[derive(Default)]
pub struct Blessing {
    /// The numbers of the lines that go.
    cured: HashSet<usize>,
    added: Vec<String>,
    /// The lines that would list the flaky tests, for a person to add.
    pub suggested: Vec<String>,
}

impl Blessing {
    /// For `file`, which is one of those of `expectations`, and for `runs` that were judged by them and by `baseline`.
    pub fn new(expectations: &Expectations, baseline: Option<&Baseline>, file: &Path, runs: &[Run]) -> Self {
        let mut blessing = Self::default();
        for run in runs {
            let items: HashMap<_, _> = items(run).into_iter().map(|item| (item.key.clone(), item)).collect();
            // A setting has a name of its own only for as long as it is refused.
            let was_a_setting = |key: &&Key| {
                let program = key
                    .1
                    .as_ref()
                    .and_then(|name| name.split_once('/'))
                    .map(|(program, _)| (key.0.clone(), Some(program.into())));
                let has_loaded = |item: &Item| {
                    item.subtest.and_then(|it| it.program.as_ref()).is_some_and(|it| it.lines > 0)
                };
                let is_whole =
                    |item: &Item| has_loaded(item) && run.gate.as_ref().is_none_or(|scope| !scope.narrowed);
                !items.contains_key(key)
                    && program.and_then(|program| items.get(&program)).is_some_and(is_whole)
            };
            let gone = baseline
                .iter()
                .flat_map(|baseline| baseline.of(&run.suite))
                .map(|(key, _)| key)
                .filter(was_a_setting);
            for key in items.iter().filter(|(_, item)| passed_at_once(item)).map(|(key, _)| key).chain(gone) {
                let entries = expectations.covering(&run.suite, key).into_iter();
                let cured = entries
                    .filter(|entry| entry.kind == Kind::Fail && entry.file == file && entry.is_exactly(key));
                blessing.cured.extend(cured.map(|entry| entry.line));
            }
            for finding in run.findings.iter().flatten() {
                let key = (finding.test.clone(), finding.subtest.clone());
                let Some(item) = items.get(&key) else { continue };
                let entries = expectations.covering(&run.suite, &key);
                // An entry for something around it has not excused it, and would not.
                let is_listed = |kind| {
                    entries
                        .iter()
                        .any(|entry| entry.kind == kind && (kind == Kind::Flaky || entry.names(&key)))
                };
                let fails_by_itself = item.status().is_failure() && !item.failure_is_not_its_own();
                if (finding.judgement == Judgement::Flaky || item.is_unsteady()) && !is_listed(Kind::Flaky) {
                    blessing.suggested.push(line("flaky", &run.suite, &key, &finding.note));
                } else if finding.blocks
                    && fails_by_itself
                    && !is_listed(Kind::Fail)
                    && !is_listed(Kind::Flaky)
                {
                    blessing.added.push(line("fail", &run.suite, &key, item.own_reason()));
                }
            }
        }
        blessing
    }

    /// The text that the file must have, if it must change. Its entries were read from `old`.
    pub fn apply_to(&self, old: &str) -> Option<String> {
        if self.added.is_empty() && self.cured.is_empty() {
            return None;
        }
        let old = if old.is_empty() { HEADING } else { old };
        let kept = old.lines().zip(1..).filter(|(_, number)| !self.cured.contains(number));
        let lines = kept.map(|(line, _)| line).chain(self.added.iter().map(String::as_str));
        Some(lines.flat_map(|line| [line, "\n"]).collect())
    }
}

fn passed_at_once(item: &Item) -> bool {
    item.status() == Status::Pass && !item.subtest.map_or(item.test.flaky, |subtest| subtest.flaky)
}

fn line(kind: &str, suite: &str, key: &Key, reason: &str) -> String {
    let reason = reason.lines().next().filter(|line| !line.trim().is_empty()).unwrap_or("it failed");
    format!("{kind:5}  {suite}  {}  # {:.LONGEST_REASON$}", entry_for(key), one_line(reason))
}
