//! The lines in which a program says what has failed. They tell one failure from another of its status.

use kernbed_results::gate::are_alike;
use kernbed_results::{Cause, MAX_FAILURES};

use super::program::tells_of_a_panic;

/// A line with one of these gives a verdict, so it counts each time that it comes.
const VERDICTS: [&str; 5] = ["FAIL", "FAILED", "TBROK", "TFAIL", "TWARN"];
/// One with any of these, in any case, hints at a cause. It counts once, as a program may try again and again.
const HINTS: [&str; 20] = [
    " in use",
    " line ",
    "abort",
    "assert",
    "busy",
    "cannot",
    "denied",
    "error",
    "expected",
    "fail",
    "fatal",
    "invalid",
    "leak",
    "no such",
    "not found",
    "not permitted",
    "not supported",
    "panic",
    "segmentation",
    "unable",
];
const MOST_HINTS: usize = 30;
/// GoogleTest and Catch2 first say where a check has failed, and then which. A diff says what differs.
const LINES_AFTER_A_HEADING: usize = 8;

/// Whether `line` has a word that hints at the cause of a failure.
pub fn is_a_hint(line: &str) -> bool {
    let lowered = line.to_lowercase();
    HINTS.iter().any(|word| lowered.contains(word))
}

#[derive(Default)]
pub struct FailureLines {
    verdicts: Vec<String>,
    hints: Vec<String>,
    /// So many more lines belong to the last heading.
    lines_left: usize,
    /// It stands in where there is no other.
    last: Option<String>,
    /// A sanitizer has reported, which no failed result explains.
    pub has_a_sanitizers_report: bool,
}

impl FailureLines {
    pub fn take(&mut self, line: &str) {
        let line = format!("{:.300}", line.trim());
        self.has_a_sanitizers_report |= line.contains("Sanitizer: ") || line.contains(": runtime error: ");
        let is_a_heading =
            line.ends_with(": Failure") || line.ends_with(": FAILED:") || line.starts_with("@@ -");
        let lines_left = match self.lines_left {
            _ if is_a_heading => LINES_AFTER_A_HEADING,
            _ if tells_of_a_panic(&line) => 1,
            // GoogleTest's own lines start so.
            _ if line.is_empty() || line.starts_with("[ ") => 0,
            left => left.saturating_sub(1),
        };
        let follows_a_heading = std::mem::replace(&mut self.lines_left, lines_left) > 0;
        if !line.contains(char::is_alphabetic) {
            return;
        }
        let mut words = line.split(|letter: char| !letter.is_alphanumeric());
        if line.starts_with("not ok") || words.any(|word| VERDICTS.contains(&word)) {
            self.verdicts.extend((self.verdicts.len() < MAX_FAILURES - MOST_HINTS).then_some(line));
        } else if follows_a_heading || is_a_hint(&line) {
            let is_new = self.hints.iter().all(|known| !are_alike(known, &line));
            self.hints.extend((is_new && self.hints.len() < MOST_HINTS).then_some(line));
        } else {
            self.last = Some(line);
        }
    }

    /// How many of them give a verdict.
    pub fn verdicts(&self) -> usize {
        self.verdicts.len()
    }

    /// Those that tell of a failure in their own words, as a last line need not.
    pub fn explicit(self) -> impl Iterator<Item = Cause> {
        self.verdicts.into_iter().chain(self.hints).map(Cause::ReportedFailure)
    }

    /// Adds them to the causes of the program's `end`, if that is a failure.
    pub fn after(self, end: Vec<Cause>) -> Vec<Cause> {
        if !matches!(end[..], [Cause::ReportedFailure(_) | Cause::Signal(_), ..]) {
            return end;
        }
        let last = self.last.filter(|_| self.verdicts.is_empty() && self.hints.is_empty());
        // A test of LTP says in its line all that its status does, and more.
        let is_of_ltp = |line: &String| line.contains("TFAIL: ") || line.contains("TBROK: ");
        let (first, others): (Vec<_>, Vec<_>) = self.verdicts.into_iter().partition(is_of_ltp);
        let others = others.into_iter().chain(self.hints).chain(last).map(Cause::ReportedFailure);
        first.into_iter().map(Cause::ReportedFailure).chain(end).chain(others).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(printed: &str) -> String {
        let mut lines = FailureLines::default();
        printed.lines().for_each(|line| lines.take(line));
        let text = |cause| if let Cause::ReportedFailure(text) = cause { Some(text) } else { None };
        Vec::from_iter(lines.after(vec![Cause::Signal(String::new())]).into_iter().filter_map(text))
            .join(" | ")
    }

    #[test]
    fn what_tells_one_failure_from_another_is_kept() {
        for (printed, expected) in [
            ("starting\nit went wrong\n\n", "it went wrong"),
            ("error: cannot load\ncleaning up", "error: cannot load"),
            ("try 1 failed\ntry 2 failed\nFAIL a\nFAIL a", "FAIL a | FAIL a | try 1 failed"),
            (
                "a.cc:4: Failure\nValue of: load()\n[  FAILED  ] A\nmore",
                "[  FAILED  ] A | a.cc:4: Failure | Value of: load()",
            ),
            ("a.cpp:4: FAILED:\n  REQUIRE( load() )\n\nmore", "a.cpp:4: FAILED: | REQUIRE( load() )"),
            ("not ok 1 a\nok 2 b\nodd at a.t line 3.\nbye", "not ok 1 a | odd at a.t line 3."),
            ("@@ -1 +1 @@\n-old\n+new", "-old | +new"),
        ] {
            assert_eq!(messages(printed), expected);
        }
    }
}
