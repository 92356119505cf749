//! Runs a test that has failed again. That explains its failure, and removes it only where the user has set `retries`.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use kernbed_messages::Result;
use kernbed_results::gate::{ATTEMPTS_AT_A_FLAKY_TEST, Attempts, EntryKind, Failed};
use kernbed_results::{Fault, Outcome, Status, THE_REST, Test};

use super::fresh_kernels::{FreshKernels, Rerun};
use super::outcome;
use crate::options::Purpose;
use crate::plan::{Job, Plan};

/// So often is a test run in all, once it has both failed and passed. None but the second begins after that time.
const ATTEMPTS_TO_EXPLAIN: u32 = 5;
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(60);

/// The final outcome of `job`, whose `first` came after `ran_before` in one kernel.
pub fn run_again(
    plan: &Plan,
    kernels: &dyn FreshKernels,
    job: &Job,
    first: Outcome,
    ran_before: &[&Job],
) -> Result<Outcome> {
    if !first.failed() {
        return Ok(first);
    }
    let builds_on = ran_before.iter().copied().filter(|other| plan.are_of_one_group(other, job)).collect();
    let reruns = Rerunner { plan, kernels, job, builds_on };
    let is_foreseen =
        first.tests.iter().all(|test| !test.status.is_failure() || plan.options.foreseen.has(test));
    match plan.options.policy.retries {
        Some(0) => Ok(first),
        None if plan.options.purpose == Purpose::Show => Ok(first),
        None if is_foreseen => Ok(first),
        Some(retries) => {
            Ok(reruns.tell_if_flaky(Attempts::new(reruns.retry(first, retries)?))?.into_outcome(&[]))
        }
        None => reruns.explain(first, ran_before),
    }
}

struct Rerunner<'a> {
    plan: &'a Plan,
    kernels: &'a dyn FreshKernels,
    job: &'a Job,
    /// They come before it in each run that can give it a pass.
    builds_on: Vec<&'a Job>,
}

impl Rerunner<'_> {
    fn run_after(&self, earlier: &[&Job]) -> Result<Outcome> {
        let why =
            if self.plan.options.policy.retries.is_some() { Rerun::ForAVerdict } else { Rerun::ToExplain };
        Ok(outcome::of(self.plan, &self.kernels.attempt_after(earlier, self.job, why)?))
    }

    fn is_listed(&self, kind: EntryKind, failed: &Failed) -> bool {
        self.plan.options.expected.expectations.has(kind, &self.plan.suite.name, failed.test, failed.subtest)
    }

    /// The failures that another attempt could tell something about. None can excuse a kernel fault that no entry does.
    fn in_doubt<'b>(&self, attempts: &'b Attempts) -> Vec<Failed<'b>> {
        let (expectations, suite) = (&self.plan.options.expected.expectations, &self.plan.suite.name);
        let is_known = |failed: &Failed| match self.is_listed(EntryKind::Flaky, failed) {
            true => expectations.names_as_failing(suite, failed.test, failed.subtest),
            false => self.is_listed(EntryKind::Fail, failed),
        };
        let mut failed = attempts.failed();
        let is_excused = |fault: &Fault| expectations.excuses(suite, fault);
        failed.retain(|failed| failed.faults.iter().all(is_excused) && !is_known(failed));
        failed
    }

    /// The passes of each of those that no entry foresees.
    fn passes_of_surprises(&self, attempts: &Attempts) -> Vec<u32> {
        let surprises =
            self.in_doubt(attempts).into_iter().filter(|it| !self.is_listed(EntryKind::Flaky, it));
        surprises.map(|failed| failed.passes).collect()
    }

    /// Goes on until all that is listed as flaky has passed, or has had the attempts to.
    fn tell_if_flaky(&self, mut attempts: Attempts) -> Result<Attempts> {
        let has_yet_to_pass =
            |failed: &Failed| failed.passes == 0 && self.is_listed(EntryKind::Flaky, failed);
        let (expectations, suite) = (&self.plan.options.expected.expectations, &self.plan.suite.name);
        let is_listed_whole = |test: &String| expectations.has(EntryKind::Flaky, suite, test, None);
        while attempts.count() < ATTEMPTS_AT_A_FLAKY_TEST
            && (self.in_doubt(&attempts).iter().any(has_yet_to_pass)
                || attempts.failing_by_turns().iter().any(is_listed_whole))
        {
            attempts.add(self.run_after(&self.builds_on)?);
        }
        Ok(attempts)
    }

    fn explain(&self, first: Outcome, ran_before: &[&Job]) -> Result<Outcome> {
        let mut attempts = self.tell_if_flaky(Attempts::new(first))?;
        let start = Instant::now();
        loop {
            let passes = self.passes_of_surprises(&attempts);
            let is_worth_more = passes.iter().any(|passes| *passes > 0) && start.elapsed() < TIME_TO_EXPLAIN;
            let wanted = if is_worth_more { ATTEMPTS_TO_EXPLAIN } else { 2 };
            if passes.is_empty() || attempts.count() >= wanted {
                break;
            }
            attempts.add(self.run_after(&[])?);
        }
        let passes = self.passes_of_surprises(&attempts);
        let passes_alone = !passes.is_empty() && passes.iter().all(|passes| passes + 1 == attempts.count());
        let fails_after = if passes_alone { self.spoilers(ran_before)? } else { &[] };
        Ok(attempts.into_outcome(&Vec::from_iter(fails_after.iter().map(|job| job.test.name.clone()))))
    }

    /// As few of `earlier` as it is seen to fail after, searched by halves. None if it passes even after them all.
    fn spoilers<'b>(&self, mut earlier: &'b [&'b Job]) -> Result<&'b [&'b Job]> {
        if earlier.is_empty() || !self.run_after(earlier)?.failed() {
            return Ok(&[]);
        }
        while earlier.len() > 1 {
            let (older, later) = earlier.split_at(earlier.len() / 2);
            earlier = if self.run_after(later)?.failed() {
                later
            } else if self.run_after(older)?.failed() {
                older
            } else {
                break;
            };
        }
        Ok(earlier)
    }

    /// A test that passes in one of the `retries` has passed.
    fn retry(&self, mut outcome: Outcome, retries: u32) -> Result<Outcome> {
        let (mut rounds_left, mut has_been_extended) = (retries, false);
        // A retry takes the place of what it repeats, and must not make a kernel fault go away.
        let has_fault = |outcome: &Outcome| outcome.tests.iter().any(|test| !test.faults.is_empty());
        while rounds_left > 0
            && !has_fault(&outcome)
            && !self.in_doubt(&Attempts::new(outcome.clone())).is_empty()
        {
            let failed_before = names_of_failures(&outcome);
            outcome = after_retry(outcome, self.run_after(&self.builds_on)?);
            rounds_left -= 1;
            // Among a command's tests, one may fail for the first time in a retry. It gets a retry too.
            if !has_been_extended && !names_of_failures(&outcome).is_subset(&failed_before) {
                (rounds_left, has_been_extended) = (retries, true);
            }
        }
        Ok(outcome)
    }
}

fn names_of_failures(outcome: &Outcome) -> HashSet<String> {
    outcome.tests.iter().filter(|test| test.status.is_failure()).map(|test| test.name.clone()).collect()
}

/// The outcome after a retry, in which each test that had failed knows of that.
///
/// A skip or a silence clears nothing: such a test keeps its failure. One that the retry has not come
/// to keeps its result, whatever that is.
fn after_retry(earlier: Outcome, mut again: Outcome) -> Outcome {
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
    again.add_reported(not_repeated);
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
    use kernbed_results::{Cause, Evidence};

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
