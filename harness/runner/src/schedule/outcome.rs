//! Makes verdicts of an attempt, under the run's rules for skips and selection.

use std::collections::{HashMap, HashSet};

use kernbed_results::{Cause, Evidence, Outcome, Pattern, Status, THE_REST, Test, Verdict};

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
        outcome.tests.is_empty()
            && !options.selection.includes(&attempt.test.name, None)
            && options.selection.is_restricted()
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

/// Whether it has a failure that a retry could tell something about.
pub fn is_worth_a_retry(outcome: &Outcome, plan: &Plan) -> bool {
    let is_foreseen = |test: &Test| {
        let is_known = |subtest| {
            plan.options.expected.expectations.has_as_failing(&plan.suite.name, &test.name, subtest)
        };
        let mut failed = test.subtests.iter().filter(|subtest| subtest.status.is_failure());
        is_known(None) || test.only_subtests_failed && failed.all(|subtest| is_known(Some(&subtest.name)))
    };
    // A retry excuses no kernel fault.
    let has_fault = outcome.tests.iter().any(|test| !test.faults.is_empty());
    !has_fault && outcome.tests.iter().any(|test| test.status.is_failure() && !is_foreseen(test))
}

pub fn names_of_failures(outcome: &Outcome) -> HashSet<String> {
    outcome.tests.iter().filter(|test| test.status.is_failure()).map(|test| test.name.clone()).collect()
}

/// The outcome after a retry, in which each test that had failed knows of that.
///
/// A skip or a silence clears nothing: such a test keeps its failure. One that the retry has not come
/// to keeps its result, whatever that is.
pub fn after_retry(earlier: Outcome, mut again: Outcome) -> Outcome {
    let mut not_repeated = Vec::new();
    let mut places = places_by_name(&again.tests);
    // Where there are fewer results of a name than before, nothing tells which have come again.
    for (name, before) in places_by_name(&earlier.tests) {
        if places.get(&name).is_some_and(|now| now.len() < before.len()) {
            places.remove(&name);
        }
    }
    for test in earlier.tests {
        let Some(place) = places.get_mut(&test.name).and_then(Vec::pop) else {
            not_repeated.push(test);
            continue;
        };
        let later = &mut again.tests[place];
        if !test.status.is_failure() && !test.flaky {
            continue;
        }
        let passes = later.status == Status::Pass;
        if later.status == Status::Skip || passes && (test.flaky || lacks_what_failed(later, &test)) {
            *later = test;
        } else {
            later.supersede(test);
        }
    }
    // A command that reports tests stands after them.
    let before_the_last = again.tests.len().saturating_sub(1);
    again.tests.splice(before_the_last..before_the_last, not_repeated);
    again
}

/// Whether a subtest that failed in `earlier` has not passed in `later`.
fn lacks_what_failed(later: &Test, earlier: &Test) -> bool {
    let passed: HashSet<_> = later
        .subtests
        .iter()
        .filter(|subtest| subtest.status == Status::Pass)
        .map(|subtest| &subtest.name)
        .collect();
    let mut failed = earlier.subtests.iter().filter(|subtest| subtest.status.is_failure());
    failed.any(|subtest| subtest.name != THE_REST && !passed.contains(&subtest.name))
}

/// The places of the tests of each name, the first last.
fn places_by_name(tests: &[Test]) -> HashMap<String, Vec<usize>> {
    let mut places: HashMap<_, Vec<_>> = HashMap::new();
    for (place, test) in tests.iter().enumerate().rev() {
        places.entry(test.name.clone()).or_default().push(place);
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name, whether it fails, and the same of its subtests.
    type Sketch<'a> = (&'a str, bool, &'a [(&'a str, bool)]);

    fn outcome(tests: &[Sketch]) -> Outcome {
        let evidence =
            |name: &str, fails: bool| Evidence::finished(name, fails.then(|| Cause::Assertion("A".into())));
        let test = |(name, fails, subtests): &Sketch| {
            let subtests = subtests.iter().map(|(name, fails)| evidence(name, *fails)).collect();
            Evidence { subtests, ..evidence(name, *fails) }.to_test()
        };
        Outcome { tests: tests.iter().map(test).collect(), left_out: Vec::new() }
    }

    #[test]
    fn a_retry_clears_only_the_failures_that_it_shows_to_pass() {
        let failed = || outcome(&[("a", false, &[("x", false), ("y", true)])]);
        assert!(!after_retry(failed(), outcome(&[("a", false, &[("x", false), ("y", false)])])).failed());
        assert!(after_retry(failed(), outcome(&[("a", false, &[("x", false)])])).failed());
        let twins = outcome(&[("a", true, &[]), ("a", false, &[])]);
        assert!(after_retry(twins, outcome(&[("a", false, &[])])).failed());
    }
}
