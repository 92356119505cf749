//! Finds the test that caused a kernel fault.
//!
//! A fault in a test's own process is that test's. One that surfaces elsewhere, in a worker or an
//! interrupt, may be any earlier test's, so the suspects are run again in pristine VMs, by halves.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use kernbed_protocol::note::TestInfo;
use kernbed_results::Cause;
use kernbed_vm::Fault;
use kernbed_vm::internal::Severity;

use super::fresh_kernels::{FreshKernels, Rerun};
use crate::plan::Job;
use crate::session::Attempt;

/// A rerun waits as long as the fault took to surface, and this much more.
const MARGIN: Duration = Duration::from_millis(500);
/// A fault that has taken longer gets no owner, and fails the run all the same.
const LATEST: Duration = Duration::from_secs(60);

/// A test that ran on the kernel that had a fault.
pub struct Suspect<'a> {
    pub job: &'a Job,
    pub attempt: Attempt,
    /// How long after its end a fault of its making surfaced.
    pub late_by: Option<Duration>,
}

/// A fault, and whose it has turned out to be.
struct Case<'a> {
    fault: &'a Fault,
    /// It surfaced after the last test had ended.
    after_last: bool,
    /// A place among the suspects.
    owner: Option<usize>,
}

/// Blames `suspects`, the tests of one session in order, for the faults that surfaced `during` the last
/// of them and `after` it. Returns those that have no owner.
pub fn assign(
    reruns: &dyn FreshKernels,
    suspects: &mut [Suspect],
    during: &[Fault],
    after: &[Fault],
) -> Vec<Fault> {
    let (last, surfaced) = (suspects.len() - 1, Instant::now());
    let mut search = Search { reruns, suspects, surfaced, replays: HashMap::new() };
    let mut cases = Vec::new();
    for (faults, after_last) in [(during, false), (after, true)] {
        for fault in faults {
            cases.push(Case { fault, after_last, owner: search.owner(fault, after_last) });
        }
    }

    // The last test may only have been in the way, and then its own verdict is still to be had,
    // unless it has already found something wrong.
    let is_its_own = |case: &Case| !case.after_last && case.owner == Some(last);
    let is_bystander = !during.is_empty() && !cases.iter().any(is_its_own);
    if is_bystander && !suspects[last].attempt.has_complained() {
        run_bystander_again(reruns, &mut suspects[last], &during[0]);
    }

    let mut unowned = Vec::new();
    for Case { fault, after_last, owner } in cases {
        // A bystander's second run may have brought the fault by itself.
        if !fault.is_of_the_boot() && suspects[owner.unwrap_or(last)].attempt.owns(fault.title()) {
            continue;
        }
        let Some(owner) = owner else {
            unowned.push(fault.clone());
            continue;
        };
        let suspect = &mut suspects[owner];
        let is_late = after_last || owner != last;
        if is_late {
            suspect.late_by = Some(surfaced.saturating_duration_since(suspect.attempt.ended));
        }
        suspect.attempt.blame_for(fault, is_late);
    }
    unowned
}

fn run_bystander_again(reruns: &dyn FreshKernels, suspect: &mut Suspect, fault: &Fault) {
    match reruns.attempt_after(&[], suspect.job, Rerun::ForAVerdict) {
        Ok(again) => suspect.attempt = Attempt { ended: suspect.attempt.ended, ..again },
        Err(error) => {
            let test = &mut suspect.attempt.test;
            test.causes.push(Cause::SuspectedOfFault(fault.title().into()));
            test.output +=
                &format!("it could not be run again, to see whether the fault is its own: {error}\n");
        }
    }
}

/// Whether the report names the test's process as the one that was running, and not merely interrupted.
fn is_in_own_process(fault: &Fault, job: &Job) -> bool {
    // A lock-up is always noticed from an interrupt.
    let interrupted = fault.report().contains("<IRQ>") && fault.severity() != Severity::LockUp;
    let comm = fault.report().split_once(" Comm: ").and_then(|(_, rest)| rest.split_whitespace().next());
    !interrupted && comm == Some(&TestInfo::process_name(&job.test.name))
}

struct Search<'a> {
    reruns: &'a dyn FreshKernels,
    suspects: &'a [Suspect<'a>],
    surfaced: Instant,
    /// The titles that each run of suspects has given.
    replays: HashMap<Range<usize>, Vec<String>>,
}

impl Search<'_> {
    fn owner(&mut self, fault: &Fault, after_last: bool) -> Option<usize> {
        let last = self.suspects.len() - 1;
        if fault.is_of_the_boot() {
            None
        } else if last == 0 || !after_last && is_in_own_process(fault, self.suspects[last].job) {
            Some(last)
        } else if self.reruns.has_pristine_kernels() {
            self.search_halves(fault, 0..self.suspects.len())
        } else {
            // All that is known is who was running.
            Some(last).filter(|_| !after_last)
        }
    }

    /// The one among `range` that causes `fault` all by itself. Later tests are tried first.
    fn search_halves(&mut self, fault: &Fault, range: Range<usize>) -> Option<usize> {
        let middle = range.start + range.len() / 2;
        for half in [middle..range.end, range.start..middle] {
            if !self.replay(half.clone()).iter().any(|title| title == fault.title()) {
                continue;
            }
            let owner = if half.len() == 1 { Some(half.start) } else { self.search_halves(fault, half) };
            if owner.is_some() {
                return owner;
            }
        }
        None
    }

    fn replay(&mut self, range: Range<usize>) -> &[String] {
        let suspects = &self.suspects[range.clone()];
        let took = suspects.last().map(|last| self.surfaced.saturating_duration_since(last.attempt.ended));
        let jobs: Vec<_> = suspects.iter().map(|suspect| suspect.job).collect();
        self.replays
            .entry(range)
            .or_insert_with(|| self.reruns.replay(&jobs, took.unwrap_or_default().min(LATEST) + MARGIN))
    }
}
