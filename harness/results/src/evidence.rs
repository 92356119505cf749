//! The tree of results: all that was collected about a test and its subtests, before any verdict.

use std::mem::discriminant;
use std::time::Duration;

use crate::cause::{Cause, Verdict, verdict};
use crate::model::{Effort, Failure, Fault, Program, Status, Subtest, Test};

/// So many subtests can a test have, counting those inside others.
pub const MAX_SUBTESTS: usize = 100_000;
pub const TOO_MANY_SUBTESTS: &str = "it has more than the limit of 100,000 subtests";
/// The subtest that stands for what a nested stream has failed to report.
pub const THE_REST: &str = "(the rest)";
/// The reason of a failure in TAP, until a better one is found.
pub const NOT_OK: &str = "not ok";
const MOST_DETAILS: usize = 20;

/// Whether a remark on a failure gives one of its values, as those of Test::More, tape and Node do.
pub fn is_a_detail(remark: &str) -> bool {
    let keys = ["actual", "error", "expected", "found", "got", "output", "wanted"];
    // Few programs but those of Perl and Node set the colon.
    let is_a_value = ["expected ", "got "].iter().any(|start| remark.starts_with(start));
    is_a_value
        || remark
            .split_once(": ")
            .is_some_and(|(key, value)| keys.contains(&key) && !value.starts_with(['|', '>']))
}

/// So many failures of one test are listed.
pub const MAX_FAILURES: usize = 100;

/// What is known of one test or subtest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// For a subtest, without the names of those around it.
    pub name: String,
    /// A subtest inside another goes by the number of the outermost.
    pub number: u32,
    pub causes: Vec<Cause>,
    pub subtests: Vec<Evidence>,
    pub duration: Duration,
    pub verifier: Option<Effort>,
    pub program: Option<Program>,
    pub output: String,
    // The rest is reported for tests alone.
    pub kernel_log: String,
    pub failures: Vec<Failure>,
    pub leaks: Vec<String>,
    /// The subtests that ran though they were not selected.
    pub left_out: Vec<Subtest>,
}

impl Evidence {
    /// Something that has begun, and of which nothing else is known.
    pub fn new(name: &str, number: u32) -> Self {
        Self { name: name.into(), number, ..Self::default() }
    }

    /// Something that has ended, with these causes besides.
    pub fn finished(name: &str, causes: impl IntoIterator<Item = Cause>) -> Self {
        Self { causes: causes.into_iter().chain([Cause::Finished]).collect(), ..Self::new(name, 0) }
    }

    /// For causes that can come without end. The first of each kind is all that a verdict needs.
    pub fn add_if_first_of_kind(&mut self, cause: Cause) {
        if self.causes.iter().all(|known| discriminant(known) != discriminant(&cause)) {
            self.causes.push(cause);
        }
    }

    fn has_finished(&self) -> bool {
        self.causes.contains(&Cause::Finished)
    }

    fn is_cut_short(&self) -> bool {
        !self.has_finished()
            || self.causes.iter().any(Cause::tells_of_a_gap)
            || self.subtests.iter().any(Self::is_cut_short)
    }

    /// Whether it, or a subtest, has found something wrong, whatever became of it afterwards.
    pub fn has_complained(&self) -> bool {
        self.causes.iter().any(Cause::is_complaint) || self.subtests.iter().any(Self::has_complained)
    }

    /// Adds the failures that its program has printed. `subtest` is its whole name, if it is one.
    fn list_printed_failures(&self, subtest: Option<&str>, failures: &mut Vec<Failure>) {
        for inner in &self.subtests {
            let name = subtest.map_or(inner.name.clone(), |outer| format!("{outer}/{}", inner.name));
            inner.list_printed_failures(Some(&name), failures);
        }
        for cause in &self.causes {
            if let Some(message) = cause.as_printed()
                && failures.len() < MAX_FAILURES
            {
                let subtest = subtest.map(String::from);
                failures.push(Failure { message, file: String::new(), line: 0, subtest });
            }
        }
    }

    /// Its own causes, and what its subtests mean for it.
    fn all_causes(&self) -> Vec<Cause> {
        let mut causes = self.causes.clone();
        let mut skips = Vec::new();
        for subtest in &self.subtests {
            if !subtest.has_finished() {
                causes.push(Cause::SubtestUnfinished(subtest.name.clone()));
                continue;
            }
            let Verdict { status, reason, .. } = subtest.verdict();
            match status {
                Status::Pass | Status::NotRun => {}
                Status::Skip => skips.push(subtest.innermost_skip().or(reason).unwrap_or_default()),
                _ => causes.push(Cause::SubtestFailed(reason.unwrap_or_default())),
            }
        }
        let did_nothing = skips.len() == self.subtests.len() && !self.causes.contains(&Cause::ReportedPass);
        if let Some(reason) = skips.last().filter(|_| did_nothing) {
            causes.push(Cause::Skip(format!("every subtest skipped: {reason}")));
        }
        causes
    }

    fn innermost_skip(&self) -> Option<String> {
        let own = self.causes.iter().find_map(|cause| match cause {
            Cause::Skip(reason) => Some(reason.clone()),
            _ => None,
        });
        own.or_else(|| self.subtests.last()?.innermost_skip())
    }

    pub fn verdict(&self) -> Verdict {
        verdict(&self.all_causes())
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.causes.iter().filter_map(|cause| match cause {
            Cause::Fault { fault, .. } => Some(fault),
            _ => None,
        })
    }

    /// The whole name and the number of each of its subtests, at any depth.
    pub fn subtest_names(&self) -> Vec<(String, u32)> {
        let mut names = Vec::new();
        for subtest in &self.subtests {
            subtest.list_names(None, &mut names);
        }
        names
    }

    fn list_names(&self, outer: Option<Outer>, names: &mut Vec<(String, u32)>) {
        let (name, number) = self.place_in(outer);
        names.push((name.clone(), number));
        for inner in &self.subtests {
            inner.list_names(Some((&name, number)), names);
        }
    }

    /// Puts `reason` in the place of a bare [`NOT_OK`]. A detail is added to the reason that is there.
    /// [`NOT_OK`] itself says that the failure is not only that of its subtests.
    pub fn explain_failure(&mut self, reason: &str) {
        let failures = || self.causes.iter().filter(|cause| matches!(cause, Cause::ReportedFailure(_)));
        let (cause, count) = (Cause::ReportedFailure(reason.into()), failures().count());
        match self.causes.iter_mut().find(|cause| **cause == Cause::ReportedFailure(NOT_OK.into())) {
            Some(bare) => *bare = cause,
            None if reason == NOT_OK && count == 0 && self.subtests.iter().any(Self::has_complained) => {
                self.causes.push(cause)
            }
            None if is_a_detail(reason) && (1..MOST_DETAILS).contains(&count) => self.causes.push(cause),
            None => {}
        }
    }

    /// Moves the subtests that `is_selected` refuses to `left_out`, so that they count for nothing.
    /// It is given each one's whole name and number, and whether it lies inside another.
    pub fn set_aside_subtests(&mut self, is_selected: &dyn Fn(&str, u32, bool) -> bool) {
        let mut left_out = Vec::new();
        set_aside(&mut self.subtests, None, is_selected, &mut left_out);
        self.left_out.extend(left_out);
    }

    /// The test as reports show it.
    pub fn to_test(&self) -> Test {
        let mut causes = self.all_causes();
        let Verdict { status, reason, only_subtests_failed, only_faults } = verdict(&causes);
        causes.retain(|cause| !matches!(cause, Cause::Fault { .. }));
        let (cut_short_by, mut subtests) = (verdict(&causes), Vec::new());
        for subtest in &self.subtests {
            subtest.flatten(None, &cut_short_by, &mut subtests);
        }
        let mut failures = self.failures.clone();
        self.list_printed_failures(None, &mut failures);
        // A fault takes the place of the test's own reason, which an entry for the fault must not excuse.
        let is_hidden = |own: &String| {
            !only_faults && Some(own) != reason.as_ref() && failures.iter().all(|it| it.message != *own)
        };
        let hidden = cut_short_by.reason.filter(is_hidden);
        failures.extend(hidden.map(|message| Failure {
            message,
            file: String::new(),
            line: 0,
            subtest: None,
        }));
        Test {
            name: self.name.clone(),
            number: self.number,
            status,
            reason,
            only_subtests_failed,
            only_faults,
            cut_short: self.is_cut_short(),
            past_limit: causes.iter().any(|cause| matches!(cause, Cause::PastLimit(_))),
            duration_ms: self.duration.as_millis() as u64,
            output: self.output.clone(),
            kernel_log: self.kernel_log.clone(),
            subtests,
            left_out: self.left_out.clone(),
            failures,
            faults: self
                .faults()
                .map(|fault| Fault { owner: Some(self.name.clone()), ..fault.clone() })
                .collect(),
            leaks: self.leaks.clone(),
            ..Test::default()
        }
    }

    /// Adds this subtest and those inside it to `flat`. One that never ended gets the verdict `cut_short_by`.
    fn flatten(&self, outer: Option<Outer>, cut_short_by: &Verdict, flat: &mut Vec<Subtest>) {
        let (name, number) = self.place_in(outer);
        let Verdict { status, reason, .. } =
            if self.has_finished() { self.verdict() } else { cut_short_by.clone() };
        let duration_ms = self.duration.as_millis() as u64;
        flat.push(Subtest {
            name: name.clone(),
            number,
            status,
            reason,
            duration_ms,
            output: self.output.clone(),
            flaky: false,
            reruns: None,
            verifier: self.verifier,
            program: self.program.clone(),
        });
        for inner in &self.subtests {
            inner.flatten(Some((&name, number)), cut_short_by, flat);
        }
    }

    /// The whole name and the number of this subtest.
    fn place_in(&self, outer: Option<Outer>) -> (String, u32) {
        match outer {
            Some((name, number)) => (format!("{name}/{}", self.name), number),
            None => (self.name.clone(), self.number),
        }
    }
}

/// The whole name and the number of the subtest that another lies in.
type Outer<'a> = (&'a str, u32);

fn set_aside(
    subtests: &mut Vec<Evidence>,
    outer: Option<Outer>,
    is_selected: &dyn Fn(&str, u32, bool) -> bool,
    left_out: &mut Vec<Subtest>,
) {
    subtests.retain_mut(|subtest| {
        let (name, number) = subtest.place_in(outer);
        // What is missing may be just what was selected.
        let stands_for_a_gap = subtest.causes.iter().any(Cause::tells_of_a_gap);
        let selected = stands_for_a_gap || is_selected(&name, number, outer.is_some());
        if selected {
            set_aside(&mut subtest.subtests, Some((&name, number)), is_selected, left_out);
        } else {
            subtest.flatten(outer, &verdict(&[]), left_out);
        }
        selected
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(subtests: Vec<Evidence>, evidence: Evidence) -> Evidence {
        Evidence { subtests, ..evidence }
    }

    fn lines(evidence: &Evidence) -> Vec<String> {
        let test = evidence.to_test();
        let line = |name: &str, status: Status, reason: &Option<String>| {
            format!("{} {name} {}", status.word(), reason.as_deref().unwrap_or("-"))
        };
        let subtests =
            test.subtests.iter().map(|subtest| line(&subtest.name, subtest.status, &subtest.reason));
        [line(&test.name, test.status, &test.reason)].into_iter().chain(subtests).collect()
    }

    #[test]
    fn a_failure_goes_up_the_tree_unless_its_subtest_is_set_aside() {
        let inner =
            vec![Evidence::finished("x", [Cause::Assertion("A".into())]), Evidence::finished("y", [])];
        let mut test = with(vec![with(inner, Evidence::finished("a", []))], Evidence::finished("t", []));
        assert_eq!(lines(&test), ["fail t A", "fail a A", "fail a/x A", "pass a/y -"]);
        assert!(test.to_test().only_subtests_failed);
        test.set_aside_subtests(&|name, _, _| name != "a/x");
        assert_eq!(lines(&test), ["pass t -", "pass a -", "pass a/y -"]);
        assert_eq!((&test.left_out[0].name[..], test.left_out[0].status), ("a/x", Status::Fail));
    }

    #[test]
    fn a_test_skips_if_all_its_subtests_do() {
        let inner = vec![Evidence::finished("x", [Cause::Skip("S".into())])];
        let test = with(vec![with(inner, Evidence::finished("a", []))], Evidence::finished("t", []));
        assert_eq!(
            lines(&test),
            ["skip t every subtest skipped: S", "skip a every subtest skipped: S", "skip a/x S"]
        );
    }

    #[test]
    fn a_subtest_that_never_ends_shares_the_fate_of_its_test_and_never_passes() {
        let open = vec![Evidence::new("a", 1)];
        let lost = Evidence { causes: vec![Cause::GuestLost("L".into())], ..Evidence::new("t", 1) };
        assert_eq!(lines(&with(open.clone(), lost)), ["crash t L", "crash a L"]);
        let returned = lines(&with(open, Evidence::finished("t", [])));
        assert_eq!(returned[1], "fail a returned while its subtest a was still running");
    }
}
