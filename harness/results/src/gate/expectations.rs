//! What is known to go wrong on a kernel, one a line, as `KIND  SUITE  ENTRY  # REASON`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};
use kernbed_pattern::split;

use super::{Key, columns, entry_for};
use crate::index::{Index, with_outer_names};
use crate::{Fault, List, Mode, Pattern, Selection, text};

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
    pub file: PathBuf,
    /// From 1.
    pub line: usize,
}

impl Entry {
    pub fn is_for_test(&self, test: &str) -> bool {
        self.test.matches(test, 0)
    }

    /// An entry for a test also holds for its subtests, and one for a subtest for those inside it.
    pub fn covers(&self, (test, subtest): &Key) -> bool {
        let in_subtest =
            |pattern: &Pattern, name| with_outer_names(name).any(|name| pattern.matches(name, 0));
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
    by_suite: HashMap<String, Index>,
}

impl Expectations {
    /// Adds a file's entries. One that does not exist has none.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        self.add(path, &read_or_empty(path)?)
    }

    pub(super) fn add(&mut self, file: &Path, text: &str) -> Result<()> {
        for (line, number) in text.lines().zip(1..) {
            let ([word, suite, entry], reason) = columns(line);
            let problem = |what: &str| {
                Error::usage(format_args!("{}:{number}: {what}", file.display()))
                    .detail(format_args!("{:.200}", line.trim()))
            };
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
            let index = self.by_suite.entry(suite.into()).or_default();
            index.add(self.entries.len(), test.plain_name(), subtest.as_ref().and_then(Pattern::plain_name));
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

    /// The entries that hold for `key`, in their order. For a fault, the key is its title.
    pub(super) fn covering(&self, suite: &str, key: &Key) -> Vec<&Entry> {
        let places = self.by_suite.get(suite).map(|index| index.around(&key.0, key.1.as_deref()));
        let candidates = places.into_iter().flatten().map(|place| &self.entries[place]);
        candidates.filter(|entry| entry.covers(key)).collect()
    }

    /// The entries for `test`, and for any subtest of it.
    pub(super) fn within(&self, suite: &str, test: &str) -> Vec<&Entry> {
        let places = self.by_suite.get(suite).into_iter().flat_map(|index| index.within(test));
        places.map(|place| &self.entries[place]).filter(|entry| entry.is_for_test(test)).collect()
    }

    /// Has `selection` leave out the tests of `suite` that are not to be run.
    pub fn deny(&self, suite: &str, selection: &mut Selection) {
        for entry in self.of(suite).filter(|entry| entry.kind == Kind::Deny) {
            selection.add_entry(List::Deny, Mode::Glob, &entry.text, "");
        }
    }

    /// Whether an entry of this `kind` holds for a test, or for a subtest of it.
    pub fn has(&self, kind: Kind, suite: &str, test: &str, subtest: Option<&str>) -> bool {
        let key = (text::one_line(test), subtest.map(text::one_line));
        self.covering(suite, &key).iter().any(|entry| entry.kind == kind)
    }

    /// Whether an entry excuses it, under its title of today or an earlier one.
    pub fn excuses(&self, suite: &str, fault: &Fault) -> bool {
        fault.titles().any(|title| self.has(Kind::Fault, suite, title, None))
    }

    /// Whether a `fail` entry is for just that, and not only for something around it.
    pub fn names_as_failing(&self, suite: &str, test: &str, subtest: Option<&str>) -> bool {
        let key = (text::one_line(test), subtest.map(text::one_line));
        self.covering(suite, &key).iter().any(|entry| entry.kind == Kind::Fail && entry.names(&key))
    }

    /// Whether `test`, or any subtest of it, has an entry of this `kind`.
    pub fn has_within(&self, kind: Kind, suite: &str, test: &str) -> bool {
        self.within(suite, &text::one_line(test)).iter().any(|entry| entry.kind == kind)
    }

    /// The entries that are for none of `suites`.
    pub fn for_other_suites(&self, suites: &[String]) -> Vec<String> {
        self.entries
            .iter()
            .filter(|entry| !suites.contains(&entry.suite))
            .map(|entry| format!("{}, for the suite {},", entry.shown(), entry.suite))
            .collect()
    }
}

/// What `parse` makes of the file at `path`, if there is one. Its error starts with the number of a line.
pub(super) fn read_with<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let text = path.symlink_metadata().is_ok().then(|| read_or_empty(path)).transpose()?;
    let parsed = text.map(|text| parse(&text)).transpose();
    parsed.map_err(|problem| Error::usage(format_args!("{}:{problem}", path.display())))
}

pub(super) fn read_or_empty(path: &Path) -> Result<String> {
    if path.symlink_metadata().is_err() {
        return Ok(String::new());
    }
    text::read_up_to(path, text::MAX_BLESSED_MIB)
        .map_err(|cause| Error::usage(format_args!("cannot read {}: {cause}", path.display())))
}
