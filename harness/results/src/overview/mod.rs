//! Judged runs as a whole: what the terminal, Markdown, GitHub and HTML reports all show.

pub mod covered;
pub mod github;
pub mod html;
pub mod letter;
pub mod markdown;
mod program_row;
pub mod programs;
pub mod source;
pub mod terminal;
mod unreached;
mod unseen;

use std::collections::{BTreeMap, HashMap};

use crate::gate::untested::only_skips;
use crate::gate::{Item, items};
use crate::model::KERNEL_TEST;
use crate::model::validation::{Change, Validation};
use crate::text::one_line;
use crate::{Coverage, Finding, Judgement, Run, Status, Subject, Subtest, Test};

const ONLY_SKIPS: &str = "every test skipped, so nothing was tested
  help: choose a kernel that has what they need; in a gate, --bless or an entry `skip` accepts a skip";

/// What a set of judged runs comes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conclusion {
    Good,
    Worse,
    /// Nothing that ran got worse, but not everything ran.
    Incomplete,
}

pub struct Overview<'a> {
    pub runs: &'a [Run],
    pub validation: Option<&'a Validation>,
    /// That of all runs together.
    pub coverage: Option<Coverage>,
    /// The columns.
    kernels: Vec<&'a str>,
    suites: Vec<&'a str>,
    /// The worst first.
    findings: Vec<(&'a Run, &'a Finding)>,
}

impl<'a> Overview<'a> {
    pub fn new(runs: &'a [Run], validation: Option<&'a Validation>) -> Self {
        let distinct = |name: fn(&'a Run) -> &'a str| {
            let mut names = Vec::new();
            for name in runs.iter().map(name) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
            names
        };
        let mut findings: Vec<_> = runs
            .iter()
            .flat_map(|run| run.findings.iter().flatten().map(move |finding| (run, finding)))
            .collect();
        findings.sort_by_key(|(_, finding)| (!finding.blocks, finding.judgement));
        Self {
            runs,
            validation,
            coverage: Coverage::sum(runs.iter().flat_map(|run| &run.coverage)),
            kernels: distinct(|run| run.kernel.label()),
            suites: distinct(|run| &run.suite),
            findings,
        }
    }

    pub fn conclusion(&self) -> Conclusion {
        match self.findings.iter().any(|(_, finding)| finding.blocks) {
            true => Conclusion::Worse,
            false if self.runs.iter().any(Run::is_incomplete) || self.untested().next().is_some() => {
                Conclusion::Incomplete
            }
            false => Conclusion::Good,
        }
    }

    fn untested(&self) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(|run| only_skips(run, self.runs))
    }

    /// What stands above each column: the kernel's name, and its architecture unless that is x86-64 or the name has it.
    fn headings(&self) -> Vec<String> {
        let heading = |name: &&str| {
            let run = self.runs.iter().find(|run| run.kernel.label() == *name);
            match run.and_then(|run| run.kernel.unusual_arch()) {
                Some("aarch64") if name.contains("arm64") => (*name).to_owned(),
                Some(arch) if !name.contains(arch) => format!("{name} ({arch})"),
                _ => (*name).to_owned(),
            }
        };
        self.kernels.iter().map(heading).collect()
    }

    fn run(&self, suite: &str, kernel: &str) -> Option<&'a Run> {
        self.runs.iter().find(|run| run.suite == suite && run.kernel.label() == kernel)
    }

    /// The conclusion in one sentence.
    fn headline(&self) -> String {
        let mut counts = BTreeMap::new();
        for (_, finding) in &self.findings {
            *counts.entry((!finding.blocks, finding.judgement, words(finding))).or_insert(0) += 1;
        }
        let errors = self.runs.iter().filter(|run| run.error.is_some()).count();
        let untested = self.untested().count();
        let counts = counts.into_iter().map(|((.., words), count)| format!("{count} {words}"));
        let parts: Vec<_> = counts
            .chain((errors > 0).then(|| format!("{errors} of {} runs did not finish", self.runs.len())))
            .chain((untested > 0).then(|| format!("{untested} of {} runs tested nothing", self.runs.len())))
            .collect();
        let opening = match self.conclusion() {
            Conclusion::Good => "passed",
            Conclusion::Worse => "FAILED",
            Conclusion::Incomplete => "INCOMPLETE",
        };
        let verdicts = if parts.is_empty() { "nothing got worse".into() } else { parts.join(", ") };
        let of_lines = || self.coverage.as_ref().map(|coverage| coverage.figure().to_string());
        match self.validation.and_then(Validation::figure).or_else(of_lines) {
            Some(figure) => format!("{opening}: {verdicts}; {figure}"),
            None => format!("{opening}: {verdicts}"),
        }
    }

    fn changes(&self) -> &'a [Change] {
        self.validation.map_or(&[], |validation| &validation.changes)
    }

    fn checks(&self) -> Option<String> {
        self.validation?.checks()
    }

    /// Each finding once, with the runs of its suite that have it.
    fn distinct_findings(&self) -> Vec<(Vec<&'a Run>, &'a Finding)> {
        let (mut distinct, mut places) = (Vec::<(Vec<&Run>, &Finding)>::new(), HashMap::new());
        for &(run, finding) in &self.findings {
            let kernel = (finding.subject == Subject::Coverage).then(|| run.kernel.label());
            let key = (&run.suite, kernel, finding.name(), words(finding), change(finding), &finding.note);
            let place = *places.entry(key).or_insert(distinct.len());
            match distinct.get_mut(place) {
                Some((runs, _)) => runs.push(run),
                None => distinct.push((vec![run], finding)),
            }
        }
        distinct
    }

    /// Each error once, with the runs that it ended.
    fn errors(&self) -> Vec<(String, &'a str)> {
        let mut errors: Vec<(String, &str)> = Vec::new();
        let cut_short = self.runs.iter().filter_map(|run| Some((run, run.error.as_deref()?)));
        for (run, error) in cut_short.chain(self.untested().map(|run| (run, ONLY_SKIPS))) {
            match errors.iter_mut().find(|(_, known)| *known == error) {
                Some((places, _)) => *places += &format!(", {}", place(run)),
                None => errors.push((place(run), error)),
            }
        }
        errors
    }

    /// What fails nothing, and should be mended all the same.
    fn warnings(&self) -> impl Iterator<Item = String> {
        self.runs.iter().flat_map(|run| {
            let unmatched = run.unmatched.iter().map(|entry| format!("{entry} matches nothing"));
            let leaks = run.tests.iter().filter_map(|test| Some(format!("{} {}", test.name, test.leak()?)));
            unmatched.chain(leaks).map(move |warning| one_line(&format!("{warning} in {}", place(run))))
        })
    }
}

pub(crate) fn place(run: &Run) -> String {
    one_line(&format!("{} on {}", run.suite, run.kernel.label()))
}

/// The verdict, which alone would not say why it fails the gate.
fn words(finding: &Finding) -> &'static str {
    match (finding.judgement, finding.blocks) {
        (_, true) if finding.subject == Subject::Coverage => "below --min-coverage",
        (Judgement::New, true) => "new and failing",
        (Judgement::StillFailing, true) => "still failing, unexpected",
        (Judgement::Costlier, true) => "too much costlier",
        (verdict, _) => verdict.words(),
    }
}

/// What a finding is about, as in `perf_skip (prog_tests on 6.1, pass to fail)`.
fn subject(runs: &[&Run], finding: &Finding) -> String {
    if finding.subject == Subject::Coverage {
        return runs[0].kernel.label().into();
    }
    format!("{} ({}, {})", finding.name(), places(runs), change(finding))
}

/// Of `runs` that are of one suite.
fn places(runs: &[&Run]) -> String {
    let kernels = Vec::from_iter(runs.iter().map(|run| run.kernel.label()));
    one_line(&format!("{} on {}", runs[0].suite, kernels.join(", ")))
}

/// As in `pass to fail`, where the status has changed.
fn change(finding: &Finding) -> String {
    match (finding.before, finding.now) {
        (Some(before), Some(now)) if before != now => format!("{} to {}", before.word(), now.word()),
        (Some(before), None) => format!("was {}", before.word()),
        (_, now) => now.map_or("", Status::word).into(),
    }
}

/// How many of a run's tests have each status.
pub fn tally(run: &Run) -> String {
    tally_of(run, &Vec::from_iter(run.tests.iter().map(|test| test.status)))
}

/// The same of its cases. A test that has no subtests is one, and so is one whose failure they do not show.
fn tally_of_cases(run: &Run) -> String {
    let is_a_case = |item: &&Item| {
        let fails_by_itself =
            item.status().is_failure() && item.inner.iter().all(|inner| !inner.status.is_failure());
        item.inner.is_empty() || fails_by_itself
    };
    tally_of(run, &Vec::from_iter(items(run).iter().filter(is_a_case).map(Item::status)))
}

fn tally_of(run: &Run, statuses: &[Status]) -> String {
    let count = |status| statuses.iter().filter(|other| **other == status).count();
    let counts = Status::ALL
        .into_iter()
        .filter(|status| count(*status) > 0)
        .map(|status| format!("{} {}", count(status), status.word()));
    let parts: Vec<_> = run.error.iter().map(|_| "error".to_owned()).chain(counts).collect();
    if parts.is_empty() { "no tests".into() } else { parts.join(", ") }
}

fn test_of<'a>(run: &'a Run, finding: &Finding) -> Option<&'a Test> {
    run.tests.iter().find(|test| one_line(&test.name) == finding.test)
}

/// The run as formats that know no expectations must see it: what fails the gate is a failure, and
/// any other failure a skip that says why.
pub fn as_judged(run: &Run) -> Run {
    let Some(findings) = &run.findings else { return run.clone() };
    let by_key: BTreeMap<_, _> =
        findings.iter().map(|finding| ((finding.test.clone(), finding.subtest.clone()), finding)).collect();
    let mut keys = items(run).into_iter().map(|item| item.key);
    let recast = |status: &mut Status, reason: &mut Option<String>, finding: Option<&&Finding>| match finding
    {
        Some(finding) if finding.blocks && !status.is_failure() => {
            (*status, *reason) = (Status::Fail, Some(format!("{}: {}", words(finding), finding.note)))
        }
        Some(finding) if finding.blocks => {}
        _ if status.is_failure() => {
            let why = finding.map(|finding| finding.note.clone()).or(reason.take()).unwrap_or_default();
            (*status, *reason) = (Status::Skip, Some(format!("expected failure: {why}")));
        }
        _ => {}
    };
    let mut judged = run.clone();
    for test in &mut judged.tests {
        let (own, mut status, mut reason) =
            (keys.next().and_then(|key| by_key.get(&key)), test.status, test.reason.clone());
        for Subtest { status, reason, .. } in &mut test.subtests {
            // One that a kernel fault has cut short is judged with its test.
            let of_its_test = own.filter(|finding| finding.blocks && status.is_failure());
            recast(status, reason, keys.next().and_then(|key| by_key.get(&key)).or(of_its_test));
        }
        if !test.subtests.iter().any(|subtest| subtest.status.is_failure()) {
            recast(&mut status, &mut reason, own);
        }
        (test.status, test.reason) = (status, reason);
    }
    let gone = findings.iter().filter(|finding| finding.judgement == Judgement::Vanished);
    judged.tests.extend(gone.map(|finding| Test {
        name: finding.name(),
        status: Status::Fail,
        reason: Some("vanished".into()),
        ..Test::default()
    }));
    judged.faults.retain(|fault| {
        by_key.get(&(KERNEL_TEST.into(), Some(one_line(&fault.title)))).is_some_and(|finding| finding.blocks)
    });
    judged
}
