//! The files that a command or a test binary leaves, which are kept up to date while its runs last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result};

use crate::atomic_write::write_atomically;
use crate::event::Event;
use crate::files::{self, FOR_PEOPLE, FOR_PROGRAMS, Merge, OldResults, RESULTS};
use crate::model::validation::Validation;
use crate::model::{Run, UNFINISHED};
use crate::overview::Overview;
use crate::overview::programs::ProgramTable;
use crate::recorder::Recorder;
use crate::sink::{Recorders, RunId, Sink};
use crate::{packets, test_progs};

#[derive(Default)]
pub struct Reports {
    pub dir: Option<PathBuf>,
    /// The JSON summary of `test_progs`.
    pub summary: Option<PathBuf>,
    /// The table of BPF programs.
    pub csv: Option<PathBuf>,
    /// `None` for a command, which has the folder to itself.
    pub sharing: Option<Sharing>,
    /// What the runs are the validation of.
    pub validation: Option<Validation>,
    /// The percentage of lines that must have run.
    pub min_coverage: Option<f64>,
    /// Those of the requests that have ended.
    pub earlier: Vec<Run>,
    /// Until the command has come to its end.
    pub old_results: OldResults,
    /// For entries of the selection, the names that they may be slips for.
    pub near_misses: BTreeSet<(String, String)>,
}

/// How a test binary shares the folder with the others that one Cargo command runs.
pub struct Sharing {
    /// What they all have as the `invocation` of their runs.
    pub invocation: Option<String>,
    pub merge: Merge,
}

impl Reports {
    /// Replaces any older reports before anything runs. So a folder that cannot be written is found at once, and a
    /// command that is killed does not leave the last one's green behind.
    pub fn begin(self) -> Result<Self> {
        self.begin_with(Run::of_the_command(UNFINISHED))
    }

    /// The same, where `unfinished` says what is about to run.
    pub fn begin_with(self, unfinished: Run) -> Result<Self> {
        // A stream cannot be written twice.
        let is_stream = |file: &Path| file.metadata().is_ok_and(|meta| !meta.is_file() && !meta.is_dir());
        // The binaries of one Cargo command add to each other's files.
        let mut own =
            if self.sharing.is_some() { Vec::new() } else { [&FOR_PROGRAMS[..], &FOR_PEOPLE].concat() };
        own.retain(|name| *name != RESULTS || self.old_results == OldResults::Replace);
        let replaces_all = self.sharing.is_none() && self.old_results == OldResults::Replace;
        self.dir.iter().filter(|_| replaces_all).for_each(|dir| packets::remove_all(dir));
        self.remove_files(&own);
        let written = self.write_files(&[unfinished], self.old_results, |file| !is_stream(file));
        if written.is_err() && self.sharing.is_some() {
            self.remove_files(&FOR_PROGRAMS);
        }
        written.map(|()| self)
    }

    fn remove_files(&self, names: &[&str]) {
        self.dir.iter().for_each(|dir| files::remove_reports(dir, names));
        for file in self.summary.iter().chain(&self.csv).filter(|file| !file.is_symlink() && file.is_file()) {
            let _ = std::fs::remove_file(file);
        }
    }

    /// Begins in `dir` for a command that reads `inputs`, of which its `results.json` may be one.
    pub fn begin_beside(inputs: &[PathBuf], dir: Option<PathBuf>) -> Result<Self> {
        let own = dir.as_ref().and_then(|dir| dir.join(RESULTS).canonicalize().ok());
        let mut files = inputs.iter().flat_map(|input| [input.clone(), input.join(RESULTS)]);
        let is_an_input = own.is_some() && files.any(|file| file.canonicalize().ok() == own);
        let old_results = if is_an_input { OldResults::Keep } else { OldResults::Replace };
        Self { dir, old_results, ..Self::default() }.begin()
    }

    pub fn write(&self, runs: &[Run]) -> Result<()> {
        let is_whole = runs.iter().all(|run| !run.is_incomplete());
        self.write_files(runs, if is_whole { OldResults::Replace } else { self.old_results }, |_| true)
    }

    fn write_files(&self, runs: &[Run], results: OldResults, is_due: impl Fn(&Path) -> bool) -> Result<()> {
        if let Some(dir) = &self.dir {
            let written = match &self.sharing {
                None => {
                    files::write_all_reports(dir, &Overview::new(runs, self.validation.as_ref()), results)
                }
                Some(sharing) => runs.iter().try_for_each(|run| {
                    files::write_reports(dir, &sharing.label(run.clone()), sharing.merge)
                }),
            };
            written.cannot_write(format_args!("reports to {}", dir.display()))?;
        }
        if let Some((file, run)) = self.summary.as_ref().filter(|file| is_due(file)).zip(runs.first()) {
            write_atomically(file, &test_progs::json(run)).cannot_write(file.display())?;
        }
        if let Some(file) = self.csv.as_ref().filter(|file| is_due(file)) {
            write_atomically(file, &ProgramTable::new(runs).to_csv()).cannot_write(file.display())?;
        }
        Ok(())
    }

    /// Puts into the reports the `error` that has ended the command. The caller shows it, and any failure to write
    /// it would only hide it.
    pub fn record_failure(&self, error: &Error) {
        let runs = [&self.earlier[..], &[Run::of_the_command(error)]].concat();
        let _ = self.write(&runs);
        let _ = crate::overview::github::add_to_step_summary(&Overview::new(&runs, None));
    }
}

impl Sharing {
    fn label(&self, run: Run) -> Run {
        Run { invocation: self.invocation.clone(), ..run }
    }
}

impl Sink for Reports {
    fn hear(&mut self, _id: RunId, _run: &Recorder, event: &Event) {
        if let Event::NearMiss { entry, name } = event {
            self.near_misses.insert((entry.clone(), name.clone()));
        }
    }

    /// Keeps the tests that have ended, in case the process is killed. If that fails, so will the reports at the end,
    /// which say why.
    fn catch_up(&mut self, runs: &Recorders) {
        let Some(dir) = self.dir.as_ref().filter(|_| self.old_results == OldResults::Replace) else { return };
        let mut runs = runs.values().map(Recorder::to_run);
        let _ = match &self.sharing {
            // Each of nextest's processes has only one test.
            Some(Sharing { merge: Merge::Part, .. }) => Ok(()),
            Some(sharing) => runs.try_for_each(|run| files::write_results_so_far(dir, &sharing.label(run))),
            None => {
                // With the last of these, the file is never that of a command that has passed.
                let all = self.earlier.iter().cloned().chain(runs).chain([Run::of_the_command(UNFINISHED)]);
                files::write_results(&dir.join(RESULTS), &Vec::from_iter(all))
            }
        };
    }

    fn end_request(&mut self, runs: &Recorders) {
        if self.dir.is_some() && self.sharing.is_none() {
            self.earlier.extend(runs.values().map(Recorder::to_run));
        }
    }
}
