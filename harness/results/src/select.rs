//! Which tests and subtests to run, as `test_progs` lets one say it.

use std::path::Path;

use kernbed_messages::{Error, Result};
use kernbed_pattern::{Mode, Pattern, SubtestFilter, split, trim};

use crate::index::{Index, with_outer_names};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Allow,
    Deny,
}

#[derive(Clone, Debug)]
struct Entry {
    /// As the user wrote it, and where.
    source: String,
    is_in_a_file: bool,
    list: List,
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
    /// Adds `value`, which is a comma list or `@FILE`. A file's path starts at `base`.
    pub fn add(&mut self, list: List, mode: Mode, value: &str, base: &Path) -> Result<()> {
        if let Some(file) = value.strip_prefix('@') {
            return self.add_file(list, mode, &base.join(file));
        }
        self.restricted |= list == List::Allow;
        split(value, ',').into_iter().for_each(|entry| self.add_entry(list, mode, entry, ""));
        Ok(())
    }

    pub fn add_file(&mut self, list: List, mode: Mode, file: &Path) -> Result<()> {
        let name = file.display().to_string();
        let text = text::read(file)
            .map_err(|cause| Error::usage(format_args!("cannot read the list {name}: {cause}")))?;
        self.add_lines(list, mode, &name, &text);
        Ok(())
    }

    /// Adds the entries of `other` that are of this `list`.
    pub fn extend(&mut self, other: &Self, list: List) {
        self.restricted |= other.restricted && list == List::Allow;
        other.entries.iter().filter(|entry| entry.list == list).for_each(|entry| self.push(entry.clone()));
    }

    /// What it selects of these `tests`, and of no others.
    pub fn narrowed_to(&self, tests: &[&str]) -> Self {
        let mut narrow = Self { restricted: true, ..Self::default() };
        narrow.extend(self, List::Deny);
        for name in tests {
            let allowing =
                self.entries.iter().filter(|entry| entry.list == List::Allow && entry.test.matches(name, 0));
            let mut subtests = Vec::from_iter(allowing.map(|entry| entry.subtest.clone()));
            subtests.extend(subtests.is_empty().then_some(None));
            for subtest in subtests {
                let test = Pattern::name(&kernbed_pattern::escape_entry(name), Mode::Glob);
                narrow.push(Entry {
                    source: format!("`{name}`"),
                    is_in_a_file: false,
                    list: List::Allow,
                    test,
                    subtest,
                });
            }
        }
        narrow
    }

    /// Each entry as the user wrote it, and where.
    pub fn sources(&self) -> Vec<String> {
        self.entries.iter().map(|entry| entry.source.clone()).collect()
    }

    /// The same of those that allow something, and are in no file. A file may be for other kernels too.
    pub(crate) fn allowed_by_word(&self) -> impl Iterator<Item = String> {
        let entries = self.entries.iter().filter(|entry| entry.list == List::Allow && !entry.is_in_a_file);
        entries.map(|entry| entry.source.clone())
    }

    /// Whether an entry denies all of this test.
    pub fn denies(&self, test: &str) -> bool {
        let mut entries = self.index.within(test).map(|place| &self.entries[place]);
        entries
            .any(|entry| entry.list == List::Deny && entry.subtest.is_none() && entry.test.matches(test, 0))
    }

    /// The same for lists that have the same entries.
    pub fn fingerprint(&self) -> String {
        format!("{} {:?}", self.restricted, self.entries)
    }

    pub(crate) fn add_lines(&mut self, list: List, mode: Mode, file: &str, text: &str) {
        self.restricted |= list == List::Allow;
        for (line, number) in text.lines().zip(1..) {
            self.add_entry(list, mode, split(line, '#')[0], &format!(" ({file}:{number})"));
        }
    }

    pub(crate) fn add_entry(&mut self, list: List, mode: Mode, text: &str, place: &str) {
        let text = trim(text);
        if !text.is_empty() {
            let test = split(text, '/')[0];
            let subtest = text
                .get(test.len() + 1..)
                .filter(|rest| !rest.is_empty())
                .map(|rest| Pattern::name(rest, mode));
            self.push(Entry {
                source: format!("`{text}`{place}"),
                is_in_a_file: !place.is_empty(),
                list,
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
        self.push(Entry {
            source: format!("`-n {value}`"),
            is_in_a_file: false,
            list: List::Allow,
            test,
            subtest,
        });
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
        let subtests = |list| {
            let entries = places.iter().map(|place| &self.entries[*place]);
            let entries = entries.filter(|entry| entry.list == list && entry.test.matches(name, number));
            entries.map(|entry| entry.subtest.clone()).collect::<Option<Vec<_>>>()
        };
        let only = subtests(List::Allow).filter(|_| self.restricted);
        if only.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        Some(SubtestFilter { only, except: subtests(List::Deny)? })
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
        let (allowing, denying): (Vec<_>, Vec<_>) =
            candidates.filter(covers).partition(|entry| entry.list == List::Allow);
        // A test runs for the sake of any subtest that is allowed.
        let is_allowed_in_part = || {
            let mut entries = self.index.within(test).map(|place| &self.entries[place]);
            subtest.is_none() && entries.any(|entry| entry.list == List::Allow && entry.test.matches(test, 0))
        };
        denying.is_empty() && (!self.restricted || !allowing.is_empty() || is_allowed_in_part())
    }

    /// Each entry that is allowed by a word and matches none of these `names`, with one that it may be a slip for.
    pub fn near_misses<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<(String, String)> {
        let typed = Vec::from_iter(self.allowed_by_word());
        let stale =
            if typed.is_empty() { Vec::new() } else { self.stale(names.clone().map(|name| (name, 0, None))) };
        let missed = typed.into_iter().filter(|entry| stale.contains(&&entry[..])).take(10);
        let with_name = |entry: String| {
            let name = text::nearest(entry.trim_matches('`'), names.clone())?;
            Some((entry, kernbed_pattern::escape_entry(name)))
        };
        missed.filter_map(with_name).collect()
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
