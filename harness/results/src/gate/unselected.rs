//! A command's `-a` and `-d` go to every suite, and need match in only one.

use super::baseline::Baseline;
use crate::{Abort, Recorded, Selection};

/// Of the `runs` on one kernel, drops those that `typed` has left nothing of, as it is meant for others.
pub fn drop_runs_meant_for_others(runs: &mut Vec<Recorded>, typed: &Selection, baseline: Option<&Baseline>) {
    runs.retain_mut(|Recorded { run, selection, abort }| {
        if !matches!(abort, Some(Abort::NothingSelected(_))) {
            return true;
        }
        let has_vanished = baseline.is_some_and(|baseline| baseline.has_any(&run.suite, selection));
        if typed.is_restricted() || has_vanished {
            (run.error, run.unmatched) = (None, typed.sources());
        }
        !typed.is_restricted() || has_vanished || !run.tests.is_empty() || !run.left_out.is_empty()
    });
    for entry in typed.sources() {
        if runs.iter().any(|it| !it.run.unmatched.contains(&entry)) {
            runs.iter_mut().for_each(|it| it.run.unmatched.retain(|stale| *stale != entry));
        }
    }
}
