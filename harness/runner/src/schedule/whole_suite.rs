//! Finds the failures that are no single test's, and that the suite's own runner would show.
//!
//! That runs its tests in one process, where one can spoil another, and fails if the process then exits badly.

use std::collections::BTreeMap;

use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_results::gate::{ATTEMPTS_AT_A_FLAKY_TEST, EntryKind};
use kernbed_results::{Cause, Evidence, Outcome, Reruns, Status, TOGETHER, Test};

use super::fresh_kernels::FreshKernels;
use crate::options::Purpose;
use crate::plan::{Job, Plan};
use crate::suite::Selected;

#[derive(Default)]
pub struct WholeSuite<'a> {
    /// The tests that are to run together, by their places in the suite's own list.
    members: BTreeMap<usize, Selected<'a>>,
    /// Those of them that fail, and that the others of their group may build on.
    failing: Vec<&'a str>,
    millis: u64,
    /// How each process that has run several tests has exited.
    exits: Vec<Evidence>,
    sessions: usize,
    /// One of the members has passed only in a rerun.
    has_one_to_prove: bool,
}

impl<'a> WholeSuite<'a> {
    pub fn note_exit(&mut self, exit: Option<Evidence>) {
        self.sessions += 1;
        self.exits.extend(exit);
    }

    pub fn note_outcome(
        &mut self,
        plan: &Plan,
        job: &'a Job,
        outcome: &Outcome,
        has_only_failed_checks: bool,
    ) {
        let Some(test) = outcome.tests.last().filter(|_| job.subtests.only.is_none()) else { return };
        let has_passed_since = test.reruns.as_ref().is_some_and(|reruns| reruns.passes > 0);
        let is_excused = has_passed_since && test.faults.is_empty() && is_flaky_within(plan, &test.name);
        if (!test.status.is_failure() || is_excused) && !is_known_to_fail(plan, job) {
            self.has_one_to_prove |= is_excused || test.flaky;
        } else if has_only_failed_checks && test.faults.is_empty() && is_in_a_group(plan, job) {
            self.failing.push(&job.test.name);
        } else {
            return;
        }
        self.members.insert(job.listed_at, (&job.test, &job.subtests));
        self.millis += test.duration_ms;
    }

    /// Leaves it to the shard that has the first test to run those of all shards together.
    fn take_in_other_shards(&mut self, plan: &'a Plan) {
        let others = plan.elsewhere.iter().filter(|job| job.ignored.is_none());
        let first_own = plan.runnable().map(|job| job.number).min();
        if others.clone().any(|job| Some(job.number) < first_own) {
            return self.members.clear();
        }
        let baseline = plan.options.expected.baseline.as_ref();
        for job in others.filter(|job| job.subtests.only.is_none()) {
            if is_known_to_fail(plan, job) {
                let before = baseline.and_then(|it| it.status_of(&plan.suite.name, &job.test.name));
                if !is_in_a_group(plan, job) || matches!(before, Some(Status::Timeout | Status::Crash)) {
                    continue;
                }
                self.failing.push(&job.test.name);
            }
            self.members.insert(job.listed_at, (&job.test, &job.subtests));
            self.millis += plan.options.policy.timeout().as_millis() as u64 / 2;
        }
    }

    /// The tests that stand for those failures. Every other test has had its verdict.
    pub fn failures(mut self, plan: &'a Plan, kernels: &dyn FreshKernels) -> Result<Vec<Test>> {
        let at_exit = one_for_all(self.exits.iter().cloned());
        let have_been_together = self.sessions == 1
            && self.exits.len() == 1
            && plan.elsewhere.is_empty()
            && !self.has_one_to_prove;
        if have_been_together
            || plan.options.purpose != Purpose::Judge
            || plan.options.selection.denies(TOGETHER)
        {
            return Ok(Vec::from_iter(at_exit));
        }
        self.take_in_other_shards(plan);
        let timeout_secs = Some(plan.options.policy.timeout().as_secs() + 1 + 2 * self.millis / 1000);
        let job = Job::standing_for(TestInfo { timeout_secs, ..TestInfo::named(TOGETHER) });
        let mut results = Vec::new();
        let mut most_attempts = 1;
        for errand in plan.suite.adapter.together(&Vec::from_iter(self.members.into_values()), &self.failing)
        {
            let (mut evidence, mut attempts) = (kernels.run_errand(&job, errand.clone())?.test, 1);
            while attempts < attempts_after(plan, &evidence) {
                (evidence, attempts) = (kernels.run_errand(&job, errand.clone())?.test, attempts + 1);
            }
            most_attempts =
                most_attempts.max(if evidence.verdict().status.is_failure() { attempts } else { 1 });
            results.push(evidence);
        }
        let reruns = (most_attempts > 1).then(|| Reruns {
            attempts: most_attempts,
            passes: 0,
            fails_after: Vec::new(),
        });
        let together = one_for_all(results.into_iter()).map(|test| Test { reruns, ..test });
        let is_news = |test: &Test| at_exit.as_ref().is_none_or(|exit| exit.reason != test.reason);
        Ok([together.filter(is_news), at_exit].into_iter().flatten().collect())
    }
}

fn is_flaky_within(plan: &Plan, test: &str) -> bool {
    plan.options.expected.expectations.has_within(EntryKind::Flaky, &plan.suite.name, test)
}

/// How many a run of several tests gets in all, if the last has left this `evidence`.
fn attempts_after(plan: &Plan, evidence: &Evidence) -> u32 {
    if !evidence.verdict().status.is_failure() || evidence.faults().next().is_some() {
        return 1;
    }
    let culprits = Vec::from_iter(evidence.causes.iter().filter_map(|cause| match cause {
        Cause::FailedAmongOthers(name) => Some(&name[..]),
        _ => None,
    }));
    let is_excused = |name: &&str| {
        let (test, subtest) =
            name.split_once('/').map_or((*name, None), |(test, subtest)| (test, Some(subtest)));
        let is_only_around = culprits.iter().any(|other| other.starts_with(&format!("{name}/")));
        let is_listed = |test, subtest| {
            plan.options.expected.expectations.has(EntryKind::Flaky, &plan.suite.name, test, subtest)
        };
        is_only_around || is_listed(name, None) || is_listed(test, subtest)
    };
    let may_be_chance =
        is_flaky_within(plan, TOGETHER) || !culprits.is_empty() && culprits.iter().all(is_excused);
    match plan.options.policy.retries {
        Some(0) => 1,
        _ if may_be_chance => ATTEMPTS_AT_A_FLAKY_TEST,
        retries => retries.unwrap_or(0).saturating_add(1),
    }
}

/// Whether any part of it is.
fn is_known_to_fail(plan: &Plan, job: &Job) -> bool {
    plan.options.expected.expectations.has_within(EntryKind::Fail, &plan.suite.name, &job.test.name)
}

fn is_in_a_group(plan: &Plan, job: &Job) -> bool {
    plan.suite.adapter.group_of(&job.test).is_some()
}

/// One test with the failures of all these `results`, if they have any.
fn one_for_all(results: impl Iterator<Item = Evidence>) -> Option<Test> {
    let mut failed = results.filter(|evidence| evidence.verdict().status.is_failure());
    let mut first = failed.next()?;
    for evidence in failed {
        first.causes.extend(evidence.causes);
        first.output += &evidence.output;
    }
    Some(first.to_test())
}
