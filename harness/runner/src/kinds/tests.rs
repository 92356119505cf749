//! TAP as a whole command prints it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kernbed_results::Evidence;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::kinds::tap::TapOutput;
use crate::suite::{Parsed, Parser};

/// Its status, and in brackets its subtests.
fn shown(evidence: &Evidence) -> String {
    let inner: Vec<_> = evidence.subtests.iter().map(|it| format!("{}:{}", it.name, shown(it))).collect();
    let status = evidence.verdict().status.word();
    if inner.is_empty() { status.into() } else { format!("{status}[{}]", inner.join(", ")) }
}

/// Each outermost result that `parser` finds in `text`, and then the program itself, which exits with `code`.
pub fn parse_with(mut parser: Box<dyn Parser>, text: &str, code: i32) -> Vec<Evidence> {
    let mut all: Vec<Evidence> = Vec::new();
    for line in text.lines() {
        match parser.line(line) {
            Parsed::Result(result) => all.push(*result),
            Parsed::Addition { reason: Some(reason) } => all.last_mut().unwrap().explain_failure(&reason),
            _ => {}
        }
    }
    all.push(parser.finish(Some(ExitStatus::from_raw(code << 8))));
    all
}

/// The same, as their names and statuses.
pub fn read_with(parser: Box<dyn Parser>, text: &str, code: i32) -> String {
    let named =
        |it: &Evidence| if it.name.is_empty() { shown(it) } else { format!("{}:{}", it.name, shown(it)) };
    parse_with(parser, text, code).iter().map(named).collect::<Vec<_>>().join("; ")
}

fn read(text: &str, code: i32) -> String {
    read_with(Box::<TapOutput>::default(), text, code)
}

#[test]
fn results_directives_and_plans_are_read() {
    for (text, code, expected) in [
        (
            "1..5\nok 1 - a \\# b\r\nnot ok 2 c # exit=1\nok 3 # SKIP d\nokay\nnot ok 4 e # TODO\nok",
            1,
            "a # b:pass; c:fail; d:skip; e:skip; test 5:pass; pass",
        ),
        ("ok 1 case #2 # SKIP\n1..1", 0, "case #2:skip; skip"),
        ("not ok 1 a # SKIP\n1..1", 0, "a:fail; pass"),
        ("KTAP version 1\nnot ok 1 a # SKIP\n1..1", 0, "a:skip; skip"),
        (
            "1..3\nok 1 fixes #12 # skip\nnot ok 2 fixes #13\nok 3 a # b #skip",
            0,
            "fixes #12:skip; fixes #13:fail; a # b:skip; pass",
        ),
        ("1..2\nok 1 a # XFAIL\nok 2 # XFAIL b", 0, "a:skip; b:skip; skip"),
        ("ok 1 a\ntesting b... not ok 2 b\n1..1", 0, "a:pass; fail"),
        ("ok 1 a\n# it was not ok 2 years ago\n1..1", 0, "a:pass; pass"),
        ("1..2\n\x1b[32mok\x1b[0m 1 a\n\x1b[1;31mnot ok\x1b(B\x1b[m 2 b", 0, "a:pass; b:fail; pass"),
        (
            "1..3\nnot ok 1 a # skipper broke\nnot ok 2 b # skip_list\nok 3 c # Skipped: why",
            0,
            "a:fail; b:fail; c:skip; pass",
        ),
        ("1..1\nok 1 a", 1, "a:pass; fail"),
        ("1..2\nok 1 a", 0, "a:pass; fail"),
        ("1..1\nok 1 a\nok 2 b", 0, "a:pass; b:pass; fail"),
        ("1..2\nok 1 a\nok 1 a", 0, "a:pass; a:pass; fail"),
        ("1..1\nok 1 a\n1..1\nok 1 b", 0, "a:pass; b:pass; pass"),
        ("1..1\nok 1 a\nok 2 b\n1..2\nok 1 c", 0, "a:pass; b:pass; c:pass; fail"),
        ("ok 1 a\n1..1\nok 1 b", 0, "a:pass; b:pass; fail"),
        ("1..0 # SKIP no device", 0, "skip"),
        ("1..0 # SKIP no device\n1..1", 0, "fail"),
        ("1..3\nok 1 a", 4, "a:pass; fail"),
        ("1..3\nok 1 a\nok 2 # SKIP b", 4, "a:pass; b:skip; skip"),
        ("1..3\nok 1 a\nnot ok 2 b # TODO", 4, "a:pass; b:skip; fail"),
        ("1..3", 4, "skip"),
        ("1..1\nBail out! no memory", 0, "fail"),
        ("Bail out! no memory\n1..0", 0, "fail"),
        ("Bail out! no memory", 4, "fail"),
        ("ok 1 a", 0, "a:pass; fail"),
        ("hello", 0, "fail"),
        ("1..2\nok 1 a\nok 7 b", 0, "a:pass; b:pass; fail"),
        ("1..2\nok 0 a\nok 1 b", 0, "a:pass; b:pass; fail"),
        ("1..1\nok 1 a\n1..1\nok 2 b", 0, "a:pass; b:pass; pass"),
        ("1..99999999999999999999999\nok 1 a\n1..1", 0, "a:pass; fail"),
        ("1..1\nok 1 a\nbail out! x", 0, "a:pass; fail"),
        ("1..2\nnot ok 1 a # TIMEOUT 45 seconds\nok 2 b # ERROR", 0, "a:timeout; b:fail; pass"),
        ("1..1\nnot ok 1 a #12 # TODO", 0, "a #12:fail; pass"),
        ("pragma +strict\n1..1\n# remark\nok 1 a\nstray", 0, "a:pass; fail"),
        ("pragma +strict\n1..1\n\nok 1 a\npragma -strict\nstray", 0, "a:pass; pass"),
        ("1..1\nnot ok 1 a", 139, "a:fail; fail"),
    ] {
        assert_eq!(read(text, code), expected, "{text:?}, then status {code}");
    }
}

#[test]
fn both_ways_of_nesting_are_read_and_remarks_are_not() {
    for (text, expected) in [
        (
            "1..1\n  1..2\n    ok 1 x\n  ok 1 a\n  not ok 2 b\nnot ok 1 outer",
            "outer:fail[a:pass[x:pass], b:fail]; pass",
        ),
        (
            "1..2\n# not ok 1 remark\nok 1 p\n# TAP version 13\n# 1..2\n# # ok 9 remark\n# ok 1 a\nnot ok 2 q",
            "p:pass; q:fail[a:pass, (the rest):fail]; pass",
        ),
        ("1..1\n# 1..2\n# ok 1 a\n# not ok 2 b\nok 1 p", "p:fail[a:pass, b:fail]; pass"),
        ("1..1\n  1..2\n  ok 1 a\nok 1 outer", "outer:fail[a:pass, (the rest):fail]; pass"),
        ("1..1\n  Bail out!\nok 1 outer", "outer:fail[(the rest):fail]; pass"),
        ("1..1\n# Bail out!\nok 1 outer # SKIP", "outer:fail[(the rest):fail]; pass"),
        ("1..1\n  1..2\n  not ok 1 a\nnot ok 1 outer # TODO", "outer:skip[a:skip]; skip"),
        ("1..1\n  1..2\nok 1 outer # SKIP", "outer:skip; skip"),
        ("1..1\nok 1 outer\n  not ok 1 a", "outer:pass; fail[a:fail]"),
        ("1..1\n  1..1\n  ok 1 a\n    not ok 1 x\nok 1 outer", "outer:fail[a:pass, x:fail]; pass"),
        ("1..1\n    ok 1 x\n  not ok 1 a\nok 1 outer", "outer:fail[a:fail[x:pass]]; pass"),
    ] {
        assert_eq!(read(text, 0), expected, "{text:?}");
    }
}

#[test]
fn a_remark_belongs_to_the_result_before_it_in_tap_and_to_the_one_after_it_in_ktap() {
    for (text, expected) in [
        (
            "not ok 1 a\n# (in test file a.bats, line 3)\n#   `false' failed\nnot ok 2 b",
            ["`false' failed", "not ok"],
        ),
        ("not ok 1 first\n# why\nnot ok 2 second", ["why", "not ok"]),
        ("not ok 1 a\n  ---\n  got: |\n    not ok 7\n  message: 'why'\n  ...\nnot ok 2 b", ["why", "not ok"]),
        ("not ok 1 a\n# Subtest: b\n    not ok 1 x\n    # why\nnot ok 2 b", ["not ok", "why"]),
        ("KTAP version 1\nnot ok 1 first\n# why\nnot ok 2 second", ["not ok", "why"]),
        (
            "TAP version 13\nnot ok 1 a\n#  RUN  b ...\n# x.c:26:b:Expected n (0) > 0 (0)\n# b: Test failed\n#  FAIL  b\nnot ok 2 b",
            ["not ok", "x.c:26: Expected n (0) > 0 (0)"],
        ),
        (
            "KTAP version 1\n# a: EXPECTATION FAILED at lib/x.c:7\nExpected n == 2, but\nnot ok 1 a\nnot ok 2 b",
            ["lib/x.c:7: Expected n == 2", "not ok"],
        ),
        (
            "1..2\nDiff too high: 55..not ok 1 x\nnot ok 2 y",
            ["not ok", "it printed a failure inside a line: Diff too high: 55..not ok 1 x"],
        ),
    ] {
        let all = parse_with(Box::<TapOutput>::default(), text, 0);
        assert_eq!([0, 1].map(|place| all[place].verdict().reason.unwrap()), expected, "{text:?}");
    }
}

#[test]
fn a_stream_past_the_limits_fails() {
    let deep: String = (1..20).map(|depth| format!("{}1..0\n", " ".repeat(depth))).collect();
    assert_eq!(read(&format!("1..1\n{deep}ok 1 a"), 0), "a:pass; fail");
    assert!(read(&format!("1..100001\n{}", "ok\n".repeat(100_001)), 0).ends_with("; fail"));
}

/// A stream that passes, in which every result is planned. `shape` has the number of subtests of each test.
fn passing(shape: &[usize]) -> Vec<String> {
    let mut lines = vec!["KTAP version 1".to_owned(), format!("1..{}", shape.len())];
    for (subtests, number) in shape.iter().zip(1..) {
        if *subtests > 0 {
            lines.push(format!("  1..{subtests}"));
        }
        lines.extend((1..=*subtests).map(|inner| format!("  ok {inner} s{number}_{inner}")));
        lines.push(format!("ok {number} t{number}"));
    }
    lines
}

fn passes(lines: &[String]) -> bool {
    let shown = read(&lines.join("\n"), 0);
    !shown.contains("fail") && !shown.contains("skip")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_outermost_not_ok_is_a_failure_whatever_surrounds_it(
        before in "(( |# ){0,3}(ok|not ok|1\\.\\.[0-9]{1,25}|TAP version 13|é| # SKIP){0,3}\n){0,8}",
        name in "[a-z][a-z é]{0,6}",
    ) {
        let shown = read(&format!("{before}not ok 7 {name}"), 0);
        prop_assert!(shown.contains(&format!("{}:fail", name.trim())), "{}", shown);
    }

    #[test]
    fn a_stream_that_lacks_a_result_never_passes(
        shape in prop::collection::vec(0..4usize, 1..5),
        (victim, other, damage) in (any::<Index>(), any::<Index>(), 0..5),
        swaps in prop::collection::vec((any::<Index>(), any::<Index>()), 0..3),
    ) {
        let mut lines = passing(&shape);
        prop_assert!(passes(&lines));
        let results: Vec<_> = (0..lines.len()).filter(|place| lines[*place].contains("ok ")).collect();
        let (victim, other) = (*victim.get(&results), *other.get(&results));
        match damage {
            0 => lines.truncate(victim),
            1 => drop(lines.remove(victim)),
            2 => lines[victim] = lines[victim].replace("ok", "o"),
            3 => lines[victim].insert_str(0, "other output"),
            // Another result of its own stream is printed twice in its place.
            _ => {
                let family = |line: &str| line.split_once(" s").map(|(_, name)| name[..1].to_owned());
                prop_assume!(victim != other && family(&lines[victim]) == family(&lines[other]));
                lines[victim] = lines[other].clone();
            }
        }
        // Nothing tells a result that is printed twice from one that is moved to another stream.
        for (a, b) in swaps.iter().filter(|_| damage < 4) {
            let len = lines.len();
            lines.swap(a.index(len), b.index(len));
        }
        prop_assert!(!passes(&lines), "{}", lines.join("\n"));
    }
}
