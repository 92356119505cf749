//! Judges a program by its exit status, and makes subtests of any TAP that it prints.

use std::path::PathBuf;
use std::process::ExitStatus;

use kernbed_results::{Cause, Evidence};

use super::bats;
use crate::causes::end_causes;
use crate::kinds::failure_lines::FailureLines;
use crate::kinds::tap_stream::{Belong, Expect, TapStream, rest_of};
use crate::suite::{Parsed, Parser};

/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;

pub struct Output {
    stream: TapStream,
    skips: Vec<i32>,
    expect: Expect,
    /// Among its outermost results.
    failures: i32,
    failure_lines: FailureLines,
    bats: Option<bats::Checks>,
    /// The last line in which a test of LTP has said that it does not suit this system.
    unsuited: Option<String>,
}

impl Output {
    /// `skips` are the statuses that are neither a pass nor a failure.
    pub fn new(skips: Vec<i32>, remarks: Belong) -> Self {
        Self {
            stream: TapStream::new(remarks),
            skips,
            // Many of the programs print no TAP at all.
            expect: Expect::PlanIfAny,
            failures: 0,
            failure_lines: FailureLines::default(),
            bats: None,
            unsuited: None,
        }
    }

    pub fn of_bats(self, file: PathBuf) -> Self {
        Self { bats: Some(bats::Checks::of(file)), ..self }
    }

    /// For a file that `prove` would run.
    pub fn as_under_prove(skips: Vec<i32>) -> Self {
        Self { expect: Expect::AsProve, ..Self::new(skips, Belong::ToTheLast) }
    }
}

impl Parser for Output {
    fn line(&mut self, line: &str) -> Parsed {
        self.failure_lines.take(line);
        if let Some((_, why)) = line.split_once("TCONF: ") {
            self.unsuited = Some(format!("{why:.300}"));
        }
        // Some programs, such as `kcmp_test`, only count their results.
        let totals = line.strip_prefix("# Totals: pass:").and_then(|rest| rest.split_once(" fail:0 "));
        if let Some(count) = totals.and_then(|(passes, _)| passes.parse().ok()) {
            self.stream.take_count_of_passes(count);
        }
        let mut parsed = self.stream.line(line);
        self.bats.iter_mut().for_each(|checks| checks.explain(line, &mut parsed));
        self.failures +=
            i32::from(matches!(&parsed, Parsed::Result(result) if result.verdict().status.is_failure()));
        parsed
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let code = status.and_then(|status| status.code());
        // A script that has printed so many failures has counted them.
        let skip =
            code.filter(|code| self.skips.contains(code) && *code as usize != self.failure_lines.verdicts());
        let has_skipped = skip.is_some();
        // The kselftests' runner takes a status at its word, and `prove` does not.
        let is_a_kselftest = self.stream.is_the_kernels();
        let may_stop_short = has_skipped && (is_a_kselftest || self.stream.may_end_in_a_skip());
        // A script exits with 1 for its failures, or as Perl's do with their number.
        let is_no_count = code.is_some_and(|code| code > 1 && code != self.failures);
        let has_died = is_no_count && !is_a_kselftest
            || self.failure_lines.has_a_sanitizers_report
            || self.stream.error_at_the_end.is_some();
        let whole = self.stream.finish(if may_stop_short { Expect::Nothing } else { self.expect });
        let mut causes: Vec<_> =
            whole.causes.iter().filter(|cause| matches!(cause, Cause::Skip(_))).cloned().collect();
        let unsuited = self.unsuited;
        causes.extend(
            skip.map(|code| Cause::Skip(unsuited.unwrap_or(format!("it exited with status {code}")))),
        );
        causes.extend(
            (code == Some(TIMED_OUT) && !has_skipped)
                .then(|| Cause::ReportedTimeout(format!("it exited with status {TIMED_OUT}"))),
        );
        causes.extend(whole.causes.iter().filter(|cause| matches!(cause, Cause::PastLimit(_))).cloned());
        let subtests = rest_of(whole);
        let has_failure =
            self.failures > 0 || subtests.iter().any(|result| result.verdict().status.is_failure());
        let end =
            if has_skipped { vec![Cause::Finished] } else { end_causes(status, has_failure && !has_died) };
        causes.extend(self.failure_lines.after(end));
        Evidence { causes, subtests, ..Evidence::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::tests::read_with;

    #[test]
    fn a_script_neither_skips_half_way_nor_dies_behind_a_failure() {
        let read =
            |printed, code| read_with(Box::new(Output::new(vec![4], Belong::ToTheLast)), printed, code);
        assert_eq!(read("1..3\nok 1 a", 4), "a:pass; fail[(the rest):fail]");
        assert_eq!(read("1..3\nok 1 a\nok 2 b # SKIP", 4), "a:pass; b:skip; skip");
        assert_eq!(read("1..1\nnot ok 1 a", 1), "a:fail; pass");
        assert_eq!(read("1..1\nerror: why\nnot ok 1 a", 1), "a:fail; pass");
        assert_eq!(read("1..1\nnot ok 1 a\nerror: cannot unload", 1), "a:fail; fail");
        assert_eq!(read("FAIL a\nFAIL b\nFAIL c\nFAIL d", 4), "fail");
        assert_eq!(read("1..1\nnot ok 1 a", 255), "a:fail; fail");
        assert_eq!(read("1..1\nnot ok 1 a\na.c:1:2: runtime error: shift", 1), "a:fail; fail");
    }

    #[test]
    fn a_file_of_proves_needs_one_plan_and_its_results_in_order() {
        let read = |printed, code| read_with(Box::new(Output::as_under_prove(Vec::new())), printed, code);
        assert_eq!(read("ok 1 a\nok b\n1..2", 0), "a:pass; b:pass; pass");
        assert_eq!(read("1..0 # SKIP why", 0), "skip");
        assert_eq!(read("1..2\nnot ok 1 a\nnot ok 2 b", 2), "a:fail; b:fail; pass");
        assert_eq!(read("1..1\nnot ok 1 a", 2), "a:fail; fail");
        assert_eq!(read("TAP version 13\n1..1\nok 1 a\n  ---\n  a: 1\n  ...", 0), "a:pass; pass");
        for printed in [
            "",
            "ok 1 a",
            "1..2\nok 2 a\nok 1 b",
            "1..1\nok 1 a\n1..1\nok 1 b",
            "1..1\nTAP version 13\nok 1 a",
            "1..1\n\x1b[32mok 1 a",
            "KTAP version 1\n1..1\nnot ok 1 a # SKIP",
            "TAP version 13\n1..1\nok 1 a\n  ---\n  a: 1",
            "TAP version 13\nok 1 a\n  ---\n  a: 1\n1..1",
        ] {
            assert!(read(printed, 0).ends_with("fail[(the rest):fail]"), "{printed:?}");
        }
    }

    #[test]
    fn the_programs_own_tap_counts_whatever_its_status() {
        for (printed, code, expected) in [
            ("no TAP at all", 0, "pass"),
            ("1..2\nok 1 a\n# ok 9 a remark\nok 2 b", 0, "a:pass; b:pass; pass"),
            ("1..10\nok 1 a", 0, "a:pass; fail[(the rest):fail]"),
            ("1..2\nok 1 a\nnot ok 2 b", 0, "a:pass; b:fail; pass"),
            ("Bail out! no memory", 0, "fail[(the rest):fail]"),
            ("Bail out! no memory\n1..0", 4, "fail[(the rest):fail]"),
            ("1..5\nok 1 # SKIP needs root", 4, "needs root:skip; skip"),
            ("1..0 # SKIP needs root", 0, "skip"),
            ("1..2\n# Totals: pass:2 fail:0 xfail:0", 0, "pass"),
            ("1..3\n# Totals: pass:2 fail:0 xfail:0", 0, "fail[(the rest):fail]"),
            ("1..2\nok 1 a\n# Totals: pass:2 fail:0 xfail:0", 0, "a:pass; fail[(the rest):fail]"),
            ("", 1, "fail"),
            ("", 2, "fail"),
            ("testing b... not ok 2 b", 0, "fail[(the rest):fail]"),
            ("", 124, "timeout"),
        ] {
            assert_eq!(
                read_with(Box::new(Output::new(vec![4], Belong::ToTheNext)), printed, code),
                expected,
                "{printed:?}, then {code}"
            );
        }
    }
}
