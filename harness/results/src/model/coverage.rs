//! Which lines of BPF programs and of modules have run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::lines::{Reach, SourceLine};

/// So many tests are named for one line.
const MOST_TESTS: usize = 100;
/// Of two that are known of one line, the later holds.
const RANKS: [Reach; 5] =
    [Reach::Merged, Reach::NeverVerified, Reach::NeverRan, Reach::NotCounted, Reach::Ran];

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Coverage {
    /// The lines that have code, in order, by the paths of their files.
    pub files: BTreeMap<String, Vec<SourceLine>>,
    /// The functions that the BTF of any program has, and whether each was loaded.
    pub functions: BTreeMap<String, bool>,
    /// Sentences on the code of which nothing can be told.
    pub gaps: BTreeSet<String>,
    /// The percentage of lines that must run, in all runs together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum: Option<f64>,
}

/// How many lines have had each fate.
#[derive(Clone, Copy)]
pub struct Figure {
    pub ran: usize,
    pub of: usize,
    never_verified: usize,
    unclear: usize,
    /// These are beside the others, as they have no code.
    pub merged: usize,
}

impl Coverage {
    /// Two files may have been compiled under one relative path. One whose text differs gets a number.
    pub fn add_file(&mut self, path: &str, lines: &[SourceLine]) {
        let is_merged = |line: &SourceLine| line.reach == Some(Reach::Merged);
        let differs = |known: &[SourceLine], line: &SourceLine| {
            known.binary_search_by_key(&line.number, |it| it.number).is_ok_and(|place| {
                known[place].text != line.text && ![&known[place], line].into_iter().any(is_merged)
            })
        };
        let is_it = |name: &String| {
            self.files.get(name).is_none_or(|known| !lines.iter().any(|line| differs(known, line)))
        };
        let mut names = [path.to_owned()].into_iter().chain((2..).map(|number| format!("{path} ({number})")));
        let name = names.find(is_it).unwrap_or_default();
        lines.iter().for_each(|line| self.add_line(&name, line));
    }

    fn add_line(&mut self, path: &str, line: &SourceLine) {
        let lines = self.files.entry(path.into()).or_default();
        let known = match lines.binary_search_by_key(&line.number, |known| known.number) {
            Ok(place) => &mut lines[place],
            Err(place) => return lines.insert(place, line.clone()),
        };
        let rank = |reach| RANKS.iter().position(|ranked| Some(*ranked) == reach);
        if rank(line.reach) > rank(known.reach) {
            (known.reach, known.text) = (line.reach, line.text.clone());
        }
        for test in &line.tests {
            if known.tests.len() < MOST_TESTS && !known.tests.contains(test) {
                known.tests.push(test.clone());
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (path, lines) in &other.files {
            self.add_file(path, lines);
        }
        for (name, was_loaded) in &other.functions {
            *self.functions.entry(name.clone()).or_default() |= was_loaded;
        }
        self.gaps.extend(other.gaps.iter().cloned());
        self.minimum = self.minimum.into_iter().chain(other.minimum).reduce(f64::max);
    }

    /// `None` if there are none.
    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut all = all.into_iter();
        let mut sum = all.next()?.clone();
        all.for_each(|other| sum.add(other));
        Some(sum)
    }

    pub fn figure(&self) -> Figure {
        Figure::of(self.files.values().flatten())
    }

    /// What the figure leaves out.
    pub fn remarks(&self) -> Vec<String> {
        let unloaded = Vec::from_iter(
            self.functions.iter().filter(|(_, was_loaded)| !**was_loaded).map(|(name, _)| &name[..]),
        );
        let unloaded = (!unloaded.is_empty()).then(|| {
            format!(
                "These functions were never loaded, so their lines are not counted: {}.",
                unloaded.join(", ")
            )
        });
        unloaded.into_iter().chain(self.gaps.iter().cloned()).collect()
    }

    /// Says so if fewer lines have run than must.
    pub fn shortfall(&self) -> Option<String> {
        let (minimum, figure) = (self.minimum.filter(|minimum| *minimum > 0.0)?, self.figure());
        let is_below = figure.of == 0 || (figure.ran as f64) * 100.0 < minimum * figure.of as f64;
        is_below.then(|| format!("{figure}, which is less than {minimum}%"))
    }
}

impl Figure {
    pub fn of<'a>(lines: impl Iterator<Item = &'a SourceLine> + Clone) -> Self {
        let count = |reach| lines.clone().filter(|line| line.reach == Some(reach)).count();
        let [merged, never_verified, never_ran, unclear, ran] = RANKS.map(count);
        Self { ran, of: never_verified + never_ran + unclear + ran, never_verified, unclear, merged }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.of == 0 {
            return out.write_str("no line of a BPF program or of a module was loaded");
        }
        // It is never rounded up to a figure that has not been reached.
        write!(
            out,
            "{} of {} lines ran ({:.1}%)",
            self.ran,
            self.of,
            (1000 * self.ran / self.of) as f64 / 10.0
        )?;
        for (count, words) in [
            (self.never_verified, "never verified"),
            (self.unclear, "not counted"),
            (self.merged, "more merged away"),
        ] {
            if count > 0 {
                write!(out, ", {count} {words}")?;
            }
        }
        Ok(())
    }
}
