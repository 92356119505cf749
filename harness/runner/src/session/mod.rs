//! One kernel with an agent in it, which runs tests one after another.

mod attempt;
mod backtrace;
mod errand;
mod injecting;
mod link;
mod local;
mod other_root;
mod printed;
mod shell;
mod site;
mod snapshots;
mod subtests;
mod transcript;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Order, Piece, Record, Request, Splitter, SubtestFilter, Work};
use kernbed_results::text::one_line;
use kernbed_results::{AT_EXIT, Cause, CountedDuring, Counts, Event, Evidence, GUEST_HUNG};
use kernbed_vm::Fault;
use kernbed_vm::internal::{Excerpt, Findings, Severity, again_if_garbled};

use self::errand::ErrandOutput;

pub use self::attempt::Attempt;
use self::link::{Link, LinkEvent};
pub use self::site::Site;
use self::transcript::Transcript;
use crate::coverage;
use crate::plan::{Job, Plan};
use crate::suite::{BootOrder, Errand, Failing, Parser, Place, Suite};

/// A test that runs this long is pointed out.
const SLOW: Duration = Duration::from_secs(10);
/// What the agent may need to end a test and look for leaks, or to settle.
const AGENT_GRACE: Duration = Duration::from_secs(15);
/// An oops can leave a lock held, so a test that has not ended by now never will.
const AFTER_OOPS: Duration = Duration::from_secs(10);
const START_LIMIT: Duration = Duration::from_secs(60);
const WARM_UP_LIMIT: Duration = Duration::from_secs(600);

/// The titles of the faults that stand for a guest that has gone without a word.
const LOST: &str = "the guest was lost";
const LOST_SETTLING: &str = "the guest was lost while it was watched for late faults";

pub struct AgentSession<'a> {
    plan: &'a Plan,
    link: Box<dyn Link>,
    splitter: Splitter,
    pieces: VecDeque<Piece>,
    /// The agent can take another request.
    is_answering: bool,
    orders_sent: u32,
    warm_up_time: Duration,
    /// At its end, if the kernel has kmemleak.
    pub looks_for_leaks: bool,
    /// As under the suite's own runner, a process that a test has left is still there for the next.
    pub spares_strays: bool,
}

/// What has come after a session's last test.
pub struct SessionEnd {
    pub faults: Vec<Fault>,
    /// How the suite's program has exited, if it was one that stays from test to test.
    pub exit: Option<Evidence>,
    /// An error if any have not reached the host.
    pub writes: Result<()>,
}

/// What comes from an agent and its kernel.
enum Incoming {
    Piece(Piece),
    /// Never its bytes, which have become pieces.
    Link(LinkEvent),
}

/// The times at which something is to be done about a test that has not ended.
struct Timers {
    slow: Option<Instant>,
    /// The agent is asked to stop the test.
    stop: Option<Instant>,
    /// The guest is given up.
    give_up: Option<Instant>,
    has_oopsed: bool,
}

impl Timers {
    /// Gives the test back the time that was `stolen` from its guest. Returns whether there was any.
    fn make_up_for(&mut self, stolen: Option<Duration>) -> bool {
        let Some(stolen) = stolen else { return false };
        [&mut self.stop, &mut self.give_up].into_iter().flatten().for_each(|timer| *timer += stolen);
        true
    }
}

impl<'a> AgentSession<'a> {
    pub fn start(plan: &'a Plan, site: &Site) -> Result<Self> {
        again_if_garbled(|| {
            let mut session = Self::connect(plan, site)?;
            let prepared = session.prepare();
            session.check_flags().and(prepared).map(|()| session)
        })
    }

    fn connect(plan: &'a Plan, site: &Site) -> Result<Self> {
        let key = format!("{:016x}", RandomState::new().hash_one(0));
        plan.agent.check_unchanged()?;
        Ok(Self {
            plan,
            link: site.connect(plan, &key)?,
            splitter: Splitter::new(&kernbed_protocol::marker(&key)),
            pieces: VecDeque::new(),
            is_answering: true,
            orders_sent: 0,
            warm_up_time: Duration::ZERO,
            looks_for_leaks: plan.vm.looks_for_leaks,
            spares_strays: plan.is_one_run(),
        })
    }

    /// Waits for the agent, and has it start the suite's program if that stays from test to test.
    fn prepare(&mut self) -> Result<()> {
        let Plan { agent, suite, .. } = self.plan;
        let tests = self.await_hello();
        agent.check_unchanged()?;
        let (tests, listed) = (tests?, agent.tests.len());
        if tests != listed {
            return Err(Error::usage(format_args!(
                "the test binary has {tests} tests, and its notes list {listed}"
            ))
            .help("build it with one version of kernbed and kernbed-build"));
        }
        self.link.set_activity(&format!("waiting for a test of {}", suite.name));
        suite.adapter.warm_up().map_or(Ok(()), |work| self.warm_up(work))
    }

    fn warm_up(&mut self, work: Work) -> Result<()> {
        let start = Instant::now();
        let order = Order {
            id: 0,
            test: String::new(),
            work,
            subtests: SubtestFilter::default(),
            verbosity: 0,
            check_leaks: false,
            injection: None,
            captures_packets: false,
            spares_strays: false,
        };
        self.request(&Request::Run(order.into())).cannot("start the suite")?;
        let mut said = Excerpt::new(4096);
        let has_succeeded = loop {
            match self.next(Some(start + WARM_UP_LIMIT))? {
                Incoming::Piece(Piece::Record(Record::End(end))) => {
                    break end.status.is_some_and(|status| status.success());
                }
                Incoming::Piece(Piece::Output(bytes)) => said.push(&bytes),
                Incoming::Piece(_) | Incoming::Link(LinkEvent::Report(..) | LinkEvent::OrderIsKnown(_)) => {}
                Incoming::Link(_) => break false,
            }
        };
        self.warm_up_time = start.elapsed();
        if has_succeeded {
            return Ok(());
        }
        Err(Error::infrastructure("the suite's program did not start")
            .detail(said.take())
            .details(self.take_faults()))
    }

    pub fn warm_up_time(&self) -> Duration {
        self.warm_up_time
    }

    /// How many tests the agent says that it has.
    fn await_hello(&mut self) -> Result<usize> {
        let deadline = Instant::now() + START_LIMIT;
        let mut said = Vec::new();
        let cause = loop {
            match self.next(Some(deadline))? {
                Incoming::Piece(Piece::Record(Record::Hello { tests })) => return Ok(tests),
                Incoming::Piece(Piece::Output(bytes)) => {
                    said.extend(bytes.into_iter().take(4096 - said.len()))
                }
                Incoming::Piece(_) => break "it does not keep to the protocol".to_owned(),
                Incoming::Link(LinkEvent::AgentGone(how)) => break format!("it ended at once ({how})"),
                Incoming::Link(LinkEvent::KernelDied) => break "the kernel died".to_owned(),
                Incoming::Link(LinkEvent::Deadline) => break format!("it hung\n{}", self.link.diagnose()),
                Incoming::Link(_) => {}
            }
        };
        Err(Error::infrastructure("the test binary did not start")
            .detail(cause)
            .detail(String::from_utf8_lossy(&said))
            .details(self.take_faults()))
    }

    /// Fails if QEMU has caused the faults so far, for which no test is to be blamed then.
    pub fn check_flags(&self) -> Result<()> {
        self.link.check_flags()
    }

    /// The faults since the last test, or before the first.
    pub fn take_faults(&mut self) -> Vec<Fault> {
        self.findings("outside any test").faults
    }

    /// Also shows the notes among them. `when` says of what time they are.
    fn findings(&mut self, when: &str) -> Findings {
        let findings = self.link.findings();
        for note in &findings.notes {
            say(format_args!("note: {}, {note}", one_line(when)));
        }
        findings
    }

    pub fn await_debugger(&mut self) -> Result<()> {
        self.link.await_debugger()
    }

    /// Whether another test can run here.
    pub fn is_answering(&self) -> bool {
        self.is_answering
    }

    fn next(&mut self, deadline: Option<Instant>) -> Result<Incoming> {
        loop {
            if let Some(piece) = self.pieces.pop_front() {
                return Ok(Incoming::Piece(piece));
            }
            match self.link.next(deadline)? {
                LinkEvent::Bytes(bytes) => self.pieces.extend(self.splitter.push(&bytes)),
                other => return Ok(Incoming::Link(other)),
            }
        }
    }

    fn request(&mut self, request: &Request) -> serde_json::Result<()> {
        self.link.send(format!("{}\n", serde_json::to_string(request)?).into_bytes());
        Ok(())
    }

    /// Tells `emit` what has run since the last call, if any lines are counted.
    pub fn report_counts(&mut self, during: CountedDuring, emit: &dyn Fn(Event)) {
        if self.plan.vm.coverage {
            // A test that has been given up may have left the kernel in order.
            let covered = self.link.take_coverage(Instant::now() + AGENT_GRACE);
            emit(Event::Covered(coverage::during(during.name(), covered.as_ref()).into()));
        }
        let wanted = &self.plan.vm.counter_files;
        if !wanted.is_empty() {
            let deadline = Instant::now() + AGENT_GRACE;
            let files = if self.is_answering { self.link.take_counts(wanted, deadline) } else { None };
            emit(Event::Counted(Counts { during, files }));
        }
    }

    /// Runs `job` to its end. `emit` hears of its progress.
    pub fn run(&mut self, job: &Job, emit: &dyn Fn(Event)) -> Attempt {
        let plan = self.plan;
        emit(Event::Started { index: job.index });
        let selected = || plan.runnable().map(|job| &job.test.name[..]).collect();
        let during = || CountedDuring::Test(job.test.name.clone());
        let counted = |files| emit(Event::Counted(Counts { during: during(), files }));
        let time_limit = plan.time_limit(job);
        let fault_seen = |fault| emit(Event::FaultSeen(fault));
        let boot = BootOrder {
            fault_seen: &fault_seen,
            vm: &plan.vm,
            time_limit,
            selected: &selected,
            counted: &counted,
        };
        if let Some(mut evidence) = plan.suite.adapter.run_at_boot(&job.test, &boot) {
            evidence
                .set_aside_subtests(&|name, number, is_inner| job.subtests.allows(name, number, is_inner));
            return Attempt::new(Evidence { name: job.test.name.clone(), number: job.number, ..evidence });
        }
        let work = match plan.suite.adapter.command(&job.test, &job.subtests) {
            Ok(work) => work,
            Err(error) => return Attempt::cannot_run(job, &error),
        };
        let attempt = match &plan.options.injector {
            Some(injector) => self.run_with_failures(job, &work, &**injector),
            None => self.carry_out(job, work, plan.suite.adapter.parser(&job.test), emit),
        };
        self.report_counts(during(), emit);
        attempt
    }

    /// Runs what is no test. `job` stands for it. It is of this `part` of the suite, which may not be the agent's.
    /// It may fail in the tests that are `failing`.
    pub fn run_errand(&mut self, part: &Suite, job: &Job, errand: Errand, failing: Failing) -> Attempt {
        let work = part.with_surroundings(errand.work.clone());
        self.carry_out(job, work, Some(Box::new(ErrandOutput::new(errand, failing))), &|_| {})
    }

    /// The same for a test that is a program.
    pub fn run_test_of(&mut self, part: &Suite, job: &Job) -> Attempt {
        match part.adapter.command(&job.test, &job.subtests) {
            Ok(work) => {
                self.carry_out(job, part.with_surroundings(work), part.adapter.parser(&job.test), &|_| {})
            }
            Err(error) => Attempt::cannot_run(job, &error),
        }
    }

    fn carry_out(
        &mut self,
        job: &Job,
        work: Work,
        parser: Option<Box<dyn Parser>>,
        emit: &dyn Fn(Event),
    ) -> Attempt {
        let plan = self.plan;
        self.orders_sent += 1;
        self.link.set_activity(&format!("{} of {}", job.test.name, plan.suite.name));
        let order = Order {
            id: self.orders_sent,
            test: job.test.name.clone(),
            work,
            subtests: job.subtests.clone(),
            verbosity: plan.options.policy.verbose,
            check_leaks: plan.in_vm() || job.test.serial,
            injection: job.injection.clone(),
            captures_packets: plan.options.policy.packets_dir.is_some() && plan.in_vm(),
            spares_strays: self.spares_strays,
        };
        if let Err(cause) = self.request(&Request::Run(order.into())) {
            return Attempt::cannot_run(
                job,
                &Error::usage(format_args!("it cannot be sent to the guest: {cause}")),
            );
        }

        let mut transcript = Transcript::new(plan, job, self.orders_sent, parser, emit);
        let cut_short_by = self.follow(job, &mut transcript, emit);
        self.is_answering = cut_short_by.is_none();
        let hang = (cut_short_by == Some(Cause::GuestHung))
            .then(|| Fault::observed(GUEST_HUNG, self.link.diagnose()));
        let mut findings = self.findings(&format!("during {}", job.test.name));
        findings.faults.extend(hang);
        // A retry or a known failure must not excuse a guest that went without a word.
        if let Some(Cause::GuestLost(how)) = &cut_short_by
            && findings.faults.is_empty()
        {
            findings.faults.push(Fault::observed(LOST, how.clone()));
        }
        transcript.finish(cut_short_by, findings)
    }

    /// Reads to the test's end. Returns what has come between, if the agent never said that it had ended.
    fn follow(&mut self, job: &Job, transcript: &mut Transcript, emit: &dyn Fn(Event)) -> Option<Cause> {
        let start = Instant::now();
        // By the host's clock, as nothing vouches for the guest's.
        let stop = self.plan.time_limit(job).and_then(|limit| start.checked_add(limit));
        let mut timers = Timers {
            slow: Some(start + SLOW).filter(|_| self.plan.options.place != Place::DebuggedVm),
            stop,
            give_up: stop.and_then(|stop| stop.checked_add(AGENT_GRACE)),
            has_oopsed: false,
        };
        while !transcript.has_ended() {
            let deadline = [timers.slow, timers.stop, timers.give_up].into_iter().flatten().min();
            let event = match self.next(deadline) {
                Ok(Incoming::Piece(piece)) => {
                    // The test has ended, and its capture may take long to come.
                    if matches!(piece, Piece::Record(Record::Packets(_))) && transcript.has_room_for_packets()
                    {
                        timers.give_up = timers.give_up.map(|time| time.max(Instant::now() + AGENT_GRACE));
                    }
                    transcript.take(piece);
                    continue;
                }
                Ok(Incoming::Link(event)) => event,
                Err(error) => return Some(Cause::GuestLost(error.to_string())),
            };
            match event {
                LinkEvent::Report(report, severity) => {
                    transcript.kernel_report(report);
                    if severity == Severity::Oops && timers.give_up.is_some() && !timers.has_oopsed {
                        timers.give_up = timers.give_up.min(Some(Instant::now() + AFTER_OOPS));
                        timers.has_oopsed = true;
                    }
                }
                LinkEvent::Deadline if deadline == timers.slow => {
                    timers.slow = None;
                    emit(Event::Slow { index: job.index, after: SLOW });
                }
                LinkEvent::Deadline if timers.make_up_for(self.link.stolen_time(start)) => {}
                LinkEvent::Deadline if deadline == timers.stop => {
                    timers.stop = None;
                    let _ = self.request(&Request::Stop);
                }
                LinkEvent::Deadline if timers.has_oopsed => {
                    transcript.note(&self.link.diagnose());
                    return Some(Cause::GuestLost("the kernel hung after an oops".into()));
                }
                LinkEvent::Deadline => return Some(Cause::GuestHung),
                LinkEvent::KernelDied => return Some(Cause::GuestLost("the kernel died".into())),
                LinkEvent::AgentGone(how) => return Some(Cause::AgentLost(how)),
                LinkEvent::OrderIsKnown(is_known) => transcript.set_order_is_known(is_known),
                LinkEvent::Bytes(_) => {}
            }
        }
        None
    }

    /// Lets the suite's program exit, and gives what the tests have set going in the kernel `linger` more to go wrong.
    pub fn end(&mut self, linger: Duration, emit: &dyn Fn(Event)) -> SessionEnd {
        let has_run_all =
            self.plan.elsewhere.is_empty() && self.orders_sent as usize == self.plan.runnable().count();
        let errand = self.plan.suite.adapter.wind_down(has_run_all).filter(|_| self.is_answering);
        let job = Job::standing_for(TestInfo::named(AT_EXIT));
        let exit = errand.map(|errand| self.run_errand(&self.plan.suite, &job, errand, Failing::new()));
        let (mut faults, exit) = exit.map_or((Vec::new(), None), |exit| (exit.faults, Some(exit.test)));
        faults.extend(self.settle(linger, emit));
        SessionEnd { faults, exit, writes: self.link.check_writes() }
    }

    fn settle(&mut self, linger: Duration, emit: &dyn Fn(Event)) -> Vec<Fault> {
        if !self.is_answering {
            return self.take_faults();
        }
        let deadline = Instant::now() + linger + AGENT_GRACE;
        let _ = self.request(&Request::Settle { millis: linger.as_millis() as u64 });
        let trouble = loop {
            match self.next(Some(deadline)) {
                Ok(Incoming::Piece(Piece::Record(Record::Settled))) => {
                    self.report_counts(CountedDuring::Settling, emit);
                    let has_answered = self.link.check_up(self.looks_for_leaks, Instant::now() + AGENT_GRACE);
                    break (!has_answered)
                        .then(|| Fault::observed(LOST_SETTLING, "its init did not answer".into()));
                }
                Ok(Incoming::Link(LinkEvent::KernelDied)) => {
                    break Some(Fault::observed(LOST_SETTLING, "the kernel died".into()));
                }
                Ok(Incoming::Link(LinkEvent::Deadline)) => {
                    break Some(Fault::observed(GUEST_HUNG, self.link.diagnose()));
                }
                Ok(Incoming::Link(LinkEvent::AgentGone(how))) => {
                    break Some(Fault::observed(LOST_SETTLING, how));
                }
                Err(error) => break Some(Fault::observed(LOST_SETTLING, error.to_string())),
                Ok(_) => {}
            }
        };
        let faults = self.take_faults();
        if faults.is_empty() { trouble.into_iter().collect() } else { faults }
    }
}
