//! Finds the test that caused a kernel fault.
//!
//! A fault in a test's own process is that test's. One that surfaces elsewhere, in a worker or an
//! interrupt, may be any earlier test's, so the suspects are run again in pristine VMs, by halves.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use kernbed_results::{Status, Test};
use kernbed_vm::Fault;
use kernbed_vm::internal::Severity;

use super::plan::Job;
use super::schedule::Scheduler;

/// A rerun waits as long as the fault took to surface, and this much more.
const MARGIN: Duration = Duration::from_millis(500);

/// A test that ran on the kernel that had a fault.
pub struct Suspect<'a> {
    pub job: &'a Job,
    pub test: Test,
    pub ended: Instant,
    /// How long after that a fault of its making surfaced.
    pub late_by: Option<Duration>,
}

pub fn record(fault: &Fault, owner: Option<&str>) -> kernbed_results::Fault {
    kernbed_results::Fault {
        title: fault.title().into(),
        report: fault.report().into(),
        owner: owner.map(Into::into),
    }
}

/// Fails `test` for `fault`. `late` says that the test had ended by then.
pub fn convict(test: &mut Test, fault: &Fault, late: bool) {
    if test.faults.is_empty() {
        // An oops kills the process that it strikes, and worse ends the VM.
        let struck = fault.severity() >= Severity::Oops && !late && test.failures.is_empty();
        test.only_faults = !test.status.is_failure() || struck;
        test.reason = Some(format!(
            "kernel fault{}: {}",
            if late { " after the test had ended" } else { "" },
            fault.title()
        ));
    }
    test.status = match test.status {
        _ if fault.severity() >= Severity::LockUp => Status::Crash,
        Status::Timeout | Status::Crash => test.status,
        _ => Status::Fail,
    };
    test.flaky = false;
    test.faults.push(record(fault, Some(&test.name)));
}

/// The result to report if the run is interrupted before the blame is settled.
pub fn provisional(test: &Test, faults: &[Fault]) -> Test {
    let mut test = test.clone();
    if let Some(fault) = faults.first() {
        test.fail(format!("it was running when the kernel had a fault: {}", fault.title()));
    }
    test
}

/// Blames `batch`, the tests of one bed in order, for the faults that surfaced `during` the last
/// of them and `after` it. Returns those that have no owner.
pub fn assign(scheduler: &Scheduler, batch: &mut [Suspect], during: &[Fault], after: &[Fault]) -> Vec<Fault> {
    let (last, surfaced) = (batch.len() - 1, Instant::now());
    let mut inquiry = Inquiry { scheduler, batch, surfaced, replays: HashMap::new() };
    let mut verdicts = Vec::new();
    for (fault, late) in
        during.iter().map(|fault| (fault, false)).chain(after.iter().map(|fault| (fault, true)))
    {
        let owner = if last == 0 || !late && is_in_own_process(fault, batch[last].job) {
            Some(last)
        } else if scheduler.plan.in_vm {
            inquiry.search_halves(fault, 0..batch.len())
        } else {
            // The machine's own kernel cannot be had pristine, so all that is known is who was running.
            Some(last).filter(|_| !late)
        };
        verdicts.push((fault, late, owner));
    }

    // The last test may only have been in the way, and then its own verdict is still to be had,
    // unless it has already failed an assertion.
    let bystander =
        !during.is_empty() && verdicts.iter().all(|(_, late, owner)| *late || *owner != Some(last));
    if let Some(suspect) = batch.last_mut().filter(|suspect| bystander && suspect.test.failures.is_empty()) {
        suspect.test = scheduler.attempt_alone(suspect.job).unwrap_or_else(|error| {
            let mut test = provisional(&suspect.test, during);
            test.output +=
                &format!("it could not be run again, to see whether the fault is its own: {error}\n");
            test
        });
    }
    let mut unowned = Vec::new();
    for (fault, late, owner) in verdicts {
        match owner {
            Some(owner) if batch[owner].test.faults.iter().any(|known| known.title == fault.title()) => {}
            Some(owner) => {
                let suspect = &mut batch[owner];
                suspect.late_by =
                    (late || owner != last).then(|| surfaced.saturating_duration_since(suspect.ended));
                convict(&mut suspect.test, fault, suspect.late_by.is_some());
            }
            None if batch[last].test.faults.iter().any(|known| known.title == fault.title()) => {}
            None => unowned.push(fault.clone()),
        }
    }
    unowned
}

/// Whether the report names the test's process as the one that was running, and not merely interrupted.
fn is_in_own_process(fault: &Fault, job: &Job) -> bool {
    // A lock-up is always noticed from an interrupt.
    let interrupted = fault.report().contains("<IRQ>") && fault.severity() != Severity::LockUp;
    let comm = fault.report().split_once(" Comm: ").and_then(|(_, rest)| rest.split_whitespace().next());
    !interrupted && comm == Some(&job.test.comm())
}

struct Inquiry<'a> {
    scheduler: &'a Scheduler<'a>,
    batch: &'a [Suspect<'a>],
    surfaced: Instant,
    /// The titles that each run of suspects has given.
    replays: HashMap<Range<usize>, Vec<String>>,
}

impl Inquiry<'_> {
    /// The one among `suspects` that causes `fault` all by itself. Later tests are tried first.
    fn search_halves(&mut self, fault: &Fault, suspects: Range<usize>) -> Option<usize> {
        let middle = suspects.start + suspects.len() / 2;
        [middle..suspects.end, suspects.start..middle].into_iter().find_map(|half| match half.len() {
            _ if !self.replay(half.clone()).iter().any(|title| title == fault.title()) => None,
            1 => Some(half.start),
            _ => self.search_halves(fault, half),
        })
    }

    fn replay(&mut self, suspects: Range<usize>) -> &[String] {
        let batch = &self.batch[suspects.clone()];
        let linger =
            batch.last().map_or(Duration::ZERO, |last| self.surfaced.saturating_duration_since(last.ended))
                + MARGIN;
        self.replays.entry(suspects).or_insert_with(|| {
            // With no VM to try it in, the fault stays unowned, and still fails the run.
            let Ok(mut bed) = self.scheduler.new_bed() else { return Vec::new() };
            let mut faults = Vec::new();
            for suspect in batch {
                if faults.is_empty() && bed.is_answering() {
                    faults = bed.run(suspect.job, &|_| {}).faults;
                }
            }
            faults.extend(bed.settle(if faults.is_empty() { linger } else { Duration::ZERO }));
            faults.iter().map(|fault| fault.title().to_owned()).collect()
        })
    }
}
