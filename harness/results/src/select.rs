//! Which tests and subtests to run, as `test_progs` lets one say it.

use std::path::Path;

use kernbed_pattern::{Mode, Pattern, SubtestFilter, split, trim};

use crate::index::{Index, with_outer_names};
use crate::text;

#[derive(Clone, Debug)]
struct Entry {
    /// As the user wrote it, and where.
    source: String,
    allows: bool,
    test: Pattern,
    subtest: Option<Pattern>,
}

/// Allow and deny lists. Deny wins.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    entries: Vec<Entry>,
    index: Index,
    /// An allow list was given, even an empty one.
    restricted: bool,
}

impl Selection {
    /// As an empty allow list gives it.
    pub fn nothing() -> Self {
        Self { restricted: true, ..Self::default() }
    }

    /// Adds `value`, which is a comma list or `@FILE`, to the allow or the deny list.
    pub fn add(&mut self, allows: bool, mode: Mode, value: &str) -> Result<(), String> {
        match value.strip_prefix('@') {
            Some(file) => {
                let text = text::read(Path::new(file))
                    .map_err(|cause| format!("cannot read the list {file}: {cause}"))?;
                self.add_lines(allows, mode, file, &text);
            }
            None => {
                self.restricted |= allows;
                split(value, ',').into_iter().for_each(|entry| self.add_entry(allows, mode, entry, ""));
            }
        }
        Ok(())
    }

    pub(crate) fn add_lines(&mut self, allows: bool, mode: Mode, file: &str, text: &str) {
        self.restricted |= allows;
        for (line, number) in text.lines().zip(1..) {
            self.add_entry(allows, mode, split(line, '#')[0], &format!(" ({file}:{number})"));
        }
    }

    fn add_entry(&mut self, allows: bool, mode: Mode, text: &str, place: &str) {
        let text = trim(text);
        if !text.is_empty() {
            let test = split(text, '/')[0];
            let subtest = text
                .get(test.len() + 1..)
                .filter(|rest| !rest.is_empty())
                .map(|rest| Pattern::name(rest, mode));
            self.push(Entry {
                source: format!("`{text}`{place}"),
                allows,
                test: Pattern::name(test, mode),
                subtest,
            });
        }
    }

    fn push(&mut self, entry: Entry) {
        let subtest = entry.subtest.as_ref().and_then(Pattern::plain_name);
        self.index.add(self.entries.len(), entry.test.plain_name(), subtest);
        self.entries.push(entry);
    }

    /// Allows tests by number, as in `1,3-5/2-4`.
    pub fn add_numbers(&mut self, value: &str) -> Result<(), String> {
        let (tests, subtests) =
            value.split_once('/').map_or((value, None), |(tests, rest)| (tests, Some(rest)));
        let (test, subtest) = (Pattern::numbers(tests)?, subtests.map(Pattern::numbers).transpose()?);
        self.restricted = true;
        self.push(Entry { source: format!("`-n {value}`"), allows: true, test, subtest });
        Ok(())
    }

    /// Whether an allow list was given.
    pub fn is_restricted(&self) -> bool {
        self.restricted
    }

    /// Whether any list was given.
    pub fn is_given(&self) -> bool {
        self.restricted || !self.entries.is_empty()
    }

    /// The subtests to run of this test, or `None` if it is not selected at all.
    pub fn select(&self, name: &str, number: u32) -> Option<SubtestFilter> {
        let mut places: Vec<_> = self.index.within(name).collect();
        places.sort_unstable();
        // `None` if one of the entries is for the whole test.
        let subtests = |allows| {
            let entries = places.iter().map(|place| &self.entries[*place]);
            let entries = entries.filter(|entry| entry.allows == allows && entry.test.matches(name, number));
            entries.map(|entry| entry.subtest.clone()).collect::<Option<Vec<_>>>()
        };
        let only = subtests(true).filter(|_| self.restricted);
        if only.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        Some(SubtestFilter { only, except: subtests(false)? })
    }

    /// Whether a test, or one of its subtests, is selected by its name.
    pub fn includes(&self, test: &str, subtest: Option<&str>) -> bool {
        // A subtest inside another goes with it.
        let covers = |entry: &&Entry| {
            let is_around = |pattern: &Pattern| {
                subtest.into_iter().flat_map(with_outer_names).any(|name| pattern.matches(name, 0))
            };
            entry.test.matches(test, 0) && entry.subtest.as_ref().is_none_or(is_around)
        };
        let candidates = self.index.around(test, subtest).into_iter().map(|place| &self.entries[place]);
        let (allowing, denying): (Vec<_>, Vec<_>) = candidates.filter(covers).partition(|entry| entry.allows);
        // A test runs for the sake of any subtest that is allowed.
        let is_allowed_in_part = || {
            let mut entries = self.index.within(test).map(|place| &self.entries[place]);
            subtest.is_none() && entries.any(|entry| entry.allows && entry.test.matches(test, 0))
        };
        denying.is_empty() && (!self.restricted || !allowing.is_empty() || is_allowed_in_part())
    }

    /// The entries that match none of `tests`: each a name, a number and, if they are known, the
    /// names and numbers of all its subtests.
    pub fn stale<'a>(
        &self,
        tests: impl Iterator<Item = (&'a str, u32, Option<&'a [(String, u32)]>)>,
    ) -> Vec<&str> {
        let mut is_used = vec![false; self.entries.len()];
        for (name, number, subtests) in tests {
            for place in self.index.within(name) {
                let entry = &self.entries[place];
                is_used[place] |=
                    entry.test.matches(name, number) && (entry.subtest.is_none() || subtests.is_none());
            }
            for (subtest, subtest_number) in subtests.into_iter().flatten() {
                for place in self.index.around(name, Some(subtest)) {
                    let entry = &self.entries[place];
                    is_used[place] |= entry.test.matches(name, number)
                        && entry.subtest.as_ref().is_some_and(|it| it.matches(subtest, *subtest_number));
                }
            }
        }
        let unused = self.entries.iter().zip(is_used).filter(|(_, is_used)| !is_used);
        unused.map(|(entry, _)| &entry.source[..]).collect()
    }
}
