//! Adds up the attempts at one test. They explain its failures, and remove none.

use std::collections::HashMap;

use super::kind_of_failure::are_alike;
use super::{Item, Key, items_of};
use crate::{Failure, Fault, MAX_FAILURES, Outcome, Reruns, Status, Subtest, Test};

/// A test that is listed as flaky has regressed if it fails so many times. One that passes half of the time does that
/// once in 1,024 runs.
pub const ATTEMPTS_AT_A_FLAKY_TEST: u32 = 10;

#[derive(Clone)]
pub struct Attempts {
    /// The first, with each failure and each result that has come only in a later one.
    outcome: Outcome,
    count: u32,
    passes: HashMap<Key, u32>,
}

/// A test or a subtest that has failed by itself in one of the attempts.
pub struct Failed<'a> {
    pub test: &'a str,
    pub subtest: Option<&'a str>,
    pub passes: u32,
    /// Those that its test has caused.
    pub faults: &'a [Fault],
}

impl Attempts {
    pub fn new(first: Outcome) -> Self {
        let mut attempts = Self { outcome: Outcome::default(), count: 0, passes: HashMap::new() };
        attempts.count_in(&first);
        Self { outcome: first, ..attempts }
    }

    fn count_in(&mut self, outcome: &Outcome) {
        self.count += 1;
        // A kernel fault is judged by itself.
        let has_passed =
            |item: &Item| item.status() == Status::Pass || item.subtest.is_none() && item.test.only_faults;
        for item in items_of(&outcome.tests).into_iter().filter(has_passed) {
            *self.passes.entry(item.key).or_default() += 1;
        }
    }

    pub fn add(&mut self, later: Outcome) {
        self.count_in(&later);
        let places: HashMap<_, _> = test_keys(&self.outcome.tests).into_iter().zip(0..).collect();
        let mut new = Vec::new();
        for (key, test) in test_keys(&later.tests).into_iter().zip(later.tests) {
            match places.get(&key).map(|place: &usize| &mut self.outcome.tests[*place]) {
                Some(kept) if kept.status.is_failure() => {
                    add_unreached(kept, &test);
                    if test.status.is_failure() {
                        add_failures(kept, test);
                    }
                }
                Some(_) if !test.status.is_failure() => {}
                Some(kept) => {
                    let earlier = std::mem::replace(kept, test);
                    add_unreached(kept, &earlier);
                }
                None => new.push(test),
            }
        }
        self.outcome.add_reported(new);
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn failed(&self) -> Vec<Failed<'_>> {
        let fails_by_itself = |item: &Item| item.status().is_failure() && !item.failure_is_not_its_own();
        let items = items_of(&self.outcome.tests).into_iter().filter(fails_by_itself);
        items
            .map(|item| Failed {
                test: &item.test.name,
                subtest: item.subtest.map(|subtest| &subtest.name[..]),
                passes: self.passes.get(&item.key).copied().unwrap_or(0),
                faults: &item.test.faults,
            })
            .collect()
    }

    /// The tests that have never passed, though each of their subtests has.
    pub fn failing_by_turns(&self) -> Vec<String> {
        let tests = self.clone().into_outcome(&[]).tests;
        items_of(&tests).into_iter().filter(Item::fails_by_turns).map(|item| item.test.name.clone()).collect()
    }

    /// Each failure with its counts. `fails_after` has the tests after which the failures have been seen to come.
    pub fn into_outcome(mut self, fails_after: &[String]) -> Outcome {
        let reruns_of = |item: Item| {
            let passes = self.passes.get(&item.key).copied().unwrap_or(0);
            let reruns = || Reruns { attempts: self.count, passes, fails_after: fails_after.to_vec() };
            (self.count > 1 && item.status().is_failure()).then(reruns)
        };
        let mut all = Vec::from_iter(items_of(&self.outcome.tests).into_iter().map(reruns_of)).into_iter();
        for test in &mut self.outcome.tests {
            test.reruns = all.next().flatten();
            test.subtests.iter_mut().for_each(|subtest| subtest.reruns = all.next().flatten());
        }
        self.outcome
    }
}

fn test_keys(tests: &[Test]) -> Vec<Key> {
    items_of(tests).into_iter().filter(|item| item.subtest.is_none()).map(|item| item.key).collect()
}

/// Gives `kept` the results that its failure has kept it from, and that `other` has come to without failing.
fn add_unreached(kept: &mut Test, other: &Test) {
    let mut unfailed: HashMap<_, _> =
        other.subtests.iter().filter(|it| !it.status.is_failure()).map(|it| (&it.name, it)).collect();
    for subtest in &mut kept.subtests {
        if let Some(reached) = unfailed.remove(&subtest.name).filter(|_| subtest.status == Status::NotRun) {
            subtest.clone_from(reached);
        }
    }
    kept.subtests.extend(other.subtests.iter().filter(|it| unfailed.contains_key(&it.name)).cloned());
}

/// Gives `kept` what has gone wrong only in `later`.
fn add_failures(kept: &mut Test, later: Test) {
    kept.attempts.push(later.as_attempt());
    // A known failure may have failed in another way this time.
    let mut known = kept.failures.clone();
    for failure in &later.failures {
        let is_like_it =
            |it: &Failure| it.subtest == failure.subtest && are_alike(&it.message, &failure.message);
        match known.iter().position(is_like_it) {
            Some(place) => _ = known.remove(place),
            None if kept.failures.len() < MAX_FAILURES => kept.failures.push(failure.clone()),
            None => {}
        }
    }
    let is_new = |reason: &String| {
        !later.only_subtests_failed
            && !later.only_faults
            && !kept
                .reason
                .iter()
                .chain(kept.failures.iter().map(|it| &it.message))
                .any(|known| are_alike(known, reason))
    };
    if let Some(message) = later.reason.clone().filter(is_new) {
        kept.failures.push(Failure { message, file: String::new(), line: 0, subtest: None });
    }
    if kept.only_subtests_failed && !later.only_subtests_failed {
        (kept.status, kept.reason, kept.only_subtests_failed) = (later.status, later.reason, false);
    }
    later.faults.into_iter().for_each(|fault| fault.add_to(&mut kept.faults));
    let places: HashMap<_, usize> = subtest_keys(&kept.subtests).into_iter().zip(0..).collect();
    let keyed = subtest_keys(&later.subtests).into_iter().zip(later.subtests);
    for (key, subtest) in keyed.filter(|(_, subtest)| subtest.status.is_failure()) {
        match places.get(&key) {
            Some(place) if kept.subtests[*place].status.is_failure() => {}
            Some(place) => kept.subtests[*place] = subtest,
            None => kept.subtests.push(subtest),
        }
    }
}

/// Each name, with how often it has come. Their numbers shift when one result is lost.
fn subtest_keys(subtests: &[Subtest]) -> Vec<(String, u32)> {
    let mut counts = HashMap::new();
    let key = |Subtest { name, .. }: &Subtest| {
        (name.clone(), *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1))
    };
    subtests.iter().map(key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cause, Evidence};

    /// Of the test `t`, whose subtests `a` and `b` fail if `failing` has their names.
    fn outcome(failing: &str) -> Outcome {
        let subtest =
            |name| Evidence::finished(name, failing.contains(name).then(|| Cause::Assertion("A".into())));
        let test = Evidence { subtests: vec![subtest("a"), subtest("b")], ..Evidence::finished("t", []) };
        Outcome { tests: vec![test.to_test()], left_out: Vec::new() }
    }

    #[test]
    fn a_failure_stands_in_whichever_attempt_it_came() {
        let mut attempts = Attempts::new(outcome("a"));
        ["", "b", "a"].into_iter().for_each(|failing| attempts.add(outcome(failing)));
        let test = attempts.into_outcome(&[]).tests.remove(0);
        let said = test.subtests.into_iter().map(|subtest| subtest.reruns.unwrap().to_string());
        assert_eq!(Vec::from_iter(said), ["failed 2 of 4", "failed 1 of 4"]);
        assert_eq!((test.status, test.reruns.unwrap().passes), (Status::Fail, 1));
    }

    #[test]
    fn a_subtest_whose_number_has_shifted_is_the_same() {
        let (mut attempts, mut shifted) = (Attempts::new(outcome("b")), outcome("b"));
        shifted.tests[0].subtests.remove(0);
        shifted.tests[0].subtests[0].number += 7;
        attempts.add(shifted);
        assert_eq!(attempts.into_outcome(&[]).tests[0].subtests.len(), 2);
    }
}
