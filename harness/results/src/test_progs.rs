//! The output and the JSON summary of the kernel's `test_progs`, for scripts that read those.

use std::fmt::Write;

use serde_json::json;

use crate::text::one_line;
use crate::{Run, Status, Test, explain};

fn word(status: Status) -> &'static str {
    match status {
        Status::Pass => "OK",
        Status::Skip => "SKIP",
        _ => "FAIL",
    }
}

fn count(test: &Test, status: Status) -> usize {
    test.subtests.iter().filter(|subtest| subtest.status == status).count()
}

fn lines_of(test: &Test, show: impl Fn(Status) -> bool) -> String {
    let (mut text, name) = (String::new(), one_line(&test.name));
    for subtest in test.subtests.iter().filter(|subtest| show(subtest.status)) {
        let number = format!("{}/{}", test.number, subtest.number);
        let _ = writeln!(text, "#{number:<7} {name}/{}:{}", one_line(&subtest.name), word(subtest.status));
    }
    let _ = write!(text, "#{:<7} {name}:{}", test.number, word(test.status));
    match count(test, Status::Skip) {
        skips @ 1.. if test.status == Status::Pass => {
            text + &format!(" (SKIP: {skips}/{})\n", test.subtests.len())
        }
        _ => text + "\n",
    }
}

/// One test's lines. A test that did not run has none.
pub fn lines(test: &Test) -> String {
    if test.status == Status::NotRun { String::new() } else { lines_of(test, |_| true) }
}

struct Totals {
    success: usize,
    success_subtest: usize,
    skipped: usize,
    failed: Vec<Test>,
}

fn totals(run: &Run) -> Totals {
    let skips = |test: &Test| count(test, Status::Skip).max(usize::from(test.status == Status::Skip));
    Totals {
        success: run.tests.iter().filter(|test| matches!(test.status, Status::Pass | Status::Skip)).count(),
        success_subtest: run.tests.iter().map(|test| count(test, Status::Pass)).sum(),
        skipped: run.tests.iter().map(skips).sum(),
        failed: run
            .tests
            .iter()
            .filter(|test| test.status.is_failure())
            .cloned()
            .chain(run.own_failures())
            .collect(),
    }
}

/// The error logs and the closing line.
pub fn summary(run: &Run) -> String {
    let Totals { success, success_subtest, skipped, failed } = totals(run);
    let mut text = if failed.is_empty() { String::new() } else { "\nAll error logs:\n".to_owned() };
    for test in &failed {
        let _ = write!(text, "{}\n{}", explain(test), lines_of(test, Status::is_failure));
    }
    text + &format!(
        "Summary: {success}/{success_subtest} PASSED, {skipped} SKIPPED, {} FAILED\n",
        failed.len()
    )
}

/// What `-J` writes.
pub fn json(run: &Run) -> String {
    let Totals { success, success_subtest, skipped, failed } = totals(run);
    let result = |test: &Test| {
        let subtests = test.subtests.iter().filter(|subtest| subtest.status.is_failure()).map(|subtest| {
            json!({ "name": subtest.name, "number": subtest.number, "message": subtest.reason, "failed": true })
        });
        let subtests: Vec<_> = subtests.collect();
        json!({ "name": test.name, "number": test.number, "message": explain(test), "failed": true, "subtests": subtests })
    };
    let results: Vec<_> = failed.iter().map(result).collect();
    let summary = json!({
        "success": success, "success_subtest": success_subtest, "skipped": skipped, "failed": failed.len(), "results": results,
    });
    format!("{summary:#}\n")
}
