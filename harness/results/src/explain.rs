//! Verdicts as text for a person.

use std::fmt::Write;

use crate::Test;
use crate::text::one_line;

/// All that is known of a failure: the output, the kernel's words, the cause, and how to run it again.
pub fn explain(test: &Test) -> String {
    let mut text = test.output.clone();
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    let in_report = |line: &&str| test.faults.iter().any(|fault| fault.report.contains(line));
    let log: String =
        test.kernel_log.lines().filter(|line| !in_report(line)).map(|line| format!("  {line}\n")).collect();
    if !log.is_empty() {
        let _ = write!(text, "kernel log:\n{log}");
    }
    for fault in test.faults.iter().filter(|fault| !fault.report.is_empty()) {
        let report: String = fault.report.lines().map(|line| format!("  {line}\n")).collect();
        let _ = write!(text, "kernel report:\n{report}");
    }
    for subtest in test.subtests.iter().filter(|subtest| subtest.status.is_failure()) {
        let _ = writeln!(text, "failed subtest: {}/{}", test.name, one_line(&subtest.name));
    }
    // A failed assertion is in the output already.
    let asserted = |reason: &&String| {
        let is_first = test.failures.first().is_some_and(|first| first.message == **reason);
        is_first && test.output.contains("FAIL ") && test.output.contains(*reason)
    };
    if let Some(reason) = test.reason.as_ref().filter(|reason| !asserted(reason)) {
        let _ = writeln!(text, "FAIL {reason}");
    }
    if let Some(reruns) = &test.reruns {
        let _ = writeln!(text, "it {reruns}");
    } else if !test.attempts.is_empty() {
        let _ = writeln!(text, "it failed in all {} attempts", test.attempts.len() + 1);
    }
    if !test.ran_after.is_empty() {
        let (older, latest) = test.ran_after.split_at(test.ran_after.len().saturating_sub(5));
        let more = if older.is_empty() { String::new() } else { format!("{} others, then ", older.len()) };
        let _ = writeln!(text, "before it in its VM ran: {more}{}", latest.join(", "));
    }
    text.extend(test.packets.iter().map(|file| format!("packets: {file}\n")));
    if let Some(rerun) = &test.rerun {
        let _ = writeln!(text, "rerun: {rerun}");
    }
    text.trim_end().to_owned()
}
