//! Shows each test as it ends, and keeps `results.json` up with that, in case the command is killed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use kernbed_change::Tally;
use kernbed_messages::notice::say;
use kernbed_results::text::one_line;
use kernbed_results::{Abort, Event, Recorder, Run, Status, Test, write_results};
use kernbed_runner::{Events, WritePace};

use crate::output::is_under_github_actions;
use crate::reporter::unfinished_run;

/// Where the lines go.
#[derive(Clone, Copy)]
pub enum Screen {
    Stdout,
    /// For a command whose standard output is its answer.
    Stderr,
}

pub struct Progress {
    screen: Screen,
    /// `results.json`, if there is to be one.
    file: Option<PathBuf>,
    /// If there is, each run that has begun, as it was last written.
    runs: Mutex<Vec<Run>>,
}

impl Progress {
    pub fn new(report_dir: Option<&Path>, screen: Screen) -> Self {
        Self { screen, file: report_dir.map(|dir| dir.join("results.json")), runs: Mutex::default() }
    }

    /// Reads a run's events to their end. `place` names the suite and the kernel, and `label` makes the
    /// run name them. `tally` gets what the kernel has counted.
    pub fn follow(
        &self,
        events: Events,
        place: &str,
        tally: Option<&RefCell<Tally>>,
        label: &dyn Fn(&mut Run),
    ) -> (Run, Option<Abort>) {
        let mut recorder = Recorder::default();
        let mut lines = Lines { place, pending: String::new(), shown: HashMap::new() };
        let mut pace = WritePace::default();
        let mut row = None;
        let labelled = |recorder: &Recorder| {
            let mut run = recorder.to_run();
            label(&mut run);
            run
        };
        while !recorder.is_finished() {
            if let Some(event) = events.next_within(pace.time_left()) {
                if lines.take(&event, &recorder) {
                    pace.note_change();
                }
                match (event, tally) {
                    (Event::Counted(counts), Some(tally)) => tally.borrow_mut().record(counts),
                    (event, _) => recorder.record(event),
                }
            }
            // The file first, so that it has every test that has been shown.
            if pace.write_if_due(|| self.write(&mut row, || labelled(&recorder))).is_some() {
                self.show(&mut lines);
            }
        }
        let run = labelled(&recorder);
        self.write(&mut row, || run.clone());
        self.show(&mut lines);
        (run, recorder.ending().cloned().and_then(Result::err))
    }

    /// `row` is the run's place among the others, once it has one.
    fn write(&self, row: &mut Option<usize>, run: impl FnOnce() -> Run) {
        let Some(file) = &self.file else { return };
        let run = run();
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        match *row {
            Some(row) => runs[row] = run,
            None => {
                *row = Some(runs.len());
                runs.push(run);
            }
        }
        // With this, the file is never that of a command that has passed.
        runs.push(unfinished_run());
        // If this fails, so will the reports at the end, which say why.
        let _ = write_results(file, &runs);
        runs.pop();
    }

    fn show(&self, lines: &mut Lines) {
        let mut text = std::mem::take(&mut lines.pending);
        if is_under_github_actions() {
            // The older form of its commands works anywhere in a line.
            text = text.replace("##[", "#\\x23[");
        }
        let _ = match self.screen {
            Screen::Stdout => std::io::stdout().write_all(text.as_bytes()),
            Screen::Stderr => std::io::stderr().write_all(text.as_bytes()),
        };
    }
}

/// The lines of one run.
struct Lines<'a> {
    place: &'a str,
    /// Those that wait to be shown.
    pending: String,
    /// What has been said of the tests whose verdicts are not final, by their place in the plan and their name.
    shown: HashMap<(usize, String), Vec<Said>>,
}

/// A test gets a second line if this changes.
#[derive(PartialEq)]
struct Said {
    status: Status,
    is_flaky: bool,
    has_fault: bool,
}

impl Said {
    fn of(test: &Test) -> Self {
        Self { status: test.status, is_flaky: test.flaky, has_fault: !test.faults.is_empty() }
    }
}

impl Lines<'_> {
    /// Returns whether the event changes the results.
    fn take(&mut self, event: &Event, recorder: &Recorder) -> bool {
        match event {
            Event::Reported { index, test } | Event::Ended { index, test } => {
                self.add(test);
                self.shown.entry((*index, test.name.clone())).or_default().push(Said::of(test));
            }
            Event::Decided { index, outcome } => {
                // A late fault, the search for a fault's owner or a retry may have changed a verdict.
                for test in &outcome.tests {
                    let said = self.shown.get(&(*index, test.name.clone()));
                    if !said.is_some_and(|said| said.contains(&Said::of(test))) {
                        self.add(test);
                    }
                }
                self.shown.retain(|(other, _), _| other != index);
            }
            Event::Slow { index, after } => {
                let name = recorder.outcome(*index).tests.last().map_or("", |test| &test.name);
                say(format_args!("{} has been running for {} s", one_line(name), after.as_secs()));
                return false;
            }
            Event::FaultSeen(_) | Event::UnownedFault(_) => {}
            _ => return false,
        }
        true
    }

    fn add(&mut self, test: &Test) {
        if test.status == Status::NotRun {
            return;
        }
        let word = if test.flaky { "flaky" } else { test.status.word() };
        let seconds = test.duration_ms as f64 / 1000.0;
        let mut line = format!("{word:7} {} ({}, {seconds:.2} s)", test.name, self.place);
        if let Some(reason) = test.reason.as_deref().and_then(|reason| reason.lines().next()) {
            line += &format!(": {reason:.200}");
        }
        self.pending += &one_line(&line);
        self.pending.push('\n');
    }
}
