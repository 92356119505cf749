//! One run of one test: what was seen of it, and the faults whose owner is still to be found.

use std::collections::HashSet;
use std::time::Instant;

use kernbed_messages::Error;
use kernbed_results::{Cause, Evidence};
use kernbed_vm::Fault;

use crate::causes::caused;
use crate::plan::Job;

pub struct Attempt {
    pub test: Evidence,
    /// The tests that its program has reported, if it is one that does.
    pub reported: Vec<ReportedTest>,
    /// The titles of the kernel's reports that began after the last of those.
    pub later_titles: HashSet<String>,
    /// The faults that surfaced while it ran. They may be an earlier test's.
    pub faults: Vec<Fault>,
    /// The whole name and the number of every subtest, those left out too.
    pub subtests_seen: Vec<(String, u32)>,
    /// Its process has exited with 0, or has answered and stays for the next test.
    pub has_ended_well: bool,
    /// The kernel has failed a call of its, as it was asked to.
    pub has_injected: bool,
    /// A process of its could not be killed after that.
    pub is_stuck: bool,
    /// A file in the format pcapng, if its packets were captured.
    pub packets: Vec<u8>,
    pub ended: Instant,
}

pub struct ReportedTest {
    pub evidence: Evidence,
    /// The titles of the kernel's reports that began while it ran.
    pub titles: HashSet<String>,
}

impl Attempt {
    pub fn new(test: Evidence) -> Self {
        Self {
            test,
            reported: Vec::new(),
            later_titles: HashSet::new(),
            faults: Vec::new(),
            subtests_seen: Vec::new(),
            has_ended_well: false,
            has_injected: false,
            is_stuck: false,
            packets: Vec::new(),
            ended: Instant::now(),
        }
    }

    pub fn cannot_run(job: &Job, error: &Error) -> Self {
        let output = error.explanation().map(|line| format!("  {line}\n")).collect();
        Self::new(Evidence {
            causes: vec![Cause::Harness(error.summary().into())],
            output,
            ..job.blank_evidence()
        })
    }

    pub fn skipped(job: &Job, reason: &str) -> Self {
        Self::new(Evidence {
            causes: vec![Cause::Skip(reason.into()), Cause::Finished],
            ..job.blank_evidence()
        })
    }

    fn all_evidence(&self) -> impl Iterator<Item = &Evidence> {
        self.reported.iter().map(|reported| &reported.evidence).chain([&self.test])
    }

    /// Whether a fault of this title has been laid on it.
    pub fn owns(&self, title: &str) -> bool {
        self.all_evidence().flat_map(Evidence::faults).any(|fault| fault.title == title)
    }

    pub fn has_complained(&self) -> bool {
        self.all_evidence().any(Evidence::has_complained)
    }

    /// Whether nothing has gone wrong but what its program has reported.
    pub fn has_only_failed_checks(&self) -> bool {
        let is_of_a_check = |cause: &Cause| matches!(cause, Cause::ReportedFailure(_) | Cause::Finished);
        self.has_ended_well && self.faults.is_empty() && self.test.causes.iter().all(is_of_a_check)
    }

    /// Whether any other tests of its process would have run after its failure.
    pub fn has_spared_its_process(&self) -> bool {
        let was_killed = self.test.causes.iter().any(|cause| matches!(cause, Cause::Signal(_)));
        self.has_only_failed_checks() || self.test.causes.contains(&Cause::Contained) && !was_killed
    }

    /// Lays `fault` on the test, or on those of its reported tests during which it came. `late` says that
    /// the test had ended by then.
    pub fn blame_for(&mut self, fault: &Fault, late: bool) {
        let cause = caused(fault, late);
        let mut has_owner = false;
        for reported in self.reported.iter_mut().filter(|reported| reported.titles.contains(fault.title())) {
            reported.evidence.causes.push(cause.clone());
            has_owner = true;
        }
        if !has_owner || self.later_titles.contains(fault.title()) {
            self.test.causes.push(cause);
        }
    }
}
