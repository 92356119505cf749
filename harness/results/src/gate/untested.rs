//! Finds what was asked for and has not been tested, though nothing has failed.

use super::scope::suite_of;
use crate::{Run, Selection, Status, Test};

/// The runs among `all` of the parts of the suite that `run` is a part of.
fn parts_of<'a>(run: &'a Run, all: &'a [Run]) -> impl Iterator<Item = &'a Run> {
    let suite = |part: &Run| match &run.gate {
        Some(scope) => suite_of(&part.suite, &scope.suites).cloned(),
        None => part.suite.split('.').next().map(String::from),
    };
    all.iter().filter(move |other| suite(other) == suite(run))
}

pub fn has_a_pass<'a>(runs: impl IntoIterator<Item = &'a Run>) -> bool {
    let passes = |test: &Test| {
        test.status == Status::Pass || test.subtests.iter().any(|subtest| subtest.status == Status::Pass)
    };
    runs.into_iter().any(|run| {
        // A command that reports tests passes by itself if it has reported them all, even as failures.
        let is_only_their_command = |test: &Test| test.reports_tests && run.tests.len() > 1;
        run.tests.iter().any(|test| passes(test) && !is_only_their_command(test))
    })
}

/// Gives an error to each suite among the judged `runs` of a comparison that fails on both sides, and has no pass.
pub fn note_suites_that_only_fail(runs: &mut [Run]) {
    for place in 0..runs.len() {
        let (run, parts) = (&runs[place], || parts_of(&runs[place], runs));
        let is_excused =
            run.findings.as_ref().is_some_and(|all| !all.is_empty() && all.iter().all(|it| !it.blocks));
        if is_excused && run.failed() && !has_a_pass(parts()) && parts().all(|part| part.error.is_none()) {
            runs[place].error = Some("no test passes on either kernel, so none could have got worse".into());
        }
    }
}

/// Whether `run` has a skip that nothing accepts, and no part of its suite has done more than skip on its kernel.
pub fn only_skips(run: &Run, all: &[Run]) -> bool {
    let is_on_its_kernel = |other: &&Run| other.kernel.label() == run.kernel.label();
    // A command that reports tests has tested no more than they have.
    let has_skipped = |run: &Run| {
        run.tests.iter().all(|test| {
            test.has_only_skipped()
                || test.reports_tests && run.tests.len() > 1 && test.status == Status::Pass
        })
    };
    // The other shards may have tested something.
    let is_whole = run.shard.as_ref().is_none_or(|shard| shard.count == 1);
    run.has_unaccepted_skip && is_whole && parts_of(run, all).filter(is_on_its_kernel).all(has_skipped)
}

/// The entries that `typed` allows on the command line, and that match nothing in any of `runs`.
pub fn mistyped(typed: &Selection, runs: &[Run]) -> Vec<String> {
    // A suite that has no test in this shard has not been held against the entries.
    let can_tell =
        runs.iter().all(|run| run.error.is_none() && (run.shard.is_none() || !run.tests.is_empty()));
    let with_lists: Vec<_> = runs.iter().filter(|run| !run.tests.is_empty()).collect();
    let matches_nothing = |entry: &String| with_lists.iter().all(|run| run.unmatched.contains(entry));
    typed
        .allowed_by_word()
        .filter(|entry| can_tell && !with_lists.is_empty() && matches_nothing(entry))
        .collect()
}
