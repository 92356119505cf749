//! Notes, while the tests run apart, what it will take to run them as the suite's own runner would.

use std::collections::BTreeMap;

use kernbed_protocol::note::TestInfo;
use kernbed_results::gate::EntryKind;
use kernbed_results::{Evidence, Outcome, Status, TOGETHER};

use super::together::{Remainder, Step, is_flaky_within, one_for_all};
use crate::options::Purpose;
use crate::plan::{Job, Plan};
use crate::suite::Together;

#[derive(Default)]
pub struct WholeSuite<'a> {
    /// The tests that are to run together, by their places in the suite's own list.
    members: BTreeMap<usize, &'a Job>,
    /// Those of them that fail, and that the others of their group may build on.
    failing: Vec<&'a str>,
    millis: u64,
    /// How each process that has run several tests has exited.
    exits: Vec<Evidence>,
    sessions: usize,
    /// The places in that list of the tests that have run, in the order in which they have.
    order: Vec<usize>,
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
        self.order.push(job.listed_at);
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
        self.members.insert(job.listed_at, job);
        self.millis += test.duration_ms;
    }

    fn take_in_other_shards(&mut self, plan: &'a Plan) {
        let baseline = plan.options.expected.baseline.as_ref();
        for job in plan.elsewhere.iter().filter(|job| job.ignored.is_none() && job.subtests.only.is_none()) {
            if is_known_to_fail(plan, job) {
                let before = baseline.and_then(|it| it.status_of(&plan.suite.name, &job.test.name));
                if !is_in_a_group(plan, job) || matches!(before, Some(Status::Timeout | Status::Crash)) {
                    continue;
                }
                self.failing.push(&job.test.name);
            }
            self.members.insert(job.listed_at, job);
            self.millis += plan.options.policy.timeout().as_millis() as u64 / 2;
        }
    }

    /// Every test has had its verdict.
    pub fn into_remainder(mut self, plan: &'a Plan) -> Remainder {
        let at_exit = one_for_all(self.exits.iter().cloned());
        if plan.options.purpose != Purpose::Judge || plan.options.selection.denies(TOGETHER) {
            return Remainder { at_exit, ..Remainder::default() };
        }
        self.take_in_other_shards(plan);
        let members = Vec::from_iter(self.members.into_values());
        let selected = Vec::from_iter(members.iter().map(|job| (&*job.test, &job.subtests)));
        let has_had_one_kernel = self.sessions == 1 && plan.elsewhere.is_empty() && !self.has_one_to_prove;
        let is_a_single_test = members.len() == 1 && self.exits.is_empty();
        let (steps, have_been_together) = match plan.suite.adapter.together(&selected, &self.failing) {
            Together::Never => (Vec::new(), true),
            Together::OneByOne => (
                Vec::from_iter(members.into_iter().cloned().map(Step::Test)),
                has_had_one_kernel && self.order.is_sorted(),
            ),
            Together::InErrands(errands) => {
                let timeout_secs = Some(plan.options.policy.timeout().as_secs() + 1 + 2 * self.millis / 1000);
                let job = Job::standing_for(TestInfo { timeout_secs, ..TestInfo::named(TOGETHER) });
                let steps = errands.into_iter().map(|errand| Step::Errand(job.clone(), errand.into()));
                (steps.collect(), has_had_one_kernel && self.exits.len() == 1)
            }
        };
        let is_news = !have_been_together && (steps.len() > 1 || !is_a_single_test);
        Remainder { steps, is_news, at_exit }
    }
}

/// Whether any part of it is.
fn is_known_to_fail(plan: &Plan, job: &Job) -> bool {
    plan.options.expected.expectations.has_within(EntryKind::Fail, &plan.suite.name, &job.test.name)
}

fn is_in_a_group(plan: &Plan, job: &Job) -> bool {
    plan.suite.adapter.group_of(&job.test).is_some()
}
