//! The end of a command that judges runs: its last screen, its reports and its exit status.

use std::hash::{BuildHasher, RandomState};
use std::io::IsTerminal;

use kernbed_messages::notice::print;
use kernbed_messages::{Error, Result};

use crate::event::Abort;
use crate::gate::untested::mistyped;
use crate::model::{Coverage, Run, Status, Subject};
use crate::overview::{Conclusion, Overview, github, terminal};
use crate::recorder::Recorded;
use crate::reports::Reports;
use crate::select::Selection;
use crate::text::{did_you_mean, one_line};

/// Adds a run that fails if too few lines have run. A shard only keeps the `minimum`, for when the shards are merged.
pub fn hold_to_minimum(runs: &mut Vec<Run>, minimum: Option<f64>) {
    if let Some(first) = runs.first_mut().filter(|_| minimum.is_some()) {
        first.coverage.get_or_insert_default().minimum = minimum;
    }
    let sum = Coverage::sum(runs.iter().flat_map(|run| &run.coverage));
    let Some(sum) = sum.filter(|sum| sum.minimum.is_some()) else { return };
    // One from stored results was of those alone.
    runs.retain(|run| run.findings.iter().flatten().all(|finding| finding.subject != Subject::Coverage));
    let is_whole = runs.iter().all(|run| run.shard.is_none());
    runs.extend(sum.shortfall().filter(|_| is_whole).map(|note| Run::of_too_little_coverage("all", note)));
}

fn with_near_misses(error: Error, reports: &Reports, is_mistyped: impl Fn(&String) -> bool) -> Error {
    let near = reports.near_misses.iter().filter(|(entry, _)| is_mistyped(entry));
    error
        .details(near.take(10).map(|(_, name)| did_you_mean(name)))
        .help("-a takes whole names, with * for any part")
}

fn nothing_selected(reports: &Reports) -> Error {
    with_near_misses(Error::usage("the selection leaves no test to run"), reports, |_| true)
}

/// Shows the tests of `runs` that have only been planned, and gives the exit status.
pub fn list(runs: &[Recorded], reports: &Reports) -> Result<u8> {
    let mut count = 0;
    for Recorded { run, abort, .. } in runs {
        if let Some(Abort::Other(error) | Abort::DoesNotBuild(error)) = abort {
            return Err(error.clone());
        }
        for test in run.tests.iter().filter(|test| test.status == Status::NotRun) {
            print(one_line(&format!("{}  {}  {}", run.kernel.label(), run.suite, test.name)));
            count += 1;
        }
    }
    if count == 0 && runs.iter().all(|it| it.run.shard.is_none()) {
        return Err(nothing_selected(reports));
    }
    Ok(0)
}

/// Shows and writes judged runs, and gives the exit status. `typed` is what the command was told to select.
pub fn conclude(mut runs: Vec<Run>, typed: &Selection, reports: &Reports) -> Result<u8> {
    let is_void = |run: &Run| {
        run.tests.is_empty()
            && !run.failed()
            && run.findings.iter().all(Vec::is_empty)
            && run.shard.iter().all(|shard| shard.elsewhere.is_empty())
    };
    if runs.iter().all(is_void) {
        return Err(nothing_selected(reports));
    }
    let mistyped = mistyped(typed, &runs);
    if !mistyped.is_empty() {
        let error = Error::usage(format_args!("no test matches {}", mistyped.join(" or ")));
        runs.push(Run::of_the_command(with_near_misses(error, reports, |entry| mistyped.contains(entry))));
    }
    hold_to_minimum(&mut runs, reports.min_coverage);
    let (overview, written) = (Overview::new(&runs, reports.validation.as_ref()), reports.write(&runs));
    let has_colour =
        std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let screen = terminal::render(&overview, has_colour);
    if github::is_the_host() {
        // What tests have printed must not be taken for a command.
        let (token, annotations) = (RandomState::new().hash_one(0), github::annotations(&overview));
        print(format_args!(
            "::stop-commands::{token:x}\n{screen}\n::{token:x}::\n{}",
            annotations.trim_end()
        ));
    } else {
        print(format_args!("\n{screen}"));
    }
    github::add_to_step_summary(&overview)?;
    written?;
    Ok(match overview.conclusion() {
        Conclusion::Good => 0,
        Conclusion::Worse => 1,
        Conclusion::Incomplete if !mistyped.is_empty() => 2,
        Conclusion::Incomplete => 3,
    })
}
