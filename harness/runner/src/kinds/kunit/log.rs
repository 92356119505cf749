//! Reads KUnit's results from the kernel's log, where they lie among whatever else the kernel has said.

use std::ops::Range;

use kernbed_results::{Cause, Evidence};

use crate::kinds::tap_stream::{Belong, ResultLine, TapStream};
use crate::suite::Parsed;

/// What the lines of a suite's cases start with.
const INDENT: &str = "    ";

pub struct CaseResult {
    /// Its name is `suite.case`.
    pub evidence: Evidence,
    /// The places of its lines, from the end of the case before it.
    pub lines: Range<usize>,
}

pub struct Results {
    pub cases: Vec<CaseResult>,
    /// A suite that cannot begin gives a result of its own, and none for its cases.
    suites: Vec<Evidence>,
}

/// A line of the log without its time.
fn text_of(line: &str) -> &str {
    line.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(line, |(_, text)| text)
}

/// Whether a case begins after this line, or whether a suite has ended with it. `None` for neither.
pub fn is_before_a_case(text: &str) -> Option<bool> {
    match text.strip_prefix(INDENT) {
        Some(inner) => {
            (inner.starts_with("# Subtest: ") || ResultLine::parse(inner).is_some()).then_some(true)
        }
        None => ResultLine::parse(text).map(|_| false),
    }
}

impl Results {
    pub fn read<'a>(log: impl Iterator<Item = &'a str>) -> Self {
        let mut results = Self { cases: Vec::new(), suites: Vec::new() };
        let (mut suite, mut stream, mut start) = ("", TapStream::new(Belong::ToTheNext), 0);
        for (place, text) in log.map(text_of).enumerate() {
            let Some(text) = text.strip_prefix(INDENT) else {
                let result = ResultLine::parse(text);
                results
                    .suites
                    .extend(result.map(|result| Evidence::finished(&result.name(0), result.causes(&[]))));
                continue;
            };
            if let Some(name) = text.strip_prefix("# Subtest: ") {
                (suite, stream, start) = (name, TapStream::new(Belong::ToTheNext), place);
            } else if let Parsed::Result(case) = stream.line(text) {
                let evidence = Evidence { name: format!("{suite}.{}", case.name), ..*case };
                results.cases.push(CaseResult { evidence, lines: start..place + 1 });
                start = place + 1;
            }
        }
        results
    }

    /// A suite may list a case twice, and then both runs count.
    pub fn evidence_of(&self, name: &str) -> Option<Evidence> {
        let runs = self.cases.iter().map(|case| &case.evidence).filter(|case| case.name == name);
        let of_suite = || {
            let suite = self.suites.iter().find(|suite| name.split('.').next() == Some(&suite.name))?;
            let has_begun =
                self.cases.iter().any(|case| case.evidence.name.split('.').next() == Some(&suite.name));
            (!has_begun && suite.causes != [Cause::Finished]).then_some(suite)
        };
        let worst = runs.max_by_key(|case| case.verdict().status.is_failure());
        worst.or_else(of_suite).map(|case| Evidence { output: String::new(), ..case.clone() })
    }
}

/// A line for each KUnit case that has failed in this log.
pub fn failures_in(log: &str) -> Vec<String> {
    let cases = Results::read(log.lines())
        .cases
        .into_iter()
        .map(|case| (case.evidence.verdict(), case.evidence.name));
    let failed = cases.filter(|(verdict, _)| verdict.status.is_failure());
    failed.map(|(verdict, name)| format!("{name}: {}", verdict.reason.unwrap_or_default())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "KTAP version 1\n1..2\n    KTAP version 1\n    # Subtest: s\n    1..3\n    ok 1 a\nsomething else\n\
        \x20       KTAP version 1\n        # Subtest: b\n        ok 1 one\n    # b: EXPECTATION FAILED at x.c:7\n    Expected n == 2, but\n\
        \x20       not ok 2 two\n    not ok 2 b\n    ok 3 c # SKIP why\nnot ok 1 s\n    # t:     # failed to initialize (-22)\nnot ok 2 t";

    #[test]
    fn each_case_gets_its_own_result_or_that_of_a_suite_that_could_not_begin() {
        let log: String = LOG.lines().map(|line| format!("[    1.000000] {line}\n")).collect();
        let results = Results::read(log.lines());
        let status = |name| results.evidence_of(name).map_or("none", |case| case.verdict().status.word());
        assert_eq!(["s.a", "s.b", "s.c", "s.d", "t.a"].map(status), ["pass", "fail", "skip", "none", "fail"]);
        assert_eq!(results.evidence_of("s.b").unwrap().subtests.len(), 2);
        assert_eq!(failures_in(&log), ["s.b: x.c:7: Expected n == 2"]);
    }
}
