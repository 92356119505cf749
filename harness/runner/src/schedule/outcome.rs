//! Makes verdicts of an attempt, under the run's rules for skips and selection.

use kernbed_results::{Cause, Evidence, Outcome, Pattern, Status, Test, Verdict};

use crate::options::{Options, Purpose};
use crate::plan::Plan;
use crate::session::Attempt;

pub fn of(plan: &Plan, attempt: &Attempt) -> Outcome {
    let options = &plan.options;
    let mut outcome = Outcome::default();
    for reported in &attempt.reported {
        let mut evidence = reported.evidence.clone();
        let name = &reported.evidence.name;
        // A kernel fault counts, whatever has caused it.
        if options.selection.includes(name, None) || evidence.faults().next().is_some() {
            evidence.set_aside_subtests(&|subtest, _, _| options.selection.includes(name, Some(subtest)));
            outcome.tests.push(decide(evidence, options));
        } else {
            outcome.left_out.push(evidence.to_test());
        }
    }

    let is_unselected = if plan.suite.adapter.reports_tests() {
        let is_named = options.selection.includes(&attempt.test.name, None);
        outcome.tests.is_empty() && (!outcome.left_out.is_empty() || !is_named)
    } else {
        has_no_selected_subtest(&attempt.test)
    };
    if is_unselected && options.purpose != Purpose::Show && !attempt.test.verdict().status.is_failure() {
        outcome.left_out.push(attempt.test.to_test());
        return outcome;
    }
    let mut test = decide(attempt.test.clone(), options);
    if plan.suite.adapter.reports_tests() {
        // It goes by the number that the next of its tests would have had.
        test.number = attempt.reported.len() as u32 + 1;
        test.reports_tests = true;
        if test.status == Status::Crash {
            test.reason = test.reason.map(|reason| format!("{reason}, during its test {}", test.number));
        }
    }
    outcome.tests.push(test);
    outcome
}

/// Whether it was run only for subtests that it turned out not to have, and has nothing else to say.
pub fn has_no_selected_subtest(test: &Evidence) -> bool {
    test.causes.contains(&Cause::NoSubtestSelected)
        && test.causes.iter().all(|cause| matches!(cause, Cause::NoSubtestSelected | Cause::Finished))
}

/// The test's verdict, with the skips that may not pass for one made failures.
fn decide(mut test: Evidence, options: &Options) -> Test {
    let Verdict { status, reason, .. } = test.verdict();
    let own_skip = reason.filter(|_| status == Status::Skip);
    let is_allowed =
        options.policy.allow_skips.iter().any(|glob| Pattern::glob(glob.trim()).matches(&test.name, 0));
    if options.policy.no_skips {
        let in_subtest = forbid_skips_in(&mut test.subtests);
        let in_subtest = in_subtest.map(|(name, reason)| format!("subtest {name} skipped: {reason}"));
        if let Some(what) = in_subtest.or(own_skip.map(|reason| format!("skipped: {reason}"))) {
            test.causes.push(Cause::ForbiddenSkip(format!("{what} (--no-skips forbids that)")));
        }
    } else if let Some(reason) = own_skip.filter(|_| !is_allowed && options.is_under_nextest()) {
        test.causes.push(Cause::ForbiddenSkip(format!(
            "skipped: {reason} (nextest would show that as a pass; to accept it, add \"{}\" to tests.allow-skips in kernbed.toml)",
            test.name
        )));
    }
    test.to_test()
}

/// Fails every subtest that skips. Returns the whole name and the reason of the first.
fn forbid_skips_in(subtests: &mut [Evidence]) -> Option<(String, String)> {
    let mut first = None;
    for subtest in subtests {
        let Verdict { status, reason, .. } = subtest.verdict();
        if let Some(reason) = reason.filter(|_| status == Status::Skip) {
            subtest.causes.push(Cause::ForbiddenSkip(reason.clone()));
            first.get_or_insert((subtest.name.clone(), reason));
        }
        if let Some((inner, reason)) = forbid_skips_in(&mut subtest.subtests) {
            first.get_or_insert((format!("{}/{inner}", subtest.name), reason));
        }
    }
    first
}
