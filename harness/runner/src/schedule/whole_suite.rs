//! Finds the failures that are no single test's, and that the suite's own runner would show.
//!
//! That runs its tests in one process, where one can spoil another, and fails if the process then exits badly.

use std::collections::BTreeMap;

use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_results::gate::EntryKind;
use kernbed_results::{Evidence, Outcome, SubtestFilter, TOGETHER, Test};

use super::fresh_kernels::FreshKernels;
use crate::options::Purpose;
use crate::plan::{Job, Plan};

#[derive(Default)]
pub struct WholeSuite<'a> {
    /// The tests that can be counted on not to fail, by their places in the suite's own list.
    steady: BTreeMap<usize, &'a TestInfo>,
    millis: u64,
    /// How each process that has run several tests has exited.
    exits: Vec<Evidence>,
    sessions: usize,
}

impl<'a> WholeSuite<'a> {
    pub fn note_exit(&mut self, exit: Option<Evidence>) {
        self.sessions += 1;
        self.exits.extend(exit);
    }

    pub fn note_outcome(&mut self, plan: &Plan, job: &'a Job, outcome: &Outcome) {
        let expectations = &plan.options.expected.expectations;
        let is_listed_as_flaky = |test: &Test| {
            let mut parts =
                [None].into_iter().chain(test.subtests.iter().map(|subtest| Some(&subtest.name[..])));
            parts.any(|subtest| expectations.has(EntryKind::Flaky, &plan.suite.name, &test.name, subtest))
        };
        let is_steady = |test: &&Test| !test.status.is_failure() && !test.flaky && !is_listed_as_flaky(test);
        if let Some(test) =
            outcome.tests.last().filter(|_| job.subtests == SubtestFilter::default()).filter(is_steady)
        {
            self.steady.insert(job.listed_at, &job.test);
            self.millis += test.duration_ms;
        }
    }

    /// The test that stands for them, if there are any. Every other test has had its verdict.
    pub fn failure(self, plan: &Plan, kernels: &dyn FreshKernels) -> Result<Option<Test>> {
        let have_been_together = self.sessions == 1 && self.exits.len() == 1;
        let is_wanted = plan.options.purpose == Purpose::Judge && !plan.options.selection.denies(TOGETHER);
        let errands = plan.suite.adapter.together(&Vec::from_iter(self.steady.into_values()));
        if have_been_together || !is_wanted || errands.is_empty() {
            return Ok(self.exits.iter().map(Evidence::to_test).find(|test| test.status.is_failure()));
        }
        // A process that has had only some of the tests may be right to fail, as for too little coverage.
        let timeout_secs = Some(plan.options.policy.timeout().as_secs() + 1 + 2 * self.millis / 1000);
        let job = Job::standing_for(TestInfo { timeout_secs, ..TestInfo::named(TOGETHER) });
        let mut failed: Option<Evidence> = None;
        for errand in errands {
            let mut evidence = kernels.run_errand(&job, errand.clone())?.test;
            for _ in 0..plan.options.policy.retries() {
                if evidence.verdict().status.is_failure() && evidence.faults().next().is_none() {
                    evidence = kernels.run_errand(&job, errand.clone())?.test;
                }
            }
            match &mut failed {
                _ if !evidence.verdict().status.is_failure() => {}
                Some(first) => {
                    first.causes.extend(evidence.causes);
                    first.output += &evidence.output;
                }
                None => failed = Some(evidence),
            }
        }
        Ok(failed.as_ref().map(Evidence::to_test))
    }
}
