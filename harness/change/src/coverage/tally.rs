//! Keeps the counts that guests give, and adds them up for each line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use kernbed_kernels::cache::{Cache, Staging};
use kernbed_kernels::fingerprint;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::lines::Reach;
use kernbed_results::{CountedDuring, Counts, Event, Recorder, RunId, Sink};

use super::gcov::LineCounts;
use super::survey::Survey;

pub struct Tally {
    survey: Survey,
    /// It has each `.gcda` that has come, under a name that its content gives it.
    spool: Staging,
    /// For each of those, when it came.
    occasions: BTreeMap<PathBuf, Vec<During>>,
    /// What those say that have been read.
    counts: BTreeMap<PathBuf, LineCounts>,
    has_counts: bool,
    /// The tests after which a guest gave no counts.
    pub(super) lost: BTreeSet<String>,
    failure: Option<Error>,
    pub phase: Phase,
}

/// What the runs are that a tally hears of.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Tests,
    /// Their test only stands for a boot.
    Boot,
    Injection,
}

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum During {
    Boot,
    Test(String),
    /// The test ran with calls that were made to fail.
    Injection(String),
    /// The tests of a guest had ended, and the kernel finished their work.
    Settling,
}

/// How often a line has run, and during what.
#[derive(Clone, Default)]
pub(super) struct Hits {
    pub count: u64,
    pub during: BTreeSet<During>,
    /// On one of those occasions, all of the line's code has run.
    pub is_whole: bool,
}

/// For each source file, those of its lines that have run.
pub(super) type AllHits = BTreeMap<String, BTreeMap<u32, Hits>>;

impl Hits {
    pub fn tests(&self) -> impl Iterator<Item = &String> {
        self.during
            .iter()
            .filter_map(|during| if let During::Test(name) = during { Some(name) } else { None })
    }

    pub fn reach(&self) -> Reach {
        let [at_boot, at_the_end] = [During::Boot, During::Settling].map(|it| self.during.contains(&it));
        if self.tests().next().is_some() {
            Reach::Ran
        } else if self.during.iter().any(|during| matches!(during, During::Injection(_))) {
            Reach::Injected
        } else if at_boot {
            Reach::BootOnly
        } else if at_the_end {
            Reach::Ran
        } else {
            Reach::NeverRan
        }
    }

    /// What reports show as the tests that have run it.
    pub fn names(&self) -> Vec<String> {
        let name = |during: &During| match during {
            During::Boot => Some(CountedDuring::Boot.name().into()),
            During::Test(name) => Some(name.clone()),
            During::Injection(name) => Some(name.clone()).filter(|_| self.reach() == Reach::Injected),
            During::Settling => Some(CountedDuring::Settling.name().into()),
        };
        self.during.iter().filter_map(name).collect()
    }
}

impl Sink for Tally {
    fn hear(&mut self, _id: RunId, _run: &Recorder, event: &Event) {
        if let Event::Counted(counts) = event {
            self.record(counts.clone());
        }
    }
}

impl Tally {
    pub fn new(survey: Survey, cache: &Cache) -> Result<Self> {
        let spool = cache.stage()?;
        Ok(Self {
            survey,
            spool,
            occasions: BTreeMap::new(),
            counts: BTreeMap::new(),
            has_counts: false,
            lost: BTreeSet::new(),
            failure: None,
            phase: Phase::Tests,
        })
    }

    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    /// Only writes them down, as other guests are waiting meanwhile.
    fn record(&mut self, Counts { during, files }: Counts) {
        let during = match (during, self.phase) {
            (CountedDuring::Test(name), _) if files.is_none() => {
                self.lost.insert(name);
                return;
            }
            (CountedDuring::Boot, _) | (_, Phase::Boot) => During::Boot,
            (during, Phase::Injection) => During::Injection(during.name().into()),
            (CountedDuring::Test(name), Phase::Tests) => During::Test(name),
            (CountedDuring::Settling, Phase::Tests) => During::Settling,
        };
        self.has_counts |= files.is_some();
        for (place, data) in files.into_iter().flatten() {
            let notes = self.spool.path().join(format!("{place}-{}.gcno", fingerprint::key([&data])));
            if !self.occasions.contains_key(&notes) {
                let written = fs::write(notes.with_extension("gcda"), data)
                    .and_then(|()| symlink(self.survey.notes(place), &notes));
                self.failure = self.failure.take().or(written.cannot("write to the cache").err());
            }
            self.occasions.entry(notes).or_default().push(during.clone());
        }
    }

    /// `None` if there were counters to read, and no guest has given any.
    pub(super) fn add_up(&mut self, tree: &Path) -> Result<Option<AllHits>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let (facts, mut all) = (&self.survey.facts, AllHits::new());
        let Some(gcov) = facts.gcov.as_ref().filter(|_| self.has_counts) else {
            return Ok(self.survey.counter_files().is_empty().then_some(all));
        };
        let new = Vec::from_iter(self.occasions.keys().filter(|it| !self.counts.contains_key(*it)).cloned());
        let counts = gcov.read_all(&new, tree, &Vec::from_iter(facts.files.keys().map(String::as_str)))?;
        self.counts.extend(new.into_iter().zip(counts));
        for (counts, occasions) in self.counts.values().zip(self.occasions.values()) {
            for (path, lines) in counts {
                let of_file = all.entry(path.clone()).or_default();
                for (number, count) in lines.iter().filter(|(_, count)| count.times > 0) {
                    let hits = of_file.entry(*number).or_default();
                    hits.count =
                        hits.count.saturating_add(count.times.saturating_mul(occasions.len() as u64));
                    hits.during.extend(occasions.iter().cloned());
                    hits.is_whole |= !count.is_partial;
                }
            }
        }
        Ok(Some(all))
    }
}
