//! Tells what a set of results lacks of the gate that it belongs to.

use std::collections::BTreeSet;

use crate::{Kernel, Run};

/// `NAME.TARGET` is a part of the suite `NAME`. The suite with no name has parts of any name.
pub fn is_part_of(part: &str, suite: &str) -> bool {
    suite.is_empty() || part.strip_prefix(suite).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The one of `suites` that `part` is of. The suite `net.ipv6`, if there is one, is no part of the suite `net`.
pub fn suite_of<'a>(part: &str, suites: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    suites.into_iter().filter(|suite| is_part_of(part, suite)).max_by_key(|suite| suite.len())
}

/// A run with an error for each suite on each kernel that the gate was to run, and that `runs` lack in whole or in part.
pub fn absent(runs: &[Run]) -> Vec<Run> {
    let mut wanted = BTreeSet::new();
    for scope in runs.iter().flat_map(|run| &run.gate) {
        for kernel in &scope.kernels {
            wanted.extend(scope.suites.iter().map(|suite| (kernel, suite)));
        }
    }
    let suites: Vec<_> = runs.iter().flat_map(|run| &run.gate).flat_map(|scope| &scope.suites).collect();
    wanted.retain(|(kernel, suite)| {
        let mut parts = runs
            .iter()
            .filter(|run| {
                run.kernel.name == **kernel && suite_of(&run.suite, suites.iter().copied()) == Some(suite)
            })
            .peekable();
        parts.peek().is_none() || parts.flat_map(|run| &run.gate).any(|scope| scope.narrowed)
    });
    let lacking = |(kernel, suite): (&String, &String)| Run {
        suite: if suite.is_empty() { "every suite".into() } else { suite.clone() },
        kernel: Kernel { name: kernel.clone(), ..Kernel::default() },
        error: Some("there are no results of it, or only of what -a or -d had left".into()),
        findings: Some(Vec::new()),
        ..Run::default()
    };
    wanted.into_iter().map(lacking).collect()
}
