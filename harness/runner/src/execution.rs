//! A request that is being carried out on other threads. This end records its events, and hands them to sinks.

use std::collections::{BTreeMap, HashSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_results::gate::drop_runs_meant_for_others;
use kernbed_results::{
    Abort, Event, Recorded, Recorder, Recorders, Reports, Run, RunId, Selection, Sink, WritePace,
};

use crate::interrupts::{self, Forwarding};
use crate::matrix::{self, Message};
use crate::request::Request;

pub struct Execution {
    received: Receiver<Message>,
    pub runs: Recorders,
    /// A blank run for each suite that has not ended on each kernel.
    to_come: BTreeMap<RunId, Run>,
    pace: WritePace,
    ending: Option<Result<()>>,
    _interrupts: Forwarding,
}

impl Request {
    /// Carries it out, and gives the runs on each kernel. Reports come first among `sinks`, so that they have all that
    /// has been shown.
    pub fn run(&self, sinks: &mut [&mut dyn Sink]) -> Result<Vec<Vec<Recorded>>> {
        let mut by_kernel = Vec::from_iter(self.kernels.iter().map(|_| Vec::new()));
        let runs = self.start()?.finish(sinks)?;
        let with_tests = runs.iter().filter(|(_, recorder)| !recorder.run.tests.is_empty());
        let with_tests: HashSet<_> = with_tests.map(|(id, _)| (id.kernel, id.suite)).collect();
        for (id, run) in runs {
            let mut recorded = run.into_recorded();
            // A suite's own lists and flags need leave a test in only one of its parts.
            let is_left_to_others =
                with_tests.contains(&(id.kernel, id.suite)) && recorded.run.tests.is_empty();
            if is_left_to_others
                && !self.selection.is_restricted()
                && matches!(recorded.abort, Some(Abort::NothingSelected(_)))
            {
                (recorded.run.error, recorded.abort) = (None, None);
            }
            by_kernel[id.kernel].push(recorded);
        }
        for (runs, kernel) in by_kernel.iter_mut().zip(&self.kernels) {
            drop_runs_meant_for_others(runs, &self.selection, kernel.expected.baseline.as_ref());
        }
        Ok(by_kernel)
    }

    /// Shows the tests of one that only lists them, and gives the exit status.
    pub fn list(&self) -> Result<u8> {
        let mut reports = Reports::default();
        let runs = self.run(&mut [&mut reports])?;
        kernbed_results::list(&Vec::from_iter(runs.into_iter().flatten()), &reports)
    }

    /// Begins to carry it out.
    pub fn start(&self) -> Result<Execution> {
        // Bounded, so that uncaptured output waits for its reader.
        let (messages, received) = mpsc::sync_channel(1024);
        let at_interruption = messages.clone();
        let interrupts =
            Forwarding::to(move |error| drop(at_interruption.send(Message::Interrupted(error))))?;
        let request = self.clone();
        thread::spawn(move || {
            let run = AssertUnwindSafe(|| matrix::run(request, &|message| messages.send(message).is_ok()));
            let ending = panic::catch_unwind(run).unwrap_or_else(|_| Err(matrix::panicked()));
            let _ = messages.send(interrupts::caught().map_or(Message::Ended(ending), Message::Interrupted));
        });
        let mut to_come = BTreeMap::new();
        for (kernel, named) in self.kernels.iter().enumerate() {
            for (suite, requested) in self.suites.iter().enumerate() {
                let blank = match requested.parts() {
                    [only] => Run { package: only.package.clone(), ..self.blank_run(named, &only.name) },
                    _ => self.blank_run(named, &requested.settings.name),
                };
                to_come.insert(RunId { kernel, suite, part: 0 }, blank);
            }
        }
        let (runs, pace) = Default::default();
        Ok(Execution { received, runs, to_come, pace, ending: None, _interrupts: interrupts })
    }
}

impl Execution {
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Takes the next event, unless `patience` runs out first.
    pub fn advance(&mut self, patience: Duration, sinks: &mut [&mut dyn Sink]) {
        match self.received.recv_timeout(patience.min(self.pace.time_left())) {
            Ok(Message::Begun(id, run)) => drop(self.runs.insert(id, *run)),
            Ok(Message::Event(id, event)) => self.record(id, event, sinks),
            Ok(Message::SuiteEnded(id)) => drop(self.to_come.remove(&id)),
            Ok(Message::Interrupted(error)) => {
                self.cut_short(&error, sinks);
                self.ending = Some(Ok(()));
            }
            Ok(Message::Ended(ending)) => {
                if let Err(error) = &ending {
                    self.cut_short(error, sinks);
                }
                self.ending = Some(ending);
            }
            Err(_) => {}
        }
        self.pace.write_if_due(|| sinks.iter_mut().for_each(|sink| sink.catch_up(&self.runs)));
    }

    fn record(&mut self, id: RunId, event: Event, sinks: &mut [&mut dyn Sink]) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        sinks.iter_mut().for_each(|sink| sink.hear(id, run, &event));
        if !matches!(event, Event::Started { .. } | Event::Slow { .. } | Event::Counted(_)) {
            self.pace.note_change();
        }
        run.record(event);
    }

    /// Ends each suite that has not ended on some kernel with `error`, whether or not it has begun there.
    fn cut_short(&mut self, error: &Error, sinks: &mut [&mut dyn Sink]) {
        for (first, blank) in std::mem::take(&mut self.to_come) {
            let begun = Vec::from_iter(self.runs.range(first..=RunId { part: usize::MAX, ..first }));
            let mut open =
                Vec::from_iter(begun.iter().filter(|(_, run)| !run.is_finished()).map(|(id, _)| **id));
            if open.is_empty() {
                let next = RunId { part: begun.len(), ..first };
                self.runs.insert(next, Recorder::new(blank, Selection::default()));
                open.push(next);
            }
            for id in open {
                self.record(id, Event::Finished(Err(error.clone().into())), sinks);
            }
        }
    }

    /// Takes the rest of its events.
    pub fn finish(mut self, sinks: &mut [&mut dyn Sink]) -> Result<Recorders> {
        while !self.has_ended() {
            self.advance(Duration::MAX, sinks);
        }
        for sink in sinks {
            sink.catch_up(&self.runs);
            sink.end_request(&self.runs);
        }
        self.ending.unwrap_or(Ok(())).map(|()| self.runs)
    }
}
