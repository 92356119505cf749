//! Finds the entries of the lists that match nothing. That can be told only at the end, since subtests
//! are known only once their tests have run.

use std::collections::HashMap;

use kernbed_messages::Error;
use kernbed_results::{Abort, Outcome, Status, TOGETHER};

use super::outcome::has_no_selected_subtest;
use crate::plan::{Job, Plan};
use crate::session::Attempt;
use crate::suite::Agent;

type Names = Vec<(String, u32)>;

#[derive(Default)]
pub struct SeenNames {
    /// By the test's name and number: all its subtests, if it came to them all.
    subtests: HashMap<(String, u32), Option<Names>>,
    /// Whether a test has run that was not selected only for subtests that it lacks.
    ran_something: bool,
}

impl SeenNames {
    pub fn note(&mut self, plan: &Plan, job: &Job, attempt: Attempt, outcome: &Outcome) {
        let status = attempt.test.verdict().status;
        let came_up_empty = has_no_selected_subtest(&attempt.test);
        self.ran_something |= !outcome.tests.is_empty() && !came_up_empty;
        if !plan.options.selection.is_given() {
            return;
        }
        let came_to_all = status == Status::Pass
            || came_up_empty
            || status == Status::Skip && !attempt.test.subtests.is_empty();
        // Another project's program says nothing of the subtests that it was told to leave out.
        let may_have_more =
            !job.subtests.except.is_empty() && matches!(plan.suite.adapter.agent(), Agent::Command(_));
        if came_to_all && !may_have_more {
            self.subtests.insert((job.test.name.clone(), job.number), Some(attempt.subtests_seen));
        }
        for reported in attempt.reported {
            let evidence = reported.evidence;
            self.subtests.insert((evidence.name.clone(), evidence.number), Some(evidence.subtest_names()));
        }
    }

    /// The entries that match nothing. It is an error if they have left nothing to run.
    pub fn unmatched(mut self, plan: &Plan) -> Result<Vec<String>, Abort> {
        for job in plan.all.iter().filter(|_| plan.options.selection.is_given()) {
            self.subtests.entry((job.test.name.clone(), job.number)).or_insert(None);
        }
        let tests =
            self.subtests.iter().map(|((name, number), subtests)| (&name[..], *number, subtests.as_deref()));
        let together = Some((TOGETHER, 0, None)).filter(|_| plan.options.selection.denies(TOGETHER));
        let stale = plan.options.selection.stale(tests.chain(together));
        // Another process, or another shard, may have what the lists are for.
        if self.ran_something || plan.options.is_under_nextest() || plan.options.policy.shard.is_some() {
            return Ok(stale.into_iter().map(String::from).collect());
        }
        let what = if plan.suite.adapter.reports_tests() { "test" } else { "subtest" };
        let error = Error::usage(format_args!("the selection leaves no {what} to run"))
            .details(stale.iter().take(10).map(|entry| format!("{entry} matches nothing")));
        let mut names: Vec<_> =
            self.subtests.values().flatten().flatten().map(|(name, _)| &name[..]).collect();
        names.sort_unstable();
        names.truncate(20);
        Err(Abort::NothingSelected(match &names[..] {
            _ if plan.suite.adapter.reports_tests() => {
                error.help("an entry names a result that the command prints")
            }
            [] => error.help("those tests have no subtests"),
            names => error.help(format_args!("among the subtests are: {}", names.join(", "))),
        }))
    }
}
