//! What follows from the changed lines that the tests have reached, and from those that they have not.

use kernbed_results::Run;
use kernbed_results::lines::{Reach, SourceLine};
use kernbed_results::text::one_line;
use kernbed_results::validation::Change;

use super::rules::Rules;
use super::verdicts::{error_run, too_little_coverage};
use crate::coverage::{Reached, first_changed_place};
use crate::diff::Diff;
use crate::tree_suites::BOOT_SUITE;

const UNREACHED: &str = "no test has reached the change, so nothing is known of it
  help: name a test with --kselftest or --kunit, or add one; --min-coverage 0 accepts this";

/// How near the tests have come to a change.
#[derive(Default)]
pub struct Progress {
    /// The lines and the functions that they had reached before the last round.
    count: usize,
}

impl Progress {
    /// Whether other tests may reach more: a changed function has yet to run, or the last round has come further.
    pub fn is_worth_more(&mut self, reached: &Reached) -> bool {
        let functions = || reached.functions.iter().filter(|function| function.is_changed);
        let count = reached.lines().filter(|line| line.is_reached()).count()
            + functions().filter(|it| !it.tests.is_empty()).count();
        let has_come_further = std::mem::replace(&mut self.count, count) < count;
        let could_run = |line: &SourceLine| matches!(line.reach, Some(Reach::NeverRan | Reach::BootOnly));
        reached.lines().any(could_run) && has_come_further
            || functions().any(|function| function.tests.is_empty() && !function.is_for_the_boot)
    }
}

/// Writes what was `reached` into `change`. Gives a run that fails, or has an error, if that is too little.
pub fn judge_lines(
    diff: &Diff,
    reached: Option<Reached>,
    rules: &Rules,
    runs: &[Run],
    change: &mut Change,
) -> Option<Run> {
    let has_only_booted = !rules.has_own_suites && runs.iter().all(|run| run.suite == BOOT_SUITE);
    let mut is_untested = has_only_booted && diff.changes_the_kernel();
    let verdict = |is_untested: bool, kernel: &str| {
        (is_untested && rules.min_coverage != Some(0.0))
            .then(|| error_run("coverage", kernel, UNREACHED.into()))
    };
    let Some(reached) = reached else { return verdict(is_untested, &change.kernel) };
    // A function may change in no line that runs, as in the type of a variable.
    let changed = Vec::from_iter(reached.functions.iter().filter(|function| function.is_changed));
    let has_missed_functions =
        !changed.is_empty() && changed.iter().all(|function| function.tests.is_empty());
    change.files = reached.files;
    change.remarks.splice(..0, reached.remarks);
    change.coverage_kernel = reached.is_counted.then(|| change.kernel.clone());
    if let Some(reasons) = reached.all_left_out {
        let lines = Vec::from_iter(reasons.iter().map(|reason| one_line(reason)));
        return Some(nothing_built(&change.kernel, &lines.join("\n  ")));
    }
    if let Some(percent) = rules.min_coverage.filter(|percent| change.coverage().is_below(*percent)) {
        return Some(too_little_coverage(&change.kernel, change.coverage(), percent));
    }
    let has_missed =
        has_missed_functions || rules.counts_lines && change.lines().any(SourceLine::is_unreached);
    is_untested |= has_missed && !change.lines().any(SourceLine::is_reached);
    verdict(is_untested, &change.kernel)
}

pub fn nothing_built(kernel: &str, why: &str) -> Run {
    error_run("build", kernel, format!("this configuration does not compile the changed code\n  {why}"))
}

/// Has each finding of a kernel fault say where in the change that came.
pub fn place_faults(runs: &mut [Run], diff: &Diff) {
    for Run { faults, findings, .. } in runs {
        for finding in findings.iter_mut().flatten().filter(|finding| finding.blocks) {
            let fault = faults.iter().find(|fault| {
                finding.note.contains(&fault.title) || finding.subtest.as_ref() == Some(&fault.title)
            });
            if let Some((fault, place)) =
                fault.and_then(|fault| Some((fault, first_changed_place(fault, diff)?)))
            {
                finding.note = match finding.note.split_once(&fault.title) {
                    Some((before, after)) => format!("{before}{} at {place}{after}", fault.title),
                    None => format!("{} at {place}", finding.note).trim_start().into(),
                };
            }
        }
    }
}
