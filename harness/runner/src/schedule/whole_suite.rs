//! Notes, while the tests run apart, what it will take to run them as the suite's own runner would.

use std::collections::BTreeMap;

use kernbed_protocol::note::TestInfo;
use kernbed_results::{Evidence, Outcome, Status, TOGETHER};

use super::together::{Remainder, Step, failures_in, is_flaky_within, one_for_all};
use crate::plan::{Job, Plan};
use crate::suite::{Failing, Together};
use kernbed_results::gate::ExpectationFiles;

#[derive(Default)]
pub struct WholeSuite<'a> {
    /// The tests that are to run together, by their places in the suite's own list.
    members: BTreeMap<usize, &'a Job>,
    failing: Failing,
    millis: u64,
    /// How each process that has run several tests has exited.
    exits: Vec<Evidence>,
    sessions: usize,
    /// The session and the place in that list of each member, in the order in which they have run.
    order: Vec<(usize, usize)>,
    /// One of the members has passed only in a rerun.
    has_one_to_prove: bool,
}

impl<'a> WholeSuite<'a> {
    /// Gives a number for the session that has ended.
    pub fn note_exit(&mut self, exit: Option<Evidence>) -> usize {
        self.sessions += 1;
        self.exits.extend(exit);
        self.sessions
    }

    pub fn note_outcome(
        &mut self,
        plan: &Plan,
        (job, session): (&'a Job, usize),
        outcome: &Outcome,
        has_spared_its_process: bool,
    ) {
        let Some(test) = outcome.tests.last().filter(|_| job.subtests.only.is_none()) else { return };
        let has_passed_since = test.reruns.as_ref().is_some_and(|reruns| reruns.passes > 0);
        let is_excused = has_passed_since && test.faults.is_empty() && is_flaky_within(plan, &test.name);
        let lets_others_go_on = test.status == Status::Fail
            && test.faults.is_empty()
            && (has_spared_its_process || plan.has_a_process_for_each_test());
        if !test.status.is_failure() || is_excused {
            self.has_one_to_prove |= is_excused || test.flaky;
        } else if lets_others_go_on {
            self.failing.extend(failures_in(test));
        } else {
            return;
        }
        self.take_in_known_failures(plan, job);
        self.members.insert(job.listed_at, job);
        self.order.push((session, job.listed_at));
        self.millis += test.duration_ms;
    }

    fn take_in_known_failures(&mut self, plan: &Plan, job: &Job) {
        let ExpectationFiles { expectations, baseline, .. } = &*plan.options.expected;
        let (suite, name) = (&plan.suite.name, &job.test.name);
        self.failing.extend(expectations.names_as_failing(suite, name, None).then(|| name.clone()));
        if plan.is_known_to_fail(job) {
            self.failing.extend(baseline.iter().flat_map(|it| it.failures_within(suite, name)));
        }
    }

    fn take_in_other_shards(&mut self, plan: &'a Plan) {
        let baseline = plan.options.expected.baseline.as_ref();
        for job in plan.elsewhere.iter().filter(|job| job.ignored.is_none() && job.subtests.only.is_none()) {
            if plan.is_known_to_fail(job) {
                let spares_its_process = plan.has_a_process_for_each_test()
                    || baseline.is_some_and(|it| it.blames_its_subtests(&plan.suite.name, &job.test.name));
                let may_join = plan.is_in_a_group(job) || baseline.is_some() && spares_its_process;
                if !may_join || plan.is_known_to_end_its_guest(job) {
                    continue;
                }
                self.take_in_known_failures(plan, job);
            }
            self.members.insert(job.listed_at, job);
            self.millis += plan.options.policy.timeout().as_millis() as u64 / 2;
        }
    }

    /// Every test has had its verdict.
    pub fn into_remainder(mut self, plan: &'a Plan) -> Remainder {
        let at_exit = one_for_all(self.exits.iter().cloned());
        if !plan.must_run_together() {
            return Remainder { at_exit, ..Remainder::default() };
        }
        self.take_in_other_shards(plan);
        let members = Vec::from_iter(self.members.into_values());
        let selected = Vec::from_iter(members.iter().map(|job| (&*job.test, &job.subtests)));
        let has_had_one_session = self.order.windows(2).all(|pair| pair[0].0 == pair[1].0);
        // In any other run, what a test has left running has been ended before the next.
        let has_had_one_kernel =
            plan.is_one_run() && has_had_one_session && self.order.is_sorted() && !self.has_one_to_prove;
        // A package's only test has been run by its name, and its own runner would name none.
        let is_a_single_test = members.len() == 1
            && self.exits.is_empty()
            && (plan.all.len() > 1 || plan.has_a_process_for_each_test());
        let (steps, have_been_together) = match plan.suite.adapter.together(&selected, &self.failing) {
            Together::Never => (Vec::new(), true),
            Together::OneByOne => {
                (Vec::from_iter(members.into_iter().cloned().map(Step::Test)), has_had_one_kernel)
            }
            Together::InErrands(errands) | Together::InOneProcess(errands) => {
                let timeout_secs = Some(plan.options.policy.timeout().as_secs() + 1 + 2 * self.millis / 1000);
                let job = Job::standing_for(TestInfo { timeout_secs, ..TestInfo::named(TOGETHER) });
                let steps = errands.into_iter().map(|errand| Step::Errand(job.clone(), errand.into()));
                (steps.collect(), has_had_one_kernel && self.exits.len() == 1)
            }
        };
        let is_news = !have_been_together && (steps.len() > 1 || !is_a_single_test);
        Remainder { steps, failing: self.failing, is_news, at_exit }
    }
}
