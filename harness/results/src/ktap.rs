//! KTAP, in the form that LAVA and KernelCI read correctly: flat, with unique names, a bare
//! `# SKIP`, and everything else on diagnostic lines before the result.

use std::fmt::Write;

use crate::text::{UniqueNames, one_line, printable};
use crate::{Run, Status, explain};

pub fn render(runs: &[Run]) -> String {
    let (mut body, mut count, mut names) = (String::new(), 0, UniqueNames::default());
    for run in runs {
        let _ = writeln!(
            body,
            "# kernel: {}",
            one_line(&format!("{} ({})", run.kernel.release, run.kernel.spec))
        );
        let prefix =
            if runs.len() > 1 { format!("{}:{}:", run.kernel.label(), run.suite) } else { String::new() };
        let mut result = |name: &str, status, duration_ms, notes: &str| {
            count += 1;
            // Readers nest by `# `, so a line that a test printed must not follow it directly.
            for line in printable(notes).lines() {
                let _ = writeln!(body, "# | {line}");
            }
            let (verdict, directive) = match status {
                Status::Pass => ("ok", ""),
                Status::Skip | Status::NotRun => ("ok", " # SKIP"),
                Status::Timeout => ("not ok", " # TIMEOUT"),
                Status::Fail | Status::Crash => ("not ok", ""),
            };
            // KTAP has no escape for `#`, which starts a directive.
            let name = names.claim(one_line(&format!("{prefix}{name}")).replace('#', "\\x23").trim());
            let _ = writeln!(body, "# duration: {duration_ms} ms\n{verdict} {count} {name}{directive}");
        };
        for test in run.tests.iter().chain(&run.own_failures()) {
            for subtest in &test.subtests {
                let reason = subtest.reason.as_deref().unwrap_or_default();
                result(
                    &format!("{}/{}", test.name, subtest.name),
                    subtest.status,
                    subtest.duration_ms,
                    reason,
                );
            }
            let reason = test.reason.as_deref().unwrap_or_default();
            let notes = match test.status {
                status if status.is_failure() => explain(test),
                Status::NotRun => format!("not run: {reason}"),
                _ if test.flaky => format!("{}flaky: passed only on a retry", test.kernel_log),
                _ => format!("{}{reason}", test.kernel_log),
            };
            let leak = test.leak().map(|leak| format!("it {leak}\n")).unwrap_or_default();
            result(&test.name, test.status, test.duration_ms, &(leak + &notes));
        }
    }
    format!("KTAP version 1\n1..{count}\n{body}")
}
