//! Hands tests to beds, and turns what happens there into events.
//!
//! A verdict is final only once its bed has been given up without a late fault. So a bed is given
//! up after a few seconds, which also keeps the suspects few when there is one.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::SyncSender;
use std::sync::{Mutex, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use kernbed_results::{Event, Status, Test};
use kernbed_vm::{Error, Fault, Result};

use super::bed::{Attempt, Bed};
use super::blame::{self, Suspect};
use super::link::Target;
use super::plan::{self, Job, Plan};
use super::transcript::NONE_SELECTED;
use super::{nextest, rerun};

const BED_LIFE: Duration = Duration::from_secs(10);

pub struct Scheduler<'a> {
    pub plan: &'a Plan,
    target: Target,
    events: &'a SyncSender<Event>,
    next: AtomicUsize,
    stop: AtomicBool,
    booted: Once,
    /// For each test that ran to its end, all its subtests.
    subtests_seen: Mutex<HashMap<u32, Vec<(String, u32)>>>,
    /// Whether a test has run that was not selected only for subtests that it lacks.
    ran_something: AtomicBool,
}

/// Runs the plan. The last event is always `Finished`.
pub fn run(plan: &Plan, events: &SyncSender<Event>) {
    let result = panic::catch_unwind(AssertUnwindSafe(|| match plan.runnable().next() {
        Some(_) => Scheduler::new(plan, events)?.run(),
        None => Ok(()),
    }));
    let result = result
        .unwrap_or_else(|_| Err(Error::infrastructure("the runner panicked, which is a bug in kernbed")));
    let _ = events.send(Event::Finished {
        error: result.err().map(|error| plan.cut_short.get_or_init(|| error).to_string()),
    });
}

impl<'a> Scheduler<'a> {
    fn new(plan: &'a Plan, events: &'a SyncSender<Event>) -> Result<Self> {
        Ok(Self {
            plan,
            target: Target::prepare(plan)?,
            events,
            next: AtomicUsize::new(0),
            stop: AtomicBool::new(false),
            booted: Once::new(),
            subtests_seen: Mutex::default(),
            ran_something: AtomicBool::new(false),
        })
    }

    fn run(&self) -> Result<()> {
        let count = *self.plan.side_by_side.get_or_init(|| self.plan.workers(self.target.cores()));
        let work = || self.work().inspect_err(|_| self.stop.store(true, Ordering::SeqCst));
        thread::scope(|scope| {
            let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })?;
        self.check_selection()
    }

    fn emit(&self, event: Event) {
        // Nobody listens once the run has been interrupted.
        let _ = self.events.send(event);
    }

    pub fn new_bed(&self) -> Result<Bed<'a>> {
        let bed = Bed::start(self.plan, &self.target)?;
        self.booted.call_once(|| {
            let (kernel, accelerator) = self.target.describe();
            self.emit(Event::Booted { kernel, accelerator });
        });
        bed.boot_faults.iter().for_each(|fault| self.emit(Event::UnownedFault(blame::record(fault, None))));
        Ok(bed)
    }

    fn take_job(&self) -> Option<&'a Job> {
        let mut jobs = std::iter::from_fn(|| self.plan.jobs.get(self.next.fetch_add(1, Ordering::SeqCst)));
        jobs.find(|job| job.ignored.is_none()).filter(|_| !self.stop.load(Ordering::SeqCst))
    }

    fn work(&self) -> Result<()> {
        let mut waiting = self.take_job();
        while let Some(mut job) = waiting.take() {
            let (mut bed, born, mut batch) = (self.new_bed()?, Instant::now(), Vec::new());
            let faults = loop {
                let Attempt { mut test, faults, ended, .. } = self.attempt(&mut bed, job);
                if test.status.is_failure() {
                    test.ran_after =
                        batch.iter().map(|earlier: &Suspect| earlier.test.name.clone()).collect();
                }
                let spoilt = test.status.is_failure()
                    || !test.leaks.is_empty()
                    || !faults.is_empty()
                    || job.test.pristine;
                if self.plan.args.fail_fast
                    && (test.status.is_failure() && self.plan.retries() == 0 || !faults.is_empty())
                {
                    self.stop.store(true, Ordering::SeqCst);
                }
                self.emit(Event::Ended { index: job.index, test: blame::provisional(&test, &faults).into() });
                batch.push(Suspect { job, test, ended, late_by: None });
                if spoilt || !bed.is_answering() || born.elapsed() > BED_LIFE {
                    break faults;
                }
                waiting = self.take_job();
                match waiting.take_if(|next| !next.test.pristine) {
                    Some(next) => job = next,
                    None => break faults,
                }
            };
            self.conclude(bed, batch, faults)?;
            waiting = waiting.or_else(|| self.take_job());
        }
        Ok(())
    }

    /// Runs `job` for a result that may be reported.
    fn attempt(&self, bed: &mut Bed, job: &Job) -> Attempt {
        let mut attempt = match job.test.pristine && !self.plan.in_vm {
            true => Attempt::without_running(job, Status::Skip, "needs a pristine VM".into()),
            false => bed.run(job, &|event| self.emit(event)),
        };
        let test = &mut attempt.test;
        let came_up_empty = test.reason.as_deref() == Some(NONE_SELECTED);
        self.ran_something.fetch_or(!came_up_empty, Ordering::SeqCst);
        if test.status == Status::Pass
            || came_up_empty
            || !test.subtests.is_empty() && test.status == Status::Skip
        {
            self.subtests_seen
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(job.number, std::mem::take(&mut attempt.subtests_seen));
        }
        self.plan.judge_skips(test);
        attempt
    }

    /// Runs `job` as the only test of a bed, so that any fault there is its own.
    pub fn attempt_alone(&self, job: &Job) -> Result<Test> {
        let mut bed = self.new_bed()?;
        let Attempt { mut test, mut faults, .. } = self.attempt(&mut bed, job);
        faults.extend(bed.settle(self.plan.settle()));
        faults.iter().for_each(|fault| blame::convict(&mut test, fault, false));
        Ok(test)
    }

    /// Gives the bed up, and makes the verdicts of all that ran on it final. `during` holds the
    /// faults that surfaced while the last one ran.
    fn conclude(&self, bed: Bed, mut batch: Vec<Suspect>, during: Vec<Fault>) -> Result<()> {
        let after = bed.settle(self.plan.settle());
        during.iter().chain(&after).for_each(|fault| self.emit(Event::FaultSeen(blame::record(fault, None))));
        for fault in blame::assign(self, &mut batch, &during, &after) {
            self.emit(Event::UnownedFault(blame::record(&fault, None)));
        }
        for Suspect { job, mut test, late_by, .. } in batch {
            for _ in 0..self.plan.retries() {
                // A retry excuses no kernel fault.
                if !test.status.is_failure() || !test.faults.is_empty() || self.plan.is_known_failure(&test) {
                    break;
                }
                match self.attempt_alone(job)? {
                    skipped if skipped.status == Status::Skip => {}
                    again => {
                        let earlier = std::mem::replace(&mut test, again);
                        test.supersede(earlier);
                    }
                }
            }
            if test.status.is_failure() {
                test.rerun = Some(rerun::command(self.plan, job, &test, late_by));
                self.stop.fetch_or(self.plan.args.fail_fast, Ordering::SeqCst);
            }
            self.emit(Event::Judged { index: job.index, test: test.into() });
        }
        Ok(())
    }

    /// Subtests are known only once their tests have run, so entries for them are checked last.
    fn check_selection(&self) -> Result<()> {
        let (all, seen) = (
            plan::all_tests(&self.plan.suite)?,
            self.subtests_seen.lock().unwrap_or_else(PoisonError::into_inner),
        );
        let stale = self.plan.selection.stale(
            all.iter().map(|job| (job.test.name, job.number, seen.get(&job.number).map(Vec::as_slice))),
        );
        if self.ran_something.load(Ordering::SeqCst) || nextest::is_active() || self.plan.args.shard.is_some()
        {
            stale.into_iter().for_each(|entry| self.emit(Event::Unmatched(entry.into())));
            return Ok(());
        }
        let mut names: Vec<_> = seen.values().flatten().map(|(name, _)| &name[..]).take(20).collect();
        names.sort_unstable();
        let error = Error::usage("the selection leaves no subtest to run");
        let error = stale
            .iter()
            .take(10)
            .fold(error, |error, entry| error.detail(format_args!("{entry} matches nothing")));
        Err(if names.is_empty() {
            error.help("those tests have no subtests")
        } else {
            error.help(format_args!("among the subtests are: {}", names.join(", ")))
        })
    }
}
