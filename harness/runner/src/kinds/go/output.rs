//! Reads what a Go test binary prints under `-test.v`, for one top-level test.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use kernbed_results::{Cause, Evidence, MAX_SUBTESTS, TOO_MANY_SUBTESTS};

use crate::kinds::checks::with_gos_check;
use crate::kinds::failure_lines::FailureLines;
use crate::kinds::program;
use crate::suite::{Parsed, Parser};

/// Of the output that is kept for each subtest, and for all of them.
const ROOM_EACH: usize = 16 << 10;
const ROOM: usize = 16 << 20;
const MOST_MESSAGES: usize = 20;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Said {
    /// It has ended all the same.
    Nothing,
    Skip,
    Pass,
    Fail,
}

/// The test, or one of its subtests.
#[derive(Default)]
struct Node {
    /// Without the name of the one around it.
    name: String,
    outer: usize,
    said: Option<Said>,
    is_parallel: bool,
    /// The place of the subtest that has begun last in it.
    latest_inner: usize,
    duration: Duration,
    output: String,
    /// What it has logged last, which for a failure or a skip is usually why.
    message: String,
    /// Go prints a failed check as it does any other message, so each of these may be one.
    earlier_messages: Vec<String>,
    /// Its last line that was no message. It is all that `log.Fatal` leaves.
    last_printed: Option<String>,
}

pub struct GoOutput {
    /// That of the package's source.
    dir: PathBuf,
    /// In the order in which they began, which starts with the test.
    nodes: Vec<Node>,
    /// By the whole name.
    places: HashMap<String, usize>,
    /// Whose output comes now. Go says so whenever parallel tests take turns.
    speaker: usize,
    kept_bytes: usize,
    panic: Option<String>,
    /// A `TestMain` has not exited before them.
    has_reached_the_tests: bool,
    /// What a `TestMain` has said once the tests had ended.
    afterwards: Option<FailureLines>,
}

/// What is logged is indented, and may follow a line that a test has left open.
fn indented_in(line: &str) -> &str {
    line.split_once("    ").map_or("", |(_, indented)| indented.trim())
}

fn is_logged(text: &str) -> bool {
    text.split_once(".go:").is_some_and(|(file, _)| !file.contains([' ', '/']))
}

/// Without `-test.v`, Go shows only what failed tests have logged.
pub fn complaint_in(line: &str) -> Option<&str> {
    Some(indented_in(line)).filter(|text| is_logged(text)).or(line.starts_with("panic: ").then_some(line))
}

impl GoOutput {
    pub fn new(test: &str, dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            nodes: vec![Node::default()],
            places: [(test.into(), 0)].into(),
            speaker: 0,
            kept_bytes: 0,
            panic: None,
            has_reached_the_tests: false,
            afterwards: None,
        }
    }

    fn begin(&mut self, name: &str) {
        // A subtest's own name may hold slashes too.
        let outer = name.rmatch_indices('/').find_map(|(at, _)| Some((at, *self.places.get(&name[..at])?)));
        if let Some((at, outer)) = outer.filter(|_| self.nodes.len() <= MAX_SUBTESTS + 1) {
            self.places.insert(name.into(), self.nodes.len());
            self.nodes[outer].latest_inner = self.nodes.len();
            self.nodes.push(Node { name: format!("{:.200}", &name[at + 1..]), outer, ..Node::default() });
        }
    }

    /// Takes `=== RUN   Name` or `--- PASS: Name (0.01s)`. `None` if `text` is no such line.
    fn take_frame(&mut self, text: &str) -> Option<()> {
        let [sign, word, name, rest @ ..] = &text.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        if (*sign, *word) == ("===", "RUN") {
            self.begin(name);
        }
        let place = *self.places.get(*name)?;
        let said = match (*sign, *word) {
            ("===", "RUN" | "CONT" | "NAME" | "PAUSE") => None,
            ("---", "PASS:") => Some(Said::Pass),
            ("---", "SKIP:") => Some(Said::Skip),
            ("---", "FAIL:") => Some(Said::Fail),
            _ => return None,
        };
        (self.speaker, self.has_reached_the_tests) = (place, true);
        let node = &mut self.nodes[place];
        node.is_parallel |= *word == "PAUSE";
        if said > node.said {
            let seconds = rest.first().and_then(|time| time.trim_matches(['(', 's', ')']).parse().ok());
            node.duration =
                seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default();
            node.said = said;
        }
        Some(())
    }

    fn take_output(&mut self, line: &str) {
        let node = &mut self.nodes[self.speaker];
        let text = indented_in(line);
        if line.starts_with("panic: ") {
            node.message = self.panic.get_or_insert(format!("{line:.300}")).clone();
        } else if let Some(panic) = self.panic.as_mut().filter(|panic| !panic.ends_with('`'))
            && let Some(function) = own_function_in(line)
        {
            *panic += &format!(", in `{function:.100}`");
            node.message.clone_from(panic);
        } else if line == "got:" || node.message.starts_with("got:") && node.message.len() < 200 {
            // An example says what it got and wanted, on lines of their own.
            node.message = format!("{} {line:.100}", node.message).trim().into();
        } else if is_logged(text) {
            let earlier = std::mem::replace(&mut node.message, format!("{text:.300}"));
            if !earlier.is_empty() && node.earlier_messages.len() < MOST_MESSAGES {
                node.earlier_messages.push(earlier);
            }
        } else if line.starts_with("        ") && (1..400).contains(&node.message.len()) {
            // testify begins with a stack, whose paths differ from one checkout to another.
            let words = Vec::from_iter(text.split_whitespace());
            if !words.last().is_some_and(|word| word.starts_with('/') && word.contains(".go:")) {
                node.message += &format!(" {:.200}", words.join(" "));
            }
        } else if !line.trim().is_empty() {
            node.last_printed = Some(format!("it printed: {:.200}", line.trim()));
        }
        if node.output.len() < ROOM_EACH && self.kept_bytes < ROOM {
            node.output += &format!("{line}\n");
            self.kept_bytes += line.len();
        }
    }

    /// Go keeps the subtests' results back until their test ends. If that never comes, this finds those that had made
    /// way for another.
    fn find_those_that_ended_unreported(&mut self) {
        for place in 1..self.nodes.len() {
            let (node, outer) = (&self.nodes[place], &self.nodes[self.nodes[place].outer]);
            let has_ended = outer.said.is_some() || !node.is_parallel && outer.latest_inner != place;
            if has_ended && node.said.is_none() {
                self.nodes[place].said = Some(Said::Nothing);
            }
        }
    }

    /// `None` if it has not ended.
    fn causes(&self, node: &Node, subtests: &[Evidence]) -> Option<Vec<Cause>> {
        let message = Some(node.message.clone()).filter(|message| !message.is_empty());
        let mut causes = match node.said? {
            Said::Nothing => vec![message.map_or(Cause::ResultLost, |message| {
                Cause::ReportedFailure(format!("Go never said how it ended, and it had logged: {message}"))
            })],
            Said::Pass => vec![Cause::ReportedPass],
            Said::Skip => vec![Cause::Skip(message.unwrap_or("it gave no reason".into()))],
            Said::Fail => match (message, subtests.iter().any(Evidence::has_complained)) {
                (None, false) => vec![Cause::ReportedFailure("it failed".into())],
                (Some(message), false) => vec![Cause::ReportedFailure(with_gos_check(message, &self.dir))],
                // Go fails a test for a failed subtest, and does not say whether for anything else.
                (None, true) => Vec::new(),
                (Some(message), true) => {
                    vec![Cause::ReportedFailure(format!(
                        "a subtest failed, and the test itself said: {message}"
                    ))]
                }
            },
        };
        if matches!(causes[..], [Cause::ReportedFailure(_)]) {
            let earlier = node.earlier_messages.iter().map(|it| with_gos_check(it.clone(), &self.dir));
            causes.extend(earlier.map(Cause::ReportedFailure));
            causes.extend(
                node.last_printed.clone().filter(|_| node.message.is_empty()).map(Cause::ReportedFailure),
            );
        }
        Some(causes)
    }
}

/// That of a frame of a stack, such as `example.org/a.load(0x1)`, unless it is Go's own.
fn own_function_in(frame: &str) -> Option<&str> {
    let (function, _) = frame.strip_suffix(')')?.rsplit_once('(')?;
    let is_gos = ["testing.", "runtime."].iter().any(|package| function.starts_with(package));
    (function.contains('.') && !function.contains(char::is_whitespace) && !is_gos).then_some(function)
}

impl Parser for GoOutput {
    fn line(&mut self, line: &str) -> Parsed {
        // A test may have left its last line open.
        let mut starts = line.match_indices("=== ").chain(line.match_indices("--- "));
        self.has_reached_the_tests |= line.ends_with("testing: warning: no tests to run");
        if line == "PASS" || line == "FAIL" {
            self.speaker = 0;
            self.afterwards = self.nodes[0].said.map(|_| FailureLines::default());
        } else if !starts.any(|(start, _)| self.take_frame(&line[start..]).is_some()) {
            self.afterwards.iter_mut().for_each(|lines| lines.take(line));
            self.take_output(line);
        }
        Parsed::Nothing
    }

    fn finish(mut self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        if !self.has_reached_the_tests && status.is_some_and(|status| status.success()) {
            return Evidence::finished("", [Cause::Skip("TestMain exited without running the tests".into())]);
        }
        if self.nodes[0].said.is_none() {
            self.find_those_that_ended_unreported();
        }
        let has_too_many = self.nodes.len() > MAX_SUBTESTS + 1;
        let mut inside: Vec<Vec<Evidence>> = vec![Vec::new(); self.nodes.len()];
        // Each began after the one around it, so going backwards finds it whole.
        for place in (1..self.nodes.len()).rev() {
            let node = std::mem::take(&mut self.nodes[place]);
            let subtests: Vec<_> = std::mem::take(&mut inside[place]).into_iter().rev().collect();
            let evidence = match self.causes(&node, &subtests) {
                Some(causes) => Evidence::finished(&node.name, causes),
                None => Evidence::new(&node.name, 0),
            };
            inside[node.outer].push(Evidence {
                subtests,
                duration: node.duration,
                output: node.output,
                ..evidence
            });
        }
        let subtests: Vec<_> = inside.swap_remove(0).into_iter().rev().collect();
        let test = &self.nodes[0];
        // A panic in a subtest also keeps the later ones from running.
        let panic = self.panic.clone().filter(|_| test.said.is_none_or(|said| said == Said::Fail));
        let printed =
            panic.map(|text| vec![Cause::ReportedFailure(text)]).or_else(|| self.causes(test, &subtests));
        let mut causes = program::with_printed_verdict(printed, status, test.said == Some(Said::Fail));
        causes.extend((test.said == Some(Said::Fail) && self.panic.is_none()).then_some(Cause::Contained));
        let has_exited =
            test.said.is_none() && self.panic.is_none() && status.and_then(|it| it.code()) == Some(1);
        causes.extend(test.last_printed.clone().filter(|_| has_exited).map(Cause::ReportedFailure));
        let has_failed = status.is_some_and(|status| !status.success());
        causes.extend(self.afterwards.filter(|_| has_failed).into_iter().flat_map(FailureLines::explicit));
        causes.extend(has_too_many.then_some(Cause::PastLimit(TOO_MANY_SUBTESTS)));
        Evidence { causes, subtests, ..Evidence::default() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::kinds::tests::{parse_with, read_with};

    const PASSING: &str = "=== RUN   T\n=== RUN   T/a\n=== RUN   T/a/x/y\n--- PASS: T (0.00s)\n    --- PASS: T/a (0.00s)\n        --- PASS: T/a/x/y (0.00s)";

    fn read(text: &str, code: i32) -> String {
        read_with(Box::new(GoOutput::new("T", "/nowhere".as_ref())), text, code)
    }

    #[test]
    fn only_a_pass_that_is_printed_and_has_status_0_passes() {
        for (text, code, expected) in [
            (PASSING, 0, "pass[a:pass[x/y:pass]]"),
            (PASSING, 1, "fail[a:pass[x/y:pass]]"),
            ("=== RUN   T\nno end--- PASS: T (0.00s)", 0, "pass"),
            ("=== RUN   T\n--- PASS: Other (0.00s)", 0, "fail"),
            ("--- FAIL: T (0.00s)\n--- PASS: T (0.00s)", 0, "fail"),
            ("=== RUN   T/a\n--- PASS: T (0.00s)\n--- SKIP: T/a (0.00s)", 0, "pass[a:skip]"),
            ("=== RUN   T/---\n--- PASS: T (0.00s)\n    --- PASS: T/--- (0.00s)", 0, "pass[---:pass]"),
            ("testing: warning: no tests to run\nPASS", 0, "fail"),
            ("PASS", 0, "skip"),
            (
                "=== RUN   T\n=== RUN   T/a\n    a_test.go:7: want 1\n=== RUN   T/b\n=== RUN   T/c\npanic: oh",
                2,
                "fail[a:fail, b:not_run, c:fail]",
            ),
        ] {
            assert_eq!(read(text, code), expected, "{text:?}");
        }
    }

    #[test]
    fn parallel_subtests_keep_their_own_output() {
        let text = "=== RUN   T/a\n=== RUN   T/b\n=== CONT  T/a\n    a_test.go:7: want 1\n        got 2\n=== NAME  T/b\n    a_test.go:9: fine\n\
                    --- FAIL: T (0.00s)\n    --- FAIL: T/a (0.00s)\n    --- PASS: T/b (0.00s)\nFAIL";
        let test = parse_with(Box::new(GoOutput::new("T", "/nowhere".as_ref())), text, 1).remove(0).to_test();
        assert_eq!(test.reason.unwrap(), "a_test.go:7: want 1 got 2");
        assert_eq!(test.subtests[1].output, "    a_test.go:9: fine\n");
    }

    #[test]
    fn a_reason_has_no_stack_of_testify() {
        let text = "    a_test.go:7: \n        \tError Trace:\t/home/a/a_test.go:5\n        \t     \t/home/a/a_test.go:7\n        \tError:  \tno map\n--- FAIL: T (0.00s)";
        let test = parse_with(Box::new(GoOutput::new("T", "/nowhere".as_ref())), text, 1).remove(0).to_test();
        assert_eq!(test.reason.unwrap(), "a_test.go:7: Error: no map");
    }

    #[test]
    fn a_failed_subtest_explains_neither_a_panic_nor_what_its_test_has_said() {
        let failed = "=== RUN   T/a\n    a_test.go:7: want 1\n=== RUN   T/b\n--- FAIL: T (0.00s)\n    --- FAIL: T/a (0.00s)\n    --- FAIL: T/b (0.00s)";
        let test = |text: &str, code| {
            parse_with(Box::new(GoOutput::new("T", "/nowhere".as_ref())), text, code).remove(0).to_test()
        };
        assert!(test(failed, 1).only_subtests_failed);
        assert!(test(&format!("{failed}\nFAIL\ncleaned up"), 1).only_subtests_failed);
        assert!(!test(&format!("{failed}\nFAIL\n3 maps have leaked"), 1).only_subtests_failed);
        assert!(!test(&format!("    a_test.go:3: own\n{failed}"), 1).only_subtests_failed);
        let panicked = test(&format!("{failed}\npanic: oh"), 2);
        assert!(!panicked.only_subtests_failed);
        let reasons: Vec<_> = panicked.subtests.into_iter().filter_map(|it| it.reason).collect();
        assert_eq!(reasons, ["a_test.go:7: want 1", "panic: oh"]);
    }

    #[test]
    fn a_panic_names_its_function_and_an_example_what_it_got() {
        let reason = |text| {
            parse_with(Box::new(GoOutput::new("T", "/nowhere".as_ref())), text, 2)
                .remove(0)
                .to_test()
                .reason
                .unwrap()
        };
        let stack = "--- FAIL: T (0.00s)\npanic: nil\ntesting.tRunner.func1()\npanic({0x1})\nm.(*A).one(...)\nm.T(0x1)";
        assert_eq!(reason(stack), "panic: nil, in `m.(*A).one`");
        assert_eq!(reason("--- FAIL: T (0.00s)\ngot:\nb\nwant:\na\nFAIL"), "got: b want: a");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_run_that_lacks_a_result_never_passes(victim in 3..6usize, place: Index, noise in "(=== |--- |RUN|T|/| |é|\\(){0,8}") {
            let mut lines: Vec<_> = PASSING.lines().collect();
            lines.remove(victim);
            lines.insert(place.index(lines.len()), &noise);
            prop_assert!(read(&lines.join("\n"), 0).starts_with("fail"));
        }
    }
}
