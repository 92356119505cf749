//! Builds a [`Run`] from events.

use crate::event::{Abort, AbortKind, Event, Outcome};
use crate::model::{Fault, Run, Status, Test, UNFINISHED};

/// How much is kept of what tests that did not fail have printed and logged, in all.
const ROOM_FOR_PASSES: usize = 24 << 20;

struct Entry {
    outcome: Outcome,
    is_decided: bool,
}

/// What it has is whole at every moment: a test is `not_run` until it has ended, and the run has an
/// error until it has finished.
#[derive(Default)]
pub struct Recorder {
    /// Without its tests, and without the faults that have owners.
    run: Run,
    is_planned: bool,
    entries: Vec<Entry>,
    /// Faults whose owners have been looked for, or still are.
    seen: Vec<Fault>,
    kept_bytes: usize,
    ending: Option<Result<(), Abort>>,
}

impl Recorder {
    pub fn record(&mut self, event: Event) {
        match event {
            _ if self.is_finished() => {}
            Event::Planned(mut run) => {
                // A test that has a status already is one that will not be run.
                let entry = |test: Test| Entry {
                    is_decided: test.status != Status::NotRun,
                    outcome: Outcome { tests: vec![test], left_out: Vec::new() },
                };
                self.entries = std::mem::take(&mut run.tests).into_iter().map(entry).collect();
                self.run = *run;
                self.is_planned = true;
            }
            Event::Resolved(kernel) => self.run.kernel = kernel,
            Event::Booted { accelerator, .. } => self.run.accelerator = Some(accelerator),
            Event::Reported { index, .. } | Event::Ended { index, .. } if self.is_decided(index) => {}
            Event::Reported { index, .. } | Event::Ended { index, .. } | Event::Decided { index, .. }
                if index >= self.entries.len() => {}
            Event::Reported { index, test } => {
                let tests = &mut self.entries[index].outcome.tests;
                tests.insert(tests.len().saturating_sub(1), *test);
            }
            Event::Ended { index, test } => {
                let tests = &mut self.entries[index].outcome.tests;
                tests.pop();
                tests.push(*test);
            }
            Event::Decided { index, mut outcome } => {
                let Outcome { tests, left_out } = &mut *outcome;
                for test in tests.iter_mut().chain(left_out.iter_mut()) {
                    self.limit_output(test);
                }
                // Into the room that the entry has already, which matters for a large suite.
                let entry = &mut self.entries[index];
                entry.outcome.tests.clear();
                entry.outcome.tests.append(tests);
                entry.outcome.left_out = std::mem::take(left_out);
                entry.is_decided = true;
            }
            Event::FaultSeen(fault) => self.seen.push(fault),
            Event::UnownedFault(fault) => add_if_new(&mut self.run.faults, fault),
            Event::Unmatched(entry) => self.run.unmatched.push(entry),
            Event::Finished(ending) => self.ending = Some(ending.and_then(|()| self.check_whole())),
            Event::Started { .. } | Event::Output { .. } | Event::Slow { .. } | Event::Counted(_) => {}
        }
    }

    /// Only a failure may have ended a run before every test had its final verdict.
    fn check_whole(&self) -> Result<(), Abort> {
        let is_whole = self.is_planned && self.entries.iter().all(|entry| entry.is_decided);
        let has_fault = !self.seen.is_empty() || !self.run.faults.is_empty();
        if is_whole || has_fault || self.entries.iter().any(|entry| entry.outcome.failed()) {
            return Ok(());
        }
        let message = "a test's verdict was lost, which is a bug in kernbed".into();
        Err(Abort { kind: AbortKind::Infrastructure, message })
    }

    fn limit_output(&mut self, test: &mut Test) {
        if test.status.is_failure() {
            return;
        }
        let of_subtests: usize = test.subtests.iter().map(|subtest| subtest.output.len()).sum();
        let len = test.output.len() + test.kernel_log.len() + of_subtests;
        if self.kept_bytes + len <= ROOM_FOR_PASSES {
            self.kept_bytes += len;
        } else {
            test.output = format!("[... {len} bytes cut ...]\n");
            test.kernel_log.clear();
            for subtest in &mut test.subtests {
                subtest.output = String::new();
            }
        }
    }

    /// The run as it stands.
    pub fn to_run(&self) -> Run {
        self.assemble(self.entries.iter().map(|entry| entry.outcome.clone()))
    }

    /// The same with no copy of the tests, which are then gone from here.
    pub fn take_run(&mut self) -> Run {
        let entries = std::mem::take(&mut self.entries);
        self.assemble(entries.into_iter().map(|entry| entry.outcome))
    }

    fn assemble(&self, outcomes: impl ExactSizeIterator<Item = Outcome>) -> Run {
        let mut run = self.run.clone();
        run.error = match &self.ending {
            None => Some(UNFINISHED.into()),
            Some(Ok(())) => None,
            Some(Err(abort)) => Some(abort.message.clone()),
        };
        let why_not_run = match (&self.ending, &run.error) {
            (None, _) => "no verdict was written",
            (_, Some(error)) => error.lines().next().unwrap_or_default(),
            (_, None) => "an earlier test failed",
        };
        run.tests.reserve(outcomes.len());
        for outcome in outcomes {
            run.tests.extend(outcome.tests);
            run.left_out.extend(outcome.left_out);
        }
        for test in &mut run.tests {
            if test.status == Status::NotRun {
                test.reason = Some(why_not_run.into());
            }
            run.faults.extend(test.faults.iter().cloned());
        }
        // Only a run that was cut short has any that are not there yet.
        for fault in &self.seen {
            add_if_new(&mut run.faults, fault.clone());
        }
        run
    }

    /// How the run has ended, once it has.
    pub fn ending(&self) -> Option<&Result<(), Abort>> {
        self.ending.as_ref()
    }

    pub fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    /// What is known of the entry `index` of the plan.
    pub fn outcome(&self, index: usize) -> &Outcome {
        &self.entries[index].outcome
    }

    /// Whether that will not change again.
    pub fn is_decided(&self, index: usize) -> bool {
        self.is_finished() || self.entries.get(index).is_some_and(|entry| entry.is_decided)
    }
}

fn add_if_new(faults: &mut Vec<Fault>, fault: Fault) {
    if faults.iter().all(|known| known.title != fault.title) {
        faults.push(fault);
    }
}
