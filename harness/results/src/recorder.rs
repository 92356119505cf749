//! Builds a [`Run`] from events.

use kernbed_messages::Error;

use crate::event::{Abort, Boot, Event, Outcome, Planned, PlannedTest};
use crate::model::{Fault, Kernel, Run, Status, Test, UNFINISHED};
use crate::select::Selection;

/// How much is kept of what tests that did not fail have printed and logged, in all.
const ROOM_FOR_PASSES: usize = 24 << 20;

struct Entry {
    outcome: Outcome,
    is_decided: bool,
}

impl Entry {
    fn of(planned: &PlannedTest) -> Self {
        let mut test = Test { name: planned.name.clone(), number: planned.number, ..Test::default() };
        if let Some(why) = &planned.ignored {
            test.status = Status::Skip;
            test.reason = Some(if why.is_empty() { "ignored".into() } else { format!("ignored: {why}") });
        }
        Self {
            is_decided: planned.ignored.is_some(),
            outcome: Outcome { tests: vec![test], left_out: Vec::new() },
        }
    }
}

/// A run that has ended.
pub struct Recorded {
    pub run: Run,
    /// The tests that it leaves out have not vanished.
    pub selection: Selection,
    pub abort: Option<Abort>,
}

impl From<Run> for Recorded {
    fn from(run: Run) -> Self {
        Self { run, selection: Selection::default(), abort: None }
    }
}

/// What it has is whole at every moment: a test is `not_run` until it has ended, and the run has an
/// error until it has finished.
#[derive(Default)]
pub struct Recorder {
    /// Until it has finished, without its tests, and without the faults that have owners.
    pub run: Run,
    selection: Selection,
    pub planned: Option<Planned>,
    pub boot: Option<Boot>,
    entries: Vec<Entry>,
    /// Faults whose owners have been looked for, or still are.
    seen: Vec<Fault>,
    kept_bytes: usize,
    ending: Option<Result<(), Abort>>,
}

impl Recorder {
    /// `run` names the suite and the kernel.
    pub fn new(run: Run, selection: Selection) -> Self {
        Self { run, selection, ..Self::default() }
    }

    pub fn record(&mut self, event: Event) {
        match event {
            _ if self.is_finished() => {}
            Event::Planned(planned) => {
                self.entries = planned.tests.iter().map(Entry::of).collect();
                self.seen.clone_from(&planned.faults);
                self.run.shuffle_seed = planned.shuffle_seed;
                if let Some(shard) = &mut self.run.shard {
                    shard.elsewhere.clone_from(&planned.elsewhere);
                }
                self.planned = Some(*planned);
            }
            Event::InOwnKernel(kernel) => {
                self.run.kernel = Kernel { name: self.run.kernel.name.clone(), ..kernel }
            }
            Event::Booted(boot) => {
                self.run.accelerator = Some(boot.accelerator.word().into());
                self.boot = Some(boot);
            }
            Event::Reported { index, .. } | Event::Ended { index, .. } if self.is_decided(index) => {}
            Event::Reported { index, .. } | Event::Ended { index, .. } | Event::Decided { index, .. }
                if index >= self.entries.len() => {}
            Event::Reported { index, test } => self.entries[index].outcome.add_reported([*test]),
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
            Event::SuiteFailed(test) => {
                let outcome = Outcome { tests: vec![*test], left_out: Vec::new() };
                self.entries.push(Entry { outcome, is_decided: true });
            }
            Event::FaultSeen(fault) => self.seen.push(fault),
            Event::UnownedFault(fault) => fault.add_to(&mut self.run.faults),
            Event::Unmatched(entry) => self.run.unmatched.push(entry),
            Event::Covered(coverage) => self.run.add_coverage(Some(&coverage)),
            Event::Finished(ending) => {
                self.ending = Some(ending.and_then(|()| self.check_whole()));
                let entries = std::mem::take(&mut self.entries);
                self.run = self.assemble(entries.into_iter().map(|entry| entry.outcome));
            }
            Event::Started { .. }
            | Event::Output { .. }
            | Event::Slow { .. }
            | Event::Counted(_)
            | Event::NearMiss { .. } => {}
        }
    }

    /// Only a failure may have ended a run before every test had its final verdict.
    fn check_whole(&self) -> Result<(), Abort> {
        let is_whole = self.planned.is_some() && self.entries.iter().all(|entry| entry.is_decided);
        let has_fault = !self.seen.is_empty() || !self.run.faults.is_empty();
        if is_whole || has_fault || self.entries.iter().any(|entry| entry.outcome.failed()) {
            return Ok(());
        }
        Err(Error::infrastructure("a test's verdict was lost, which is a bug in kernbed").into())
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
        if self.is_finished() {
            return self.run.clone();
        }
        self.assemble(self.entries.iter().map(|entry| entry.outcome.clone()))
    }

    pub fn into_recorded(self) -> Recorded {
        let run = if self.is_finished() { self.run } else { self.to_run() };
        Recorded { run, selection: self.selection, abort: self.ending.and_then(Result::err) }
    }

    fn assemble(&self, outcomes: impl ExactSizeIterator<Item = Outcome>) -> Run {
        let mut run = self.run.clone();
        run.error = match &self.ending {
            None => Some(UNFINISHED.into()),
            Some(Ok(())) => None,
            Some(Err(abort)) => Some(abort.error().to_string()),
        };
        let why_not_run = match &self.ending {
            None => "no verdict was written",
            Some(Ok(())) => "an earlier test failed",
            Some(Err(abort)) => abort.error().summary(),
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
        for fault in &self.seen {
            fault.clone().add_to(&mut run.faults);
        }
        run
    }

    /// Why the run was cut short, if it has been.
    pub fn abort(&self) -> Option<&Abort> {
        self.ending.as_ref()?.as_ref().err()
    }

    pub fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    /// The name of the test at `index` of the plan.
    pub fn name(&self, index: usize) -> &str {
        self.planned.as_ref().and_then(|planned| planned.tests.get(index)).map_or("", |test| &test.name)
    }

    /// What is known of that test, in a suite whose programs report no tests of their own.
    pub fn test(&self, index: usize) -> &Test {
        if self.is_finished() { &self.run.tests[index] } else { &self.entries[index].outcome.tests[0] }
    }

    /// Whether that will not change again.
    pub fn is_decided(&self, index: usize) -> bool {
        self.is_finished() || self.entries.get(index).is_some_and(|entry| entry.is_decided)
    }
}
