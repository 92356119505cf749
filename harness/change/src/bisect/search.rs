//! `git bisect` in the private repository, with a test in a guest as its judge.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kernbed_kernels::{BuildError, Content};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::gate::judge_plainly;
use kernbed_results::text::one_line;
use kernbed_results::{Run, write_atomically};
use kernbed_runner::interrupts;
use kernbed_runner::tree::InTree;

use super::symptom::{Behaviour, CommitResult, Symptom};
use crate::workbench::{Reuse, Workbench};

pub struct Search<'a, 'b> {
    pub bench: &'a mut Workbench<'b>,
    /// Kselftests are built from this, so that every commit meets the same ones.
    pub bad_end: Content,
    /// By commit. It is kept in `file` until the search has ended.
    pub known: BTreeMap<String, CommitResult>,
    pub file: PathBuf,
    /// Of the commit that last failed, for the reports.
    pub last_failure: &'a mut Vec<Run>,
}

/// The first bad commit.
pub enum Culprit {
    Found {
        commit: String,
        title: String,
        result: String,
    },
    /// The titles of several, some of which cannot be tested.
    OneOf(Vec<String>),
}

pub fn content_of(bench: &Workbench, commit: &str) -> Result<Content> {
    Ok(bench.content(bench.source.git().run(&["rev-parse", &format!("{commit}^{{tree}}")])?))
}

impl Search<'_, '_> {
    fn git(&self, args: &[&str]) -> Result<String> {
        self.bench.source.git().run(args)
    }

    fn title(&self, commit: &str) -> Result<String> {
        self.git(&["log", "-1", "--format=%h %s", commit]).map(|title| one_line(&title))
    }

    pub fn run(&mut self, good: &str, bad: &str) -> Result<Culprit> {
        let wrong_end = |end: &str, outcome: CommitResult| {
            let error = match outcome.own {
                Behaviour::Absent => {
                    return Error::usage(format_args!("at the {end} end, {}", outcome.why))
                        .help("check its spelling; to bisect a command, put it after --");
                }
                Behaviour::NotRun => {
                    Error::infrastructure(format_args!("at the {end} end, the test cannot be run"))
                        .detail(outcome.why)
                }
                Behaviour::DoesNotBuild => {
                    Error::usage(format_args!("the {end} end does not build")).detail(outcome.why)
                }
                _ => Error::usage(format_args!("at the {end} end, the test gives: {outcome}")),
            };
            error.help("choose another commit; if the test is flaky, add --repeat N")
        };
        let at_bad = self.outcome(bad)?;
        if !at_bad.is_bad() {
            return Err(wrong_end("bad", at_bad));
        }
        let at_good = self.outcome(good)?;
        let Some(symptom) = Symptom::between(&at_good, &at_bad).filter(|_| at_good.own == Behaviour::Pass)
        else {
            return Err(wrong_end("good", at_good));
        };

        // git needs a HEAD to come back to, and what a killed search left is replayed from our own notes.
        self.git(&["update-ref", "--no-deref", "HEAD", bad])?;
        let _ = self.git(&["bisect", "reset"]);
        let mut said = self.bisect(&["start", "--no-checkout", bad, good])?;
        loop {
            if let Some(commit) = said.lines().find_map(|line| {
                line.strip_suffix(" is the first bad commit")
                    .or(line.strip_suffix(" is the first 'bad' commit"))
            }) {
                let result = one_line(&self.known.get(commit).map(ToString::to_string).unwrap_or_default());
                return Ok(Culprit::Found { commit: commit.into(), title: self.title(commit)?, result });
            }
            if said.contains("commit could be any of") {
                let is_a_commit = |line: &&str| {
                    line.len() == bad.len() && line.bytes().all(|byte| byte.is_ascii_hexdigit())
                };
                let titles = said.lines().filter(is_a_commit).map(|commit| self.title(commit));
                return titles.collect::<Result<_>>().map(Culprit::OneOf);
            }
            let Some(progress) = said.lines().find_map(|line| line.strip_prefix("Bisecting: ")) else {
                return Err(Error::usage("git cannot bisect between these commits").detail(said));
            };
            say(progress);
            let commit = self.git(&["rev-parse", "BISECT_HEAD"])?;
            let outcome = self.outcome(&commit)?;
            said = self.bisect(&[symptom.verdict(&outcome), &commit])?;
        }
    }

    /// All that `git bisect` says, as it has answers that it gives with a bad status.
    fn bisect(&self, args: &[&str]) -> Result<String> {
        let output = self
            .bench
            .source
            .git()
            .command("scratch.index")
            .env("LC_ALL", "C")
            .arg("bisect")
            .args(args)
            .output()
            .cannot("run git bisect")?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    fn try_out(&mut self, content: &Content, name: &str) -> Result<Vec<Run>, BuildError> {
        let (mut built, mut runs) = (self.bench.build(content, name)?, Vec::new());
        for suite in self.bench.request.suites.clone() {
            let are_kselftests = matches!(suite.settings.keys.in_tree(), Some(InTree::Kselftests(_)));
            let tests = if are_kselftests { &self.bad_end } else { content };
            let new = self.bench.run(&suite, &mut built, tests, Reuse::Never)?;
            runs.extend(new.into_iter().map(|it| it.run));
        }
        Ok(runs)
    }

    fn outcome(&mut self, commit: &str) -> Result<CommitResult> {
        let title = self.title(commit)?;
        if let Some(known) = self.known.get(commit) {
            say(format_args!("{title}: {known}, as found before"));
            return Ok(known.clone());
        }
        let content = content_of(self.bench, commit)?;
        let outcome = match self.try_out(&content, title.split(' ').next().unwrap_or_default()) {
            Err(BuildError::Other(error)) => return Err(error),
            _ if interrupts::caught().is_some() => return Err(Error::infrastructure("interrupted")),
            Err(BuildError::DoesNotBuild(error)) => {
                CommitResult::new(Behaviour::DoesNotBuild, error.to_string())
            }
            Ok(runs) => {
                let outcome = CommitResult::of(&runs, &self.bench.request.selection);
                if outcome.is_bad() {
                    *self.last_failure = runs.into_iter().map(judge_plainly).collect();
                }
                outcome
            }
        };
        say(format_args!("{title}: {outcome}"));
        // That may be this machine's fault, and mended by the next try.
        if ![Behaviour::NotRun, Behaviour::Absent].contains(&outcome.own) {
            self.known.insert(commit.into(), outcome.clone());
            write_atomically(&self.file, &serde_json::json!(self.known).to_string())
                .cannot("write to the cache")?;
        }
        Ok(outcome)
    }
}
