//! Reads TAP and KTAP, nested by indentation or, as the kselftests' runner has it, by `# `.

mod line;
mod remarks;

use std::collections::HashSet;

use kernbed_results::{Cause, Evidence, MAX_SUBTESTS, Status, THE_REST, TOO_MANY_SUBTESTS};

pub use self::line::ResultLine;
use self::line::{Line, has_a_failure_inside, reason_or_none, uncoloured};
pub use self::remarks::Belong;
use self::remarks::{Remarks, reason_after};
use crate::suite::Parsed;

const DEEPEST: usize = 16;
const MOST_UNREAD: usize = 3;

/// What a stream must have, to count as whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    /// One plan, and its results in their order.
    AsProve,
    /// A plan, and as many results.
    Plan,
    /// As many results as it plans, if it has a plan. KUnit gives none for a case's parameters.
    PlanIfAny,
    /// It has skipped, which a program may decide half-way.
    Nothing,
}

/// One plan, and the results that go with it. A runner of several folders plans each by itself.
#[derive(Default)]
struct Section {
    planned: Option<usize>,
    results: usize,
    /// Of those results. One that is printed twice must not stand in for one that is missing.
    numbers: HashSet<usize>,
    /// The lines that have a result somewhere after their start.
    unread: Vec<String>,
}

impl Section {
    /// Its numbers start with 1, or go on from the `earlier` results of its stream.
    fn short_plan(&self, earlier: usize) -> Option<Cause> {
        let planned = self.planned?;
        let within_plan = |before: usize| {
            self.numbers.iter().filter(|number| **number > before && **number - before <= planned).count()
        };
        let reported =
            if self.results > planned { self.results } else { within_plan(0).max(within_plan(earlier)) };
        (reported != planned).then(|| Cause::ShortPlan { planned, reported, unread: self.unread.clone() })
    }
}

/// The lines of one depth.
#[derive(Default)]
struct Level {
    /// What its lines start with.
    prefix: String,
    section: Section,
    has_plan: bool,
    /// It has named a version of TAP, which all those with YAML ask for.
    has_version: bool,
    /// What `prove` would not take, and other runners do.
    liberty: Option<&'static str>,
    /// A line that is no TAP fails the program.
    is_strict: bool,
    /// Over all its sections.
    results_seen: usize,
    /// Its results, but for the outermost level's, which are handed on.
    results: Vec<Evidence>,
    /// Of its first section that fell short.
    short_plan: Option<Cause>,
    bail_out: Option<Cause>,
    /// The reason that a plan of no tests has given.
    skip: Option<String>,
}

impl Level {
    /// For its next `line`, which was `printed` so.
    fn note_liberties(&mut self, line: &Line, printed: &str) {
        let liberty = match line {
            Line::Version if printed.starts_with("TAP") => {
                let is_first = !self.has_version && !self.has_plan && self.results_seen == 0;
                self.has_version = true;
                if is_first {
                    return;
                }
                "it gave its version too late"
            }
            Line::Plan { .. } if self.has_plan => "it printed more than one plan",
            Line::Plan { .. } | Line::Result(_) if printed.starts_with('\x1b') => "it coloured its TAP",
            Line::Result(result) if result.number.is_some_and(|it| it != self.results_seen + 1) => {
                "its results are out of order"
            }
            Line::Result(result) if result.is_skip() && printed.starts_with("not ") => {
                "it printed `not ok` for a skip"
            }
            _ => return,
        };
        self.liberty.get_or_insert(liberty);
    }

    fn note_open_yaml(&mut self) {
        if self.has_version {
            self.liberty.get_or_insert("it left a block of YAML open");
        }
    }

    fn plan(&mut self, count: usize, comment: &str) {
        if self.section.planned.is_some() {
            self.end_section();
        }
        self.section.planned = Some(count);
        self.has_plan = true;
        if count == 0 {
            self.skip =
                Some(reason_or_none(comment.trim().split_once(' ').map_or("", |(_, text)| text.trim())));
        }
        // A plan that follows its results closes them.
        if self.section.results > 0 {
            self.end_section();
        }
    }

    fn end_section(&mut self) {
        let section = std::mem::take(&mut self.section);
        self.short_plan = self.short_plan.take().or(section.short_plan(self.results_seen - section.results));
    }

    fn count(&mut self, result: &ResultLine) {
        self.results_seen += 1;
        self.section.results += 1;
        if self.section.numbers.len() <= MAX_SUBTESTS {
            self.section.numbers.insert(result.number.unwrap_or(self.section.results));
        }
    }

    /// Its results, and as causes what is wrong with it as a whole, or why none of it ran.
    fn finish(mut self, expect: Expect) -> Evidence {
        let is_planned = self.has_plan && (self.section.planned.is_some() || self.section.results == 0);
        self.end_section();
        let mut causes = Vec::from_iter(self.bail_out);
        if expect != Expect::Nothing {
            causes.extend(self.short_plan);
        }
        if matches!(expect, Expect::Plan | Expect::AsProve) && !is_planned {
            causes.push(Cause::NoPlan);
        }
        causes.extend(
            self.liberty.filter(|_| expect == Expect::AsProve).map(|it| Cause::ReportedFailure(it.into())),
        );
        causes.extend(self.skip.filter(|_| self.results_seen == 0).map(Cause::Skip));
        Evidence { causes, subtests: self.results, ..Evidence::default() }
    }
}

/// The results of a nested stream that has ended, and then one that fails if the stream is not whole.
pub fn rest_of(stream: Evidence) -> Vec<Evidence> {
    let Evidence { mut causes, mut subtests, .. } = stream;
    causes.retain(|cause| !matches!(cause, Cause::Skip(_)));
    if !causes.is_empty() {
        subtests.push(Evidence::finished(THE_REST, causes));
    }
    subtests
}

/// Gives those of `subtests` that have failed the causes of the result around them, which is still `to_do`.
fn foresee_failures(subtests: &mut [Evidence], to_do: &[Cause]) {
    for subtest in subtests {
        foresee_failures(&mut subtest.subtests, to_do);
        if subtest.causes.iter().any(|cause| matches!(cause, Cause::ReportedFailure(_))) {
            subtest.causes = [to_do, &[Cause::Finished]].concat();
        }
    }
}

pub struct TapStream {
    /// The outermost first.
    levels: Vec<Level>,
    /// Over all levels.
    results_seen: usize,
    past_limit: Option<&'static str>,
    /// The first line that is no TAP, and fails the program.
    bad_line: Option<Cause>,
    remarks: Remarks,
    /// The depth of the last result, while the lines that follow may still belong to it.
    last_result: Option<usize>,
    /// The last result has had the directive `SKIP`.
    has_just_skipped: bool,
    /// An outermost result has been no skip.
    pub has_run_a_test: bool,
    /// A line of the form `error: …` that has come after the last result. No failed result explains that.
    pub error_at_the_end: Option<String>,
}

impl TapStream {
    /// `belong` holds until the stream shows otherwise.
    pub fn new(belong: Belong) -> Self {
        Self {
            levels: vec![Level::default()],
            results_seen: 0,
            past_limit: None,
            bad_line: None,
            remarks: Remarks::new(belong),
            last_result: None,
            has_just_skipped: false,
            has_run_a_test: false,
            error_at_the_end: None,
        }
    }

    pub fn line(&mut self, line: &str) -> Parsed {
        let (printed, line) = (line, &uncoloured(line));
        let was_in_yaml = self.remarks.is_in_yaml();
        if let Some(depth) = self.last_result.filter(|_| self.remarks.is_yaml(line)) {
            return self.add_to_last(depth, line);
        }
        let text = line.trim_start_matches([' ', '\t', '#']);
        let prefix = &line[..line.len() - text.len()];
        let parsed =
            Line::parse(text.trim_end()).and_then(|parsed| Some((self.depth_of(prefix, &parsed)?, parsed)));
        if let Some((0, parsed)) = &parsed {
            self.levels[0].note_liberties(parsed, printed);
        }
        if was_in_yaml {
            self.levels[0].note_open_yaml();
        }
        let last_result = self.last_result.take();
        match parsed {
            Some((_, Line::Version)) if text.starts_with("KTAP") => self.remarks.belong = Belong::ToTheNext,
            Some((_, Line::Version)) => {}
            Some((depth, Line::Strict(is_strict))) => self.levels[depth].is_strict = is_strict,
            Some((depth, Line::Plan { count, comment })) => self.levels[depth].plan(count, comment),
            Some((depth, Line::BailOut(reason))) => {
                self.levels[depth].bail_out = Some(Cause::BailOut(reason.into()))
            }
            Some((depth, Line::Result(mut result))) => {
                result.may_skip_if_not_ok = self.is_the_kernels();
                return self.result(depth, &result);
            }
            None => match last_result.filter(|_| self.remarks.is_on_the_last(line)) {
                Some(depth) => return self.add_to_last(depth, line),
                None => self.keep_for_next(line),
            },
        }
        Parsed::Nothing
    }

    /// A program says that so many tests have passed. That meets its plan, if it has printed no result at all.
    pub fn take_count_of_passes(&mut self, count: usize) {
        self.levels[0].section.planned.take_if(|planned| *planned == count && self.results_seen == 0);
    }

    /// Whether an exit status that stands for a skip can be meant so. Under `set -e` it may be that of any command.
    pub fn may_end_in_a_skip(&self) -> bool {
        !self.has_run_a_test || self.has_just_skipped
    }

    /// Whether it is KTAP or a kselftest's, which alone put their remarks first.
    pub fn is_the_kernels(&self) -> bool {
        self.remarks.belong == Belong::ToTheNext
    }

    fn add_to_last(&mut self, depth: usize, line: &str) -> Parsed {
        self.last_result = Some(depth);
        let reason = reason_after(line);
        let Some(result) = self.levels[depth].results.last_mut() else { return Parsed::Addition { reason } };
        if let Some(reason) = reason {
            result.explain_failure(&reason);
        }
        if result.has_complained() && self.remarks.has_room_for(line) {
            result.output += &format!("{line}\n");
        }
        Parsed::Nothing
    }

    fn keep_for_next(&mut self, line: &str) {
        self.remarks.push(line);
        // The kselftests clean up with commands that they expect to fail.
        if !self.is_the_kernels() && line.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("error: "))
        {
            self.error_at_the_end = Some(format!("{line:.300}"));
        }
        // A program that forgets to end a line spoils the result that follows.
        let is_a_remark = line.trim_start().chars().next().is_none_or(|first| first == '#');
        let wrong = match has_a_failure_inside(line, self.is_the_kernels()) {
            true => Some("a failure inside a line"),
            false => (self.levels.iter().any(|level| level.is_strict) && !is_a_remark)
                .then_some("what `pragma +strict` forbids"),
        };
        let cause = wrong.map(|wrong| Cause::ReportedFailure(format!("it printed {wrong}: {line:.200}")));
        self.bad_line = self.bad_line.take().or(cause);
        let has_result =
            line.split("ok ").skip(1).any(|rest| rest.starts_with(|next: char| next.is_ascii_digit()));
        if let Some(level) =
            self.levels.last_mut().filter(|level| has_result && level.section.unread.len() < MOST_UNREAD)
        {
            level.section.unread.push(format!("{line:.200}"));
        }
    }

    /// The level of a line, which is opened if need be. `None` if the line is only a remark.
    fn depth_of(&mut self, prefix: &str, line: &Line) -> Option<usize> {
        if let Some(depth) = self.levels.iter().position(|level| level.prefix == prefix) {
            return Some(depth);
        }
        let outer = self.levels.iter().rposition(|level| prefix.starts_with(&level.prefix))?;
        // After `#`, a result is a remark, unless a line that can only be TAP has come before it.
        if matches!(line, Line::Result(_)) && prefix[self.levels[outer].prefix.len()..].contains('#') {
            return None;
        }
        if self.levels.len() == DEEPEST {
            self.past_limit = Some("its results are nested deeper than the limit of 16");
            return None;
        }
        self.levels.insert(outer + 1, Level { prefix: prefix.into(), ..Level::default() });
        Some(outer + 1)
    }

    fn result(&mut self, depth: usize, result: &ResultLine) -> Parsed {
        self.results_seen += 1;
        if self.results_seen > MAX_SUBTESTS {
            self.past_limit = Some(TOO_MANY_SUBTESTS);
            return Parsed::Nothing;
        }
        (self.has_just_skipped, self.error_at_the_end) = (result.is_skip(), None);
        let may_stop = result.is_skip() || result.is_to_do;
        let mut subtests =
            self.close_inside(depth, if may_stop { Expect::Nothing } else { Expect::PlanIfAny });
        if result.is_to_do {
            foresee_failures(&mut subtests, &result.causes(&[]));
        }
        let level = &mut self.levels[depth];
        level.count(result);
        let evidence = Evidence::finished(&result.name(level.results_seen), result.causes(&subtests));
        let mut evidence = Evidence { subtests, ..evidence };
        let status = evidence.verdict().status;
        self.has_run_a_test |= depth == 0 && status != Status::Skip;
        if status.is_failure() {
            if let Some(reason) = self.remarks.reason() {
                evidence.explain_failure(&reason);
            }
            evidence.output = self.remarks.output();
        }
        self.remarks.clear();
        self.last_result = Some(depth);
        if depth == 0 {
            return Parsed::Result(evidence.into());
        }
        level.results.push(evidence);
        Parsed::Nothing
    }

    /// Ends the levels inside `depth`, and returns their results. Those that no result of their own has
    /// closed stand beside the others, so that none is lost.
    fn close_inside(&mut self, depth: usize, expect: Expect) -> Vec<Evidence> {
        self.levels.drain(depth + 1..).flat_map(|level| rest_of(level.finish(expect))).collect()
    }

    /// What is wrong with the stream as a whole, or why none of it ran. Its subtests are the nested
    /// results that no outermost one has followed.
    pub fn finish(mut self, expect: Expect) -> Evidence {
        let subtests =
            self.close_inside(0, if expect == Expect::Nothing { expect } else { Expect::PlanIfAny });
        if self.remarks.is_in_yaml() {
            self.levels[0].note_open_yaml();
        }
        let mut whole = self.levels.remove(0).finish(expect);
        whole.causes.extend(self.past_limit.map(Cause::PastLimit).into_iter().chain(self.bad_line));
        Evidence { subtests, ..whole }
    }
}
