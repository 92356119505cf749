//! Judges runs against those of another kernel.

use kernbed_messages::{Error, Result};

use super::judge::{Standard, judge};
use crate::{Kernel, Run};

/// Judges each new run against the base's run of the same suite, and on several kernels, of the same kernel.
pub fn compare(base: &mut [Run], new: &mut Vec<Run>, most_growth: Option<f64>) -> Result<()> {
    let is_single = |runs: &[Run]| runs.iter().all(|run| run.kernel.label() == runs[0].kernel.label());
    let by_kernel = !is_single(base) || !is_single(new);
    let is_pair = |old: &Run, run: &Run| {
        old.suite == run.suite && (!by_kernel || old.kernel.label() == run.kernel.label())
    };
    if by_kernel
        && (is_single(base) || is_single(new))
        && !base.iter().any(|old| new.iter().any(|run| is_pair(old, run)))
    {
        return Err(Error::usage(
            "one side has results of several kernels, and none has the other side's name",
        )
        .help("compare one kernel's results, as `kernbed gate -k K --report-dir DIR` writes them"));
    }
    // A suite that only the base has, has vanished, unless it could not be prepared.
    for old in base.iter().filter(|_| new.iter().all(|run| run.error.is_none())).collect::<Vec<_>>() {
        let kernel: Option<Kernel> = new
            .iter()
            .find(|run| !by_kernel || run.kernel.label() == old.kernel.label())
            .map(|run| run.kernel.clone());
        let kernel = kernel.or((!is_single(new) || new.is_empty())
            .then(|| Kernel { name: old.kernel.label().into(), ..Kernel::default() }));
        if let Some(kernel) = kernel.filter(|_| !new.iter().any(|run| is_pair(old, run))) {
            new.push(Run { suite: old.suite.clone(), kernel, ..Run::default() });
        }
    }
    for run in new {
        match base.iter().find(|old| is_pair(old, run)) {
            // With nothing to compare it to, nothing can be said, and the base's error shows.
            Some(old) if old.error.is_some() => run.findings = Some(Vec::new()),
            old => {
                let absent = Run::default();
                *run =
                    judge(std::mem::take(run), Standard::Base { base: old.unwrap_or(&absent), most_growth });
            }
        }
    }
    base.iter_mut().for_each(|run| run.findings = Some(Vec::new()));
    Ok(())
}
