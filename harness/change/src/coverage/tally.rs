//! Keeps the counts that guests give, and adds them up for each line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use kernbed_kernels::cache::{Cache, Staging};
use kernbed_kernels::fingerprint;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::{CountedDuring, Counts, Event, Recorder, RunId, Sink};

use super::survey::Survey;

/// What stands for a test, for the lines that ran outside any.
const BOOT: &str = "(boot)";
const SETTLING: &str = "(after the tests)";

pub struct Tally {
    survey: Survey,
    /// It has each `.gcda` that has come, under a name that its content gives it.
    spool: Staging,
    /// For each of those, the tests during which it came.
    tests: BTreeMap<PathBuf, Vec<String>>,
    has_counts: bool,
    /// The tests after which a guest gave no counts.
    pub(super) lost: BTreeSet<String>,
    failure: Option<Error>,
}

/// How often a line has run, and during what.
#[derive(Clone, Default)]
pub(super) struct Hits {
    pub count: u64,
    pub tests: BTreeSet<String>,
}

/// For each source file, those of its lines that have run.
pub(super) type AllHits = BTreeMap<String, BTreeMap<u32, Hits>>;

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
            tests: BTreeMap::new(),
            has_counts: false,
            lost: BTreeSet::new(),
            failure: None,
        })
    }

    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    /// Only writes them down, as other guests are waiting meanwhile.
    fn record(&mut self, Counts { during, files }: Counts) {
        let name = match during {
            CountedDuring::Test(name) if files.is_none() => {
                self.lost.insert(name);
                return;
            }
            CountedDuring::Test(name) => name,
            CountedDuring::Boot => BOOT.into(),
            CountedDuring::Settling => SETTLING.into(),
        };
        self.has_counts |= files.is_some();
        for (place, data) in files.into_iter().flatten() {
            let notes = self.spool.path().join(format!("{place}-{}.gcno", fingerprint::key([&data])));
            if !self.tests.contains_key(&notes) {
                let written = fs::write(notes.with_extension("gcda"), data)
                    .and_then(|()| symlink(self.survey.notes(place), &notes));
                self.failure = self.failure.take().or(written.cannot("write to the cache").err());
            }
            self.tests.entry(notes).or_default().push(name.clone());
        }
    }

    /// `None` if there were counters to read, and no guest has given any.
    pub(super) fn add_up(&self, tree: &Path) -> Result<Option<AllHits>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let (facts, mut all) = (&self.survey.facts, AllHits::new());
        let Some(gcov) = facts.gcov.as_ref().filter(|_| self.has_counts) else {
            return Ok(self.survey.counter_files().is_empty().then_some(all));
        };
        let (files, wanted) = (
            Vec::from_iter(self.tests.keys().cloned()),
            Vec::from_iter(facts.files.keys().map(String::as_str)),
        );
        for (counts, tests) in gcov.read_all(&files, tree, &wanted)?.into_iter().zip(self.tests.values()) {
            for (path, lines) in counts {
                let of_file = all.entry(path).or_default();
                for (number, count) in lines.into_iter().filter(|(_, count)| *count > 0) {
                    let hits = of_file.entry(number).or_default();
                    hits.count = hits.count.saturating_add(count.saturating_mul(tests.len() as u64));
                    hits.tests.extend(tests.iter().cloned());
                }
            }
        }
        Ok(Some(all))
    }
}
