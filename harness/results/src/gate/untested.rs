//! Finds what was asked for and has not been tested, though nothing has failed.

use super::scope::suite_of;
use crate::{Run, Selection, Status};

/// Whether `run` has a skip that nothing accepts, and no part of its suite has done more than skip on its kernel.
pub fn only_skips(run: &Run, all: &[Run]) -> bool {
    let suite = |part: &Run| match &run.gate {
        Some(scope) => suite_of(&part.suite, &scope.suites).cloned(),
        None => part.suite.split('.').next().map(String::from),
    };
    let is_of_its_suite =
        |other: &&Run| other.kernel.label() == run.kernel.label() && suite(other) == suite(run);
    // A command that reports tests has tested no more than they have.
    let has_skipped = |run: &Run| {
        run.tests.iter().all(|test| {
            test.has_only_skipped()
                || test.reports_tests && run.tests.len() > 1 && test.status == Status::Pass
        })
    };
    // The other shards may have tested something.
    let is_whole = run.shard.as_ref().is_none_or(|shard| shard.count == 1);
    run.has_unaccepted_skip && is_whole && all.iter().filter(is_of_its_suite).all(has_skipped)
}

/// The entries that `typed` allows on the command line, and that match nothing in any of `runs`.
pub fn mistyped(typed: &Selection, runs: &[Run]) -> Vec<String> {
    let can_tell = runs.iter().all(|run| run.error.is_none() && run.shard.is_none());
    let with_lists: Vec<_> = runs.iter().filter(|run| !run.tests.is_empty()).collect();
    let matches_nothing = |entry: &String| with_lists.iter().all(|run| run.unmatched.contains(entry));
    typed
        .allowed_by_word()
        .filter(|entry| can_tell && !with_lists.is_empty() && matches_nothing(entry))
        .collect()
}
