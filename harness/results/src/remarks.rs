//! What a test binary says after its verdicts.

use crate::overview::covered;
use crate::text::one_line;
use crate::{Run, Status};

/// What a line of `ok` or `ignored` would hide: skipped subtests, flaky tests, leaks and lines that have not run.
pub fn remarks(run: &Run) -> Vec<String> {
    let mut remarks = Vec::new();
    for test in &run.tests {
        let name = &test.name;
        for subtest in test.subtests.iter().filter(|subtest| subtest.status == Status::Skip) {
            remarks.push(format!(
                "skipped {name}/{}: {}",
                subtest.name,
                subtest.reason.as_deref().unwrap_or_default()
            ));
        }
        if let Some(first) = test.attempts.first().filter(|_| test.flaky) {
            let (attempt, reason) = (test.attempts.len() + 1, first.reason.as_deref().unwrap_or_default());
            remarks.push(format!("flaky {name}: passed at attempt {attempt}, after: {reason}"));
        }
        if !test.leaks.is_empty() {
            remarks.push(format!("leak in {name}: {}", test.leaks.join(", ")));
        }
    }
    if let Some(coverage) = &run.coverage {
        remarks.extend(
            covered::sentences(coverage).into_iter().chain([format!("coverage: {}", coverage.figure())]),
        );
    }
    remarks.iter().map(|remark| one_line(remark)).collect()
}
