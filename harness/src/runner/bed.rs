//! One kernel with an agent in it, which runs tests one after another.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use kernbed_results::{Event, Status, Test};
use kernbed_vm::internal::{Findings, Severity};
use kernbed_vm::{Error, Fault, Result};

use super::link::{Heard, Link, REBUILT, Target};
use super::plan::{Job, Plan};
use super::transcript::{Echo, Transcript};
use super::{blame, locks, nextest};
use crate::protocol::{self, Kind, Order, Piece, Request, Splitter};

/// A test that runs this long is pointed out.
const SLOW: Duration = Duration::from_secs(10);
/// What the agent may need beyond a test's limit, to end it and look for leaks.
const AGENT_GRACE: Duration = Duration::from_secs(15);
/// An oops can leave a lock held, so a test that has not ended by now never will.
const AFTER_OOPS: Duration = Duration::from_secs(10);
const START_LIMIT: Duration = Duration::from_secs(60);

const HUNG: &str = "the guest stopped answering";
const GONE: &str = "the guest was lost";
const LOST: &str = "the guest was lost while it was watched for late faults";

pub struct Bed<'a> {
    plan: &'a Plan,
    link: Box<dyn Link>,
    splitter: Splitter,
    pieces: VecDeque<Piece>,
    /// The agent can take another request.
    answering: bool,
    pub boot_faults: Vec<Fault>,
}

/// One run of a test, before anyone has been blamed for its faults.
pub struct Attempt {
    pub test: Test,
    pub faults: Vec<Fault>,
    /// The name and number of every subtest, those left out too.
    pub subtests_seen: Vec<(String, u32)>,
    pub ended: Instant,
}

impl<'a> Bed<'a> {
    pub fn start(plan: &'a Plan, target: &Target) -> Result<Self> {
        let key = format!("{:016x}", RandomState::new().hash_one(0));
        let (link, splitter) = (target.connect(plan, &key)?, Splitter::new(&protocol::marker(&key)));
        let mut bed =
            Self { plan, link, splitter, pieces: VecDeque::new(), answering: true, boot_faults: Vec::new() };
        let (deadline, mut said) = (Instant::now() + START_LIMIT, Vec::new());
        let cause = loop {
            match bed.next(Some(deadline))? {
                Ok(Piece::Record(Kind::Hello, identity))
                    if identity == protocol::binary_identity().as_bytes() =>
                {
                    bed.boot_faults = bed.link.findings().faults;
                    return if plan.args.vm.gdb { bed.link.await_debugger().map(|()| bed) } else { Ok(bed) };
                }
                Ok(Piece::Record(..)) => return Err(Error::infrastructure(REBUILT)),
                Ok(Piece::Output(bytes)) => said.extend(bytes.into_iter().take(4096 - said.len())),
                Err(Heard::AgentGone(how)) => break format!("it ended at once ({how})"),
                Err(Heard::KernelDied) => break "the kernel died".to_owned(),
                Err(Heard::Deadline) => break format!("it hung\n{}", bed.link.diagnose()),
                Err(_) => {}
            }
        };
        let error = Error::infrastructure("the test binary did not start")
            .detail(cause)
            .detail(String::from_utf8_lossy(&said));
        Err(bed.link.findings().faults.iter().fold(error, Error::detail))
    }

    /// The next piece of the agent's stream, or whatever else came first.
    fn next(&mut self, deadline: Option<Instant>) -> Result<Result<Piece, Heard>> {
        loop {
            if let Some(piece) = self.pieces.pop_front() {
                return Ok(Ok(piece));
            }
            match self.link.next(deadline)? {
                Heard::Bytes(bytes) => self.pieces.extend(self.splitter.push(&bytes)),
                other => return Ok(Err(other)),
            }
        }
    }

    fn request(&mut self, request: &Request) {
        self.link.send(
            format!("{}\n", serde_json::to_string(request).expect("a request is plain data")).into_bytes(),
        );
    }

    /// Whether another test can run here.
    pub fn is_answering(&self) -> bool {
        self.answering
    }

    /// Runs `job`, under the locks that it asks for. `emit` hears of its progress.
    pub fn run(&mut self, job: &Job, emit: &dyn Fn(Event)) -> Attempt {
        let plan = self.plan;
        let attempt = locks::holding(job.test, !plan.in_vm, || {
            if !plan.in_vm {
                // Others have had the kernel while we waited. nextest's processes each watch their own test.
                let earlier = self.link.findings().faults.into_iter().filter(|_| !nextest::is_active());
                earlier.for_each(|fault| emit(Event::FaultSeen(blame::record(&fault, None))));
            }
            emit(Event::Started { index: job.index });
            let live = |bytes: &[u8]| emit(Event::Output { index: job.index, bytes: bytes.to_vec() });
            let mut transcript =
                Transcript::new(job, &plan.suite, Some(&live as Echo).filter(|_| !plan.args.captures()));
            let (mut hang, mut loss) = (None, None);
            if let Some((status, reason)) = self.follow(job, &mut transcript, emit) {
                self.answering = false;
                hang = (status == Status::Timeout).then(|| Fault::observed(HUNG, self.link.diagnose()));
                loss = (status == Status::Crash).then(|| Fault::observed(GONE, reason.clone()));
                transcript.cut_short(status, reason);
            }
            let (mut test, subtests_seen) = transcript.finish(plan.timeout(job));
            let Findings { log, mut faults } = self.link.findings();
            test.kernel_log = log;
            // A retry or a known failure must not excuse a guest that went without a word.
            faults.extend(hang.or(loss.filter(|_| faults.is_empty())));
            Attempt { test, faults, subtests_seen, ended: Instant::now() }
        });
        attempt.unwrap_or_else(|error| Attempt::without_running(job, Status::Fail, error.to_string()))
    }

    /// Orders the test, and reads to its end. Returns the verdict if the agent never gave one.
    fn follow(
        &mut self,
        job: &Job,
        transcript: &mut Transcript,
        emit: &dyn Fn(Event),
    ) -> Option<(Status, String)> {
        let (start, timeout) = (Instant::now(), self.plan.timeout(job));
        self.request(&Request::Run(Order {
            test: job.test.name.into(),
            place: job.test.place(),
            work: job.test.work().cloned(),
            subtests: job.subtests.clone(),
            timeout_millis: timeout.map(|timeout| timeout.as_millis() as u64),
            verbosity: self.plan.args.verbose,
            check_leaks: self.plan.in_vm || job.test.serial,
        }));
        let mut limit = timeout.and_then(|timeout| start.checked_add(timeout.saturating_add(AGENT_GRACE)));
        let (mut slow, mut oopsed) = (Some(start + SLOW).filter(|_| !self.plan.args.vm.gdb), false);
        loop {
            match self.next([limit, slow].into_iter().flatten().min()) {
                Ok(Ok(piece)) if transcript.take(&piece) => return None,
                Ok(Err(Heard::Fault(Severity::Oops))) if limit.is_some() && !oopsed => {
                    (limit, oopsed) = (limit.min(Some(Instant::now() + AFTER_OOPS)), true);
                }
                Ok(Err(Heard::Deadline))
                    if slow.take().is_some_and(|slow| Some(slow) < limit || limit.is_none()) =>
                {
                    emit(Event::Slow { index: job.index, seconds: SLOW.as_secs() });
                }
                Ok(Err(Heard::Deadline)) if oopsed => {
                    transcript.note(&self.link.diagnose());
                    return Some((Status::Crash, "the kernel hung after an oops".into()));
                }
                Ok(Err(Heard::Deadline)) => return Some((Status::Timeout, HUNG.into())),
                Ok(Err(Heard::KernelDied)) => return Some((Status::Crash, "the kernel died".into())),
                Ok(Err(Heard::AgentGone(how))) => {
                    return Some((Status::Fail, format!("the process that runs the tests ended ({how})")));
                }
                Err(error) => return Some((Status::Crash, error.to_string())),
                Ok(_) => {}
            }
        }
    }

    /// Gives what the tests have set going in the kernel `linger` more to go wrong, and ends the bed.
    pub fn settle(mut self, linger: Duration) -> Vec<Fault> {
        let deadline = Instant::now() + linger + AGENT_GRACE;
        if !self.answering {
            return self.link.findings().faults;
        }
        self.request(&Request::Settle { millis: linger.as_millis() as u64 });
        let trouble = loop {
            match self.next(Some(deadline)) {
                Ok(Ok(Piece::Record(Kind::Settled, _)) | Err(Heard::KernelDied)) => break None,
                Ok(Err(Heard::Deadline)) => break Some(Fault::observed(HUNG, self.link.diagnose())),
                Ok(Err(Heard::AgentGone(how))) => break Some(Fault::observed(LOST, how)),
                Err(error) => break Some(Fault::observed(LOST, error.to_string())),
                Ok(_) => {}
            }
        };
        let faults = self.link.findings().faults;
        if faults.is_empty() { trouble.into_iter().collect() } else { faults }
    }
}

impl Attempt {
    pub fn without_running(job: &Job, status: Status, reason: String) -> Self {
        let test = Test { status, reason: Some(reason), ..job.blank() };
        Self { test, faults: Vec::new(), subtests_seen: Vec::new(), ended: Instant::now() }
    }
}
