//! Hands the plan's jobs to sessions, and turns what happens there into events.
//!
//! A verdict is final only once its session has ended without a late fault. So a session ends after a
//! few seconds, or at the end of a batch of tests, which also keeps the suspects few when there is such a fault.

mod blame;
mod fresh_kernels;
mod locks;
mod long_tests;
mod outcome;
mod queue;
mod reruns;
pub mod together;
mod unmatched;
mod whole_suite;

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use kernbed_messages::{Context, Error, Result};
use kernbed_results::gate::EntryKind;
use kernbed_results::{Abort, Boot, Cause, CountedDuring, Event, Status, Test, packets};
use kernbed_vm::Fault;

use self::blame::Suspect;
use self::fresh_kernels::{FreshKernels, Rerun};
use self::locks::Locks;
use self::long_tests::LongTests;
use self::queue::{Queue, Share};
use self::together::Remainder;
use self::unmatched::SeenNames;
use self::whole_suite::WholeSuite;
use crate::causes::{caused, to_reported_fault};
use crate::options::FailedTest;
use crate::plan::{Job, Plan};
use crate::seats::Use;
use crate::session::{AgentSession, Attempt, SessionEnd, Site};
use crate::suite::Place;

const SESSION_LIFE: Duration = Duration::from_secs(10);
/// That of one which ends with a search for leaks, as that takes about ten seconds.
const LIFE_WITH_KMEMLEAK: Duration = Duration::from_secs(60);
/// A session that was slow to warm up lives longer, so that most of its time goes to tests.
const LIFE_PER_WARM_UP: u32 = 5;
/// Of the tests before a failure in its kernel, so many are named with it.
const MOST_NEIGHBOURS: usize = 200;

/// Takes a run's events. It returns whether anyone still listens, as nobody does after an interruption.
pub type Emit<'a> = &'a (dyn Fn(Event) -> bool + Sync);

/// Gives each test of `plan` its verdict.
pub fn run(plan: &Plan, emit: Emit) -> Result<Remainder, Abort> {
    match plan.runnable().next() {
        Some(_) => Scheduler::new(plan, emit)?.run(),
        None if plan.elsewhere.is_empty() => Ok(Remainder::default()),
        None => Ok(WholeSuite::default().into_remainder(plan)),
    }
}

struct Scheduler<'a> {
    plan: &'a Plan,
    site: Site,
    /// How many guests may run tests at once, with those of any other run.
    seats: usize,
    may_have_a_spare: bool,
    session_life: Duration,
    events: Emit<'a>,
    queue: Queue<'a>,
    booted: Once,
    seen_names: Mutex<SeenNames>,
    long_tests: Mutex<LongTests>,
    whole_suite: Mutex<WholeSuite<'a>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Scheduler<'a> {
    fn new(plan: &'a Plan, events: Emit<'a>) -> Result<Self> {
        let site = Site::prepare(plan)?;
        let seats = plan.seats(site.cores());
        let (mut queue, long_tests) = (Queue::new(plan), LongTests::recall(plan));
        let (is_shuffled, repeat) = (plan.options.policy.shuffles(), plan.options.policy.repeat);
        if plan.is_one_run() {
            queue.put_in_one_run(plan);
        } else if !is_shuffled && plan.runnable().any(|job| plan.is_in_a_group(job)) {
            queue.put_in_groups(plan);
        } else if !is_shuffled && repeat.is_none() && seats > 1 {
            // With one at a time the order makes no run shorter, and the user may count on it.
            queue.put_first(&long_tests);
        }
        Ok(Self {
            plan,
            session_life: if plan.vm.looks_for_leaks && site.has_kmemleak() {
                LIFE_WITH_KMEMLEAK
            } else {
                SESSION_LIFE
            },
            site,
            seats,
            may_have_a_spare: plan.has_room_for_a_spare(seats),
            events,
            queue,
            booted: Once::new(),
            seen_names: Mutex::default(),
            whole_suite: Mutex::default(),
            long_tests: long_tests.into(),
        })
    }

    fn run(&self) -> Result<Remainder, Abort> {
        self.site.own_kernel().into_iter().for_each(|kernel| self.emit(Event::InOwnKernel(kernel)));
        let count = (self.seats + usize::from(self.may_have_a_spare)).min(self.queue.batches());
        let work = || self.work().inspect_err(|_| self.queue.close());
        thread::scope(|scope| {
            let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })?;
        lock(&self.long_tests).remember();
        let seen_names = std::mem::take(&mut *lock(&self.seen_names));
        for entry in seen_names.unmatched(self.plan)? {
            self.emit(Event::Unmatched(entry));
        }
        if self.queue.is_closed() {
            return Ok(Remainder::default());
        }
        Ok(std::mem::take(&mut *lock(&self.whole_suite)).into_remainder(self.plan))
    }

    fn emit(&self, event: Event) {
        if !(self.events)(event) {
            self.queue.close();
        }
    }

    fn new_session(&self) -> Result<AgentSession<'a>> {
        let mut session = AgentSession::start(self.plan, &self.site)?;
        self.open(&mut session)?;
        Ok(session)
    }

    /// Reports all that has happened in a session before its first test.
    fn open(&self, session: &mut AgentSession) -> Result<()> {
        let boot_faults = session.take_faults();
        if self.plan.options.place == Place::DebuggedVm {
            session.await_debugger()?;
        }
        self.booted.call_once(|| {
            let side_by_side = self.seats.min(self.queue.batches());
            self.emit(Event::Booted(Boot { accelerator: self.site.accelerator(), side_by_side }));
        });
        for fault in &boot_faults {
            self.emit(Event::UnownedFault(to_reported_fault(fault)));
        }
        session.report_counts(CountedDuring::Boot, &|event| self.emit(event));
        Ok(())
    }

    /// One worker's share: session after session, until there is no job left.
    fn work(&self) -> Result<()> {
        let (seats, may_be_spare) = (&self.plan.options.seats, self.may_have_a_spare);
        let mut share = self.queue.share();
        loop {
            let has_work = || share.has_more();
            let Some(_guest) = seats.take(Use::Start { may_be_spare }, self.seats, has_work) else {
                return Ok(());
            };
            let mut session = AgentSession::start(self.plan, &self.site)?;
            let at_work = seats.take(Use::Work, self.seats, has_work);
            self.open(&mut session)?;
            let Some(first) = at_work.as_ref().and_then(|_| share.take_if(|_| true)) else {
                return Ok(());
            };
            self.fill_session(session, first, &mut share)?;
            if share.has_more() {
                seats.want_a_spare();
            }
        }
    }

    /// Runs `first`, and as many more jobs as `session` can take.
    fn fill_session(
        &self,
        mut session: AgentSession,
        first: &'a Job,
        share: &mut Share<'_, 'a>,
    ) -> Result<()> {
        let (born, life) = (Instant::now(), self.session_life.max(session.warm_up_time() * LIFE_PER_WARM_UP));
        let (mut job, mut suspects) = (first, Vec::new());
        loop {
            let attempt = self.attempt(&mut session, job, &|event| self.emit(event));
            session.check_flags()?;
            if let Some(error) = failure_to_start(&attempt) {
                if !suspects.is_empty() {
                    self.conclude(session, suspects)?;
                }
                return Err(error);
            }
            let failed = self.report_end(job, &attempt);
            let needs_its_own = job.test.pristine || self.plan.options.injector.is_some();
            // As under its own runner, a batch goes on after a test that has only failed, or has left something.
            let is_harmless = if self.plan.is_in_a_group(job) {
                attempt.has_only_failed_checks()
            } else {
                attempt.faults.is_empty() && attempt.test.verdict().status != Status::Timeout
            };
            let goes_on = is_harmless && share.is_within_a_batch();
            let is_spoilt = (failed || !attempt.test.leaks.is_empty()) && !goes_on || needs_its_own;
            let is_too_old = born.elapsed() > life && !share.is_within_a_batch();
            suspects.push(Suspect { job, attempt, late_by: None });
            if is_spoilt || !session.is_answering() || is_too_old {
                break;
            }
            let has_run_here = |next: &Job| suspects.iter().any(|it| it.job.number == next.number);
            let must_wait =
                |next: &Job| self.plan.options.policy.repeats_in_fresh_kernels && has_run_here(next);
            match share.take_if(|next| !next.test.pristine && !must_wait(next)) {
                Some(next) => job = next,
                None => break,
            }
        }
        self.conclude(session, suspects)
    }

    /// Runs `job` under the locks that it asks for.
    fn attempt(&self, session: &mut AgentSession, job: &Job, emit: &dyn Fn(Event)) -> Attempt {
        let in_vm = self.plan.in_vm();
        if job.test.pristine && !in_vm {
            return Attempt::skipped(job, "needs a pristine VM");
        }
        let _locks = match Locks::take(&job.test, self.plan.options.place) {
            Ok(locks) => locks,
            Err(error) => return Attempt::cannot_run(job, &error),
        };
        if !in_vm {
            // Others have had the kernel while we waited. nextest's processes each watch their own test.
            for fault in session.take_faults().iter().filter(|_| !self.plan.options.is_under_nextest()) {
                emit(Event::FaultSeen(to_reported_fault(fault)));
            }
        }
        let start = Instant::now();
        let attempt = session.run(job, emit);
        lock(&self.long_tests).note(&job.test.name, start.elapsed());
        attempt
    }

    /// Reports the verdict that stands if the run is interrupted now. Returns whether anything has failed.
    fn report_end(&self, job: &Job, attempt: &Attempt) -> bool {
        let mut outcome = outcome::of(self.plan, attempt);
        let has_fault = !attempt.faults.is_empty();
        let failed = outcome.failed();
        let is_final = has_fault || failed && self.plan.options.policy.retries() == 0;
        if self.plan.options.policy.fail_fast && is_final
            || has_fault && self.plan.options.foreseen.ends_at_a_fault
        {
            self.queue.close();
        }
        let provisional = match attempt.faults.first() {
            Some(fault) => {
                let mut suspected = attempt.test.clone();
                suspected.causes.push(Cause::SuspectedOfFault(fault.title().into()));
                Some(suspected.to_test())
            }
            None => outcome.tests.pop(),
        };
        if let Some(test) = provisional {
            self.emit(Event::Ended { index: job.index, test: test.into() });
        }
        failed || has_fault || outcome.left_out.iter().any(|test| test.status.is_failure())
    }

    /// Ends the session, and makes the verdicts of all that ran in it final.
    fn conclude(&self, mut session: AgentSession, mut suspects: Vec<Suspect<'a>>) -> Result<()> {
        // A session ends with the first test during which a fault surfaces.
        let during = suspects.last().map(|last| last.attempt.faults.clone()).unwrap_or_default();
        session.looks_for_leaks &= !(self.plan.options.foreseen.ends_at_a_fault && self.queue.is_closed());
        let SessionEnd { faults: after, exit, writes } =
            session.end(self.plan.options.policy.settle(), &|event| self.emit(event));
        session.check_flags()?;
        if self.plan.options.policy.shell_on_failure
            && let Some((job, failure)) = self.last_surprise(&suspects, [&during, &after])
        {
            session.open_shell(job, &failure);
        }
        drop(session);
        let number = lock(&self.whole_suite).note_exit(exit);
        for fault in during.iter().chain(&after) {
            self.emit(Event::FaultSeen(to_reported_fault(fault)));
        }
        for fault in blame::assign(self, &mut suspects, &during, &after) {
            self.emit(Event::UnownedFault(to_reported_fault(&fault)));
        }
        let mut ran_before = Vec::new();
        for suspect in suspects {
            let job = suspect.job;
            self.decide(suspect, number, &ran_before)?;
            ran_before.push(job);
        }
        writes
    }

    /// The last failure of a session that no expectation foresees. The last test stands for any of these `faults`.
    fn last_surprise(&self, suspects: &[Suspect<'a>], faults: [&[Fault]; 2]) -> Option<(&'a Job, Test)> {
        let (expectations, suite) = (&self.plan.options.expected.expectations, &self.plan.suite.name);
        let is_new = |fault: &&Fault| !expectations.excuses(suite, &to_reported_fault(fault));
        if let Some((last, fault)) = suspects.last().zip(faults.into_iter().flatten().find(is_new)) {
            let mut evidence = last.attempt.test.clone();
            evidence.causes.push(caused(fault, false));
            return Some((last.job, evidence.to_test()));
        }
        let is_listed = |test: &Test| {
            [EntryKind::Fail, EntryKind::Flaky]
                .iter()
                .any(|kind| expectations.has_within(*kind, suite, &test.name))
        };
        let is_news = |test: &Test| {
            test.status.is_failure() && !is_listed(test) && !self.plan.options.foreseen.has(test)
        };
        let of = |it: &Suspect<'a>| {
            Some((it.job, outcome::of(self.plan, &it.attempt).tests.into_iter().find(is_news)?))
        };
        suspects.iter().rev().find_map(of)
    }

    fn decide(
        &self,
        Suspect { job, mut attempt, late_by }: Suspect<'a>,
        session: usize,
        ran_before: &[&Job],
    ) -> Result<()> {
        let options = &self.plan.options;
        let mut outcome = outcome::of(self.plan, &attempt);
        let skipped = attempt.test.verdict().status == Status::Skip;
        let has_spared_its_process = attempt.has_spared_its_process();
        let packets = match &options.policy.packets_dir {
            Some(dir) if outcome.failed() && !attempt.packets.is_empty() => {
                let words = [&options.kernel_name[..], &self.plan.suite.name, &job.test.name];
                let kept = packets::keep(dir, words, &std::mem::take(&mut attempt.packets));
                Some(kept.cannot_write(format_args!("packets to {}", dir.display()))?.display().to_string())
            }
            _ => None,
        };
        lock(&self.seen_names).note(self.plan, job, attempt, &outcome);
        for test in outcome.tests.iter_mut().filter(|test| test.status.is_failure()) {
            test.ran_after = ran_before[ran_before.len().saturating_sub(MOST_NEIGHBOURS)..]
                .iter()
                .map(|job| job.test.name.clone())
                .collect();
        }
        outcome = reruns::run_again(self.plan, self, job, outcome, ran_before)?;
        lock(&self.whole_suite).note_outcome(self.plan, (job, session), &outcome, has_spared_its_process);
        if options.policy.fail_fast && outcome.failed() {
            self.queue.close();
        }
        for test in outcome.tests.iter_mut().filter(|test| test.status.is_failure()) {
            let words = (options.rerun)(&FailedTest {
                suite: &self.plan.suite.name,
                kernel: options.kernel.as_deref(),
                name: &test.name,
                is_ignored: job.test.ignored.is_some(),
                subtests: &job.subtests,
                skipped,
                late_by,
            });
            test.packets.clone_from(&packets);
            test.rerun = shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).ok();
        }
        self.emit(Event::Decided { index: job.index, outcome: outcome.into() });
        Ok(())
    }
}

/// A program that cannot start says nothing of the kernel, unless the kernel had a fault meanwhile.
fn failure_to_start(attempt: &Attempt) -> Option<Error> {
    let why = attempt.test.causes.iter().find_map(|cause| match cause {
        Cause::CannotStart(why) if attempt.faults.is_empty() => Some(why),
        _ => None,
    })?;
    let said = attempt.test.output.lines().last().filter(|line| !line.contains(why));
    Some(Error::infrastructure(format_args!("{} cannot start: {why}", attempt.test.name)).details(said))
}

impl FreshKernels for Scheduler<'_> {
    fn has_pristine_kernels(&self) -> bool {
        self.plan.in_vm()
    }

    fn replay(&self, jobs: &[&Job], linger: Duration) -> Vec<String> {
        // With no VM to try it in, the fault stays unowned, and still fails the run.
        let Ok(mut session) = self.new_session() else { return Vec::new() };
        let mut faults: Vec<Fault> = Vec::new();
        for job in jobs {
            if faults.is_empty() && session.is_answering() {
                faults = self.attempt(&mut session, job, &|_| {}).faults;
            }
        }
        let linger = if faults.is_empty() { linger } else { Duration::ZERO };
        faults.extend(session.end(linger, &|_| {}).faults);
        faults.iter().filter(|fault| !fault.is_of_the_boot()).map(|fault| fault.title().to_owned()).collect()
    }

    fn attempt_after(&self, earlier: &[&Job], job: &Job, why: Rerun) -> Result<Attempt> {
        let mut session = self.new_session()?;
        for job in earlier {
            let faults = self.attempt(&mut session, job, &|_| {}).faults;
            session.check_flags()?;
            faults.iter().for_each(|fault| self.emit(Event::FaultSeen(to_reported_fault(fault))));
            if !session.is_answering() {
                session = self.new_session()?;
            }
        }
        // The tests that its program reports have been heard of once.
        let emit = |event| match event {
            Event::Reported { .. } => {}
            event => self.emit(event),
        };
        let mut attempt = self.attempt(&mut session, job, &emit);
        session.looks_for_leaks &= why == Rerun::ForAVerdict;
        let end = session.end(self.plan.options.policy.settle(), &emit);
        session.check_flags()?;
        let later = end.faults.iter().filter(|fault| !fault.is_of_the_boot());
        for fault in std::mem::take(&mut attempt.faults).iter().chain(later) {
            attempt.blame_for(fault, false);
        }
        end.writes.map(|()| attempt)
    }
}
