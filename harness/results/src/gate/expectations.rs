//! What is known to go wrong on a kernel, one a line, as `KIND  SUITE  ENTRY  # REASON`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{Key, columns, entry_for, items};
use crate::select::split;
use crate::text::{self, one_line};
use crate::{Judgement, Pattern, Run, Status};

const HEADING: &str = "# KIND  SUITE  TEST[/SUBTEST]  # REASON\n\
                       # The kinds are fail, flaky, skip (may skip), deny (do not run) and fault (with a fault's title).\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Fail,
    Flaky,
    Skip,
    Deny,
    Fault,
}

const KINDS: [(&str, Kind); 5] = [
    ("fail", Kind::Fail),
    ("flaky", Kind::Flaky),
    ("skip", Kind::Skip),
    ("deny", Kind::Deny),
    ("fault", Kind::Fault),
];

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub kind: Kind,
    pub suite: String,
    text: String,
    /// For a fault, its title.
    test: Pattern,
    subtest: Option<Pattern>,
    pub reason: String,
    file: PathBuf,
    /// From 1.
    line: usize,
}

impl Entry {
    pub fn is_for_test(&self, test: &str) -> bool {
        self.test.matches(test, 0)
    }

    /// An entry for a test also holds for its subtests, and one for a subtest for those inside it.
    pub fn covers(&self, (test, subtest): &Key) -> bool {
        let in_subtest = |pattern: &Pattern, name: &String| {
            name.match_indices('/')
                .map(|(at, _)| &name[..at])
                .chain([&name[..]])
                .any(|name| pattern.matches(name, 0))
        };
        self.is_for_test(test)
            && self
                .subtest
                .as_ref()
                .is_none_or(|pattern| subtest.as_ref().is_some_and(|name| in_subtest(pattern, name)))
    }

    /// Whether it is for this very test or subtest, and not only for one around it.
    pub fn names(&self, (test, subtest): &Key) -> bool {
        self.is_for_test(test)
            && match (&self.subtest, subtest) {
                (Some(pattern), Some(name)) => pattern.matches(name, 0),
                (pattern, name) => pattern.is_none() && name.is_none(),
            }
    }

    /// Whether it names just this, with no wildcard.
    pub fn is_exactly(&self, key: &Key) -> bool {
        self.text == entry_for(key)
    }

    pub fn shown(&self) -> String {
        format!("`{}` ({}:{})", self.text, self.file.file_name().unwrap_or_default().display(), self.line)
    }
}

/// The entries of any number of files.
#[derive(Clone, Debug, Default)]
pub struct Expectations {
    entries: Vec<Entry>,
}

impl Expectations {
    /// Adds a file's entries. One that does not exist has none.
    pub fn add_file(&mut self, path: &Path) -> Result<(), String> {
        self.add(path, &read_or_empty(path)?)
    }

    pub(super) fn add(&mut self, file: &Path, text: &str) -> Result<(), String> {
        for (line, number) in text.lines().zip(1..) {
            let ([word, suite, entry], reason) = columns(line);
            let problem = |what: &str| format!("{}:{number}: {what}\n{:.200}", file.display(), line.trim());
            let kind = match KINDS.iter().find(|(known, _)| *known == word) {
                _ if word.is_empty() => continue,
                None => return Err(problem("a line starts with fail, flaky, skip, deny or fault")),
                Some(_) if entry.is_empty() => {
                    return Err(problem("a suite and a test must follow the first word"));
                }
                Some(_) if reason.is_empty() => {
                    return Err(problem("the reason is missing; give it after a #"));
                }
                Some((_, kind)) => *kind,
            };
            let test = if kind == Kind::Fault { entry } else { split(entry, '/')[0] };
            if kind == Kind::Fault && test.trim_matches(['*', ' ']).is_empty() {
                return Err(problem("that would excuse every kernel fault; give the fault's title"));
            }
            let (subtest, test) = (
                entry.get(test.len() + 1..).filter(|rest| !rest.is_empty()).map(Pattern::glob),
                Pattern::glob(test),
            );
            self.entries.push(Entry {
                kind,
                suite: suite.into(),
                text: entry.into(),
                test,
                subtest,
                reason: reason.into(),
                file: file.into(),
                line: number,
            });
        }
        Ok(())
    }

    pub(super) fn of<'a>(&'a self, suite: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.suite == suite)
    }

    /// A suite's entries of one kind, each as a value for `-d`.
    pub fn as_lists(&self, suite: &str, kind: Kind) -> Vec<String> {
        let escape = |entry: &Entry| {
            format!(
                "{}{}",
                if entry.text.starts_with('@') { "\\" } else { "" },
                split(&entry.text, ',').join("\\,")
            )
        };
        self.of(suite).filter(|entry| entry.kind == kind).map(escape).collect()
    }

    /// The entries that are for none of `suites`.
    pub fn for_other_suites(&self, suites: &[String]) -> Vec<String> {
        self.entries
            .iter()
            .filter(|entry| !suites.contains(&entry.suite))
            .map(|entry| format!("{}, for the suite {},", entry.shown(), entry.suite))
            .collect()
    }

    /// The text that `path`, one of its files, must have for the judged `runs` to pass, if it must change. What a person
    /// wrote stays, but for known failures, named in full, that now pass. No fault is ever added.
    pub fn blessed(&self, path: &Path, runs: &[Run]) -> Result<Option<String>, String> {
        let (old, mut cured, mut added) = (read_or_empty(path)?, Vec::new(), String::new());
        for run in runs {
            let (items, findings) = (items(run), run.findings.as_deref().unwrap_or_default());
            let passes = |entry: &&Entry| {
                let passed = |item: &super::Item| {
                    item.status() == Status::Pass
                        && !item.subtest.map_or(item.test.flaky, |subtest| subtest.flaky)
                };
                entry.kind == Kind::Fail
                    && entry.file == path
                    && items.iter().any(|item| passed(item) && entry.is_exactly(&item.key))
            };
            cured.extend(self.of(&run.suite).filter(passes).map(|entry| entry.line));
            for finding in findings {
                let key = (finding.test.clone(), finding.subtest.clone());
                let Some(item) = items.iter().find(|item| item.key == key) else { continue };
                let is_covered =
                    |kind| self.of(&run.suite).any(|entry| entry.kind == kind && entry.covers(&key));
                let (kind, reason) = match finding.judgement {
                    Judgement::Flaky if !is_covered(Kind::Flaky) => ("flaky", &finding.note[..]),
                    _ if finding.blocks
                        && item.status().is_failure()
                        && !item.failure_is_not_its_own()
                        && !is_covered(Kind::Fail) =>
                    {
                        ("fail", item.reason())
                    }
                    _ => continue,
                };
                let reason = one_line(
                    reason.lines().next().filter(|line| !line.trim().is_empty()).unwrap_or("it failed"),
                );
                let _ = writeln!(added, "{kind:5}  {}  {}  # {reason:.200}", run.suite, entry_for(&key));
            }
        }
        let kept: String = old
            .lines()
            .zip(1..)
            .filter(|(_, number)| !cured.contains(number))
            .map(|(line, _)| format!("{line}\n"))
            .collect();
        Ok((!added.is_empty() || !cured.is_empty())
            .then(|| format!("{}{kept}{added}", if old.is_empty() { HEADING } else { "" })))
    }
}

fn read_or_empty(path: &Path) -> Result<String, String> {
    if path.symlink_metadata().is_err() {
        return Ok(String::new());
    }
    text::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}
