//! The verdicts on subtests and on faults, and the files' parsers.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::bless::Blessing;
use super::judge::{Standard, judge};
use super::*;
use crate::Selection;

fn run(tests: Value) -> Run {
    let mut run = Run { suite: "s".into(), tests: serde_json::from_value(tests).unwrap(), ..Run::default() };
    run.faults = run.tests.iter().flat_map(|test| test.faults.clone()).collect();
    run
}

fn shown(run: &Run) -> String {
    let lines = run.findings.iter().flatten().map(|finding| {
        format!("{}{} {}", finding.judgement.words(), if finding.blocks { "!" } else { "" }, finding.name())
    });
    lines.chain(run.unmatched.iter().cloned()).collect::<Vec<_>>().join("; ")
}

fn gate(mut run: Run, entries: &str, baseline: &str) -> String {
    let (mut expectations, mut selection) = (Expectations::default(), Selection::default());
    expectations.add(Path::new("e"), entries).unwrap();
    expectations.deny("s", &mut selection);
    run = judge(
        run,
        Standard::Gate {
            costs: None,
            expectations: &expectations,
            baseline: Some(&Baseline::parse(baseline).unwrap()),
            selection: &selection,
        },
    );
    shown(&run)
}

fn with_subtests(a: &str, b: &str, only_subtests: bool) -> Run {
    let subtests: Vec<_> = [("a", a), ("b", b)]
        .iter()
        .filter(|(_, status)| !status.is_empty())
        .map(|(name, status)| json!({ "name": name, "status": status }))
        .collect();
    run(
        json!([{ "name": "t", "status": if a == "pass" && b != "fail" { "pass" } else { "fail" }, "only_subtests_failed": only_subtests, "subtests": subtests }]),
    )
}

#[test]
fn neither_another_suite_nor_a_narrowed_run_stands_in_for_a_suite() {
    let lacking = |suite: &str, narrowed| {
        let gate = json!({ "kernels": ["k"], "suites": ["net", "net.ipv6"], "narrowed": narrowed });
        let kernel = json!({ "name": "k", "spec": "", "release": "", "sha256": "" });
        let run =
            serde_json::from_value(json!({ "suite": suite, "kernel": kernel, "gate": gate, "tests": [] }));
        absent(&[run.unwrap()]).into_iter().map(|run| run.suite).collect::<Vec<_>>()
    };
    assert_eq!(lacking("net.ipv6", false), ["net"]);
    assert_eq!(lacking("net.target", false), ["net.ipv6"]);
    assert_eq!(lacking("net", true), ["net", "net.ipv6"]);
}

#[test]
fn a_known_failure_of_one_subtest_covers_nothing_else() {
    let (entry, before) = ("fail s t/a # known", "fail s t\nfail s t/a\npass s t/b");
    assert_eq!(gate(with_subtests("fail", "pass", true), entry, before), "still failing t/a");
    assert_eq!(gate(with_subtests("fail", "fail", true), entry, before), "still failing t/a; regressed! t/b");
    assert_eq!(
        gate(with_subtests("fail", "skip", true), entry, before),
        "still failing t/a; newly skipped! t/b"
    );
    assert_eq!(gate(with_subtests("fail", "", true), entry, before), "still failing t/a; vanished! t/b");
    assert_eq!(
        gate(with_subtests("fail", "pass", false), entry, before),
        "still failing! t; still failing t/a"
    );
    assert_eq!(
        gate(with_subtests("fail", "skip", true), "fail s t/a # r\nskip s t/b # r", before),
        "still failing t/a"
    );
    assert_eq!(
        gate(with_subtests("fail", "", true), "fail s t/a # r\ndeny s t/b # r\nfail s t/c # r", before),
        "still failing t/a; `t/c` (e:3)"
    );
}

#[test]
fn only_an_entry_with_its_title_excuses_a_fault_and_then_no_other_failure() {
    let faulty = |only_faults| {
        run(
            json!([{ "name": "t", "status": "fail", "only_faults": only_faults, "faults": [{ "title": "WARNING in f", "report": "", "owner": "t" }] }]),
        )
    };
    assert_eq!(
        gate(faulty(true), "fail s t # r\nflaky s t # r\nfault s WARNING in g # r", "fail s t"),
        "regressed! t; `WARNING in g` (e:3)"
    );
    assert_eq!(gate(faulty(true), "fault s WARNING in f # r", "pass s t"), "still failing t");
    assert_eq!(gate(faulty(false), "fault s WARNING in f # r", "pass s t"), "regressed! t");

    let (base, mut new) = (run(json!([{ "name": "t", "status": "fail" }])), faulty(false));
    new = judge(new, Standard::Base { base: &base, most_growth: None });
    assert_eq!(shown(&new), "regressed! t");
}

#[test]
fn a_faults_former_title_excuses_it_in_an_entry_and_in_a_base() {
    let faulty =
        |fault| run(json!([{ "name": "t", "status": "fail", "only_faults": true, "faults": [fault] }]));
    let now = || {
        faulty(json!({ "title": "BUG in f", "former_title": "BUG in helper", "report": "", "owner": "t" }))
    };
    assert_eq!(gate(now(), "fault s BUG in helper # r", "fail s t"), "still failing t");
    let base = faulty(json!({ "title": "BUG in helper", "report": "", "owner": "t" }));
    assert_eq!(shown(&judge(now(), Standard::Base { base: &base, most_growth: None })), "still failing t");
}

#[test]
fn an_entry_for_a_test_does_not_excuse_a_subtest_that_passed() {
    let (before, both) = ("fail s t\nfail s t/a\npass s t/b", || with_subtests("fail", "fail", true));
    assert_eq!(gate(both(), "fail s t # r", before), "still failing t/a; regressed! t/b");
    assert_eq!(gate(both(), "fail s t/* # r", before), "still failing t/a; still failing t/b");
}

#[test]
fn a_failure_in_the_base_does_not_hide_a_worse_one() {
    let compared = |base: Value, status| {
        let mut new = run(json!([{ "name": "t", "status": status }]));
        new = judge(new, Standard::Base { base: &run(json!([base])), most_growth: None });
        shown(&new)
    };
    assert_eq!(compared(json!({ "name": "t", "status": "fail" }), "fail"), "still failing t");
    assert_eq!(compared(json!({ "name": "t", "status": "fail" }), "timeout"), "regressed! t");
    assert_eq!(
        compared(json!({ "name": "t", "status": "fail", "only_faults": true }), "fail"),
        "regressed! t"
    );
}

#[test]
fn a_known_failure_does_not_excuse_a_hang_until_the_baseline_has_it() {
    let hung = || run(json!([{ "name": "t", "status": "timeout" }]));
    assert_eq!(gate(hung(), "fail s t # r", "fail s t"), "regressed! t");
    assert_eq!(gate(hung(), "fail s t # r", "timeout s t"), "still failing t");
}

#[test]
fn names_that_repeat_are_told_apart() {
    let twice = |second| {
        run(
            json!([{ "name": "t", "status": "pass", "subtests": [{ "name": "a", "status": "pass" }, { "name": "a", "status": second }] }]),
        )
    };
    assert_eq!(gate(twice("skip"), "", "pass s t\npass s t/a\npass s t/a.2"), "newly skipped! t/a.2");
}

#[test]
fn twenty_thousand_failures_are_blessed_and_then_known() {
    let subtests: Vec<_> =
        (0..20_000).map(|number| json!({ "name": format!("s{number}"), "status": "fail" })).collect();
    let failing =
        run(json!([{ "name": "t", "status": "fail", "only_subtests_failed": true, "subtests": subtests }]));
    let (file, mut baseline) = (Path::new("/absent"), Baseline::default());
    baseline.update(&failing, &Selection::default());
    let blessing = Blessing::new(&Expectations::default(), None, file, &[judge_plainly(failing.clone())]);
    let judged = gate(failing, &blessing.apply_to("").unwrap(), &baseline.render());
    assert_eq!((judged.matches("still failing t/s").count(), judged.contains(['!', '`'])), (20_000, false));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_blessed_passes_whatever_its_name_and_however_the_files_are_saved(test in "[a /#*,@\\\\\n\té\u{feff}\u{a0}\u{85}\u{1a}\u{2028}]{1,5}", subtest in "[a /#*,@\\\\\né\u{feff}\u{a0}\u{3000}]{1,5}", pad in "[ \t]{0,2}") {
        let mut failing = run(json!([{ "name": test, "status": "fail", "only_subtests_failed": true, "subtests": [{ "name": subtest, "status": "fail", "reason": "why\n#" }] }]));
        let (untouched, mut baseline) = (failing.clone(), Baseline::default());
        baseline.update(&failing, &Selection::default());
        failing = judge(failing, Standard::Gate { expectations: &Expectations::default(), baseline: None, costs: None, selection: &Selection::default() });
        let entries = Blessing::new(&Expectations::default(), None, Path::new("/absent"), &[failing]).apply_to("").unwrap();

        let saved = |text: &str| crate::text::decode(text.replace('\n', &format!("{pad}\n\n{pad}")).as_bytes()).unwrap();
        prop_assert_eq!(&Baseline::parse(&saved(&baseline.render())).unwrap(), &baseline);
        let verdicts = gate(untouched, &saved(&entries), &baseline.render());
        prop_assert!(verdicts.starts_with("still failing ") && !verdicts.contains(['!', '`']), "{}", verdicts);
    }
}
