//! Runs the test at a commit as often as is asked, and keeps what it has given.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kernbed_kernels::{BuildError, Content};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::gate::judge_plainly;
use kernbed_results::text::one_line;
use kernbed_results::{Run, write_atomically};
use kernbed_runner::tree::InTree;
use kernbed_runner::{Purpose, interrupts};

use super::symptom::{Behaviour, CommitResult};
use crate::workbench::{Reuse, Workbench};

pub struct Runs<'a, 'b> {
    pub bench: &'a mut Workbench<'b>,
    /// Kselftests are built from this, so that every commit meets the same ones.
    pub bad_end: Content,
    /// By commit. It is kept in `file` until the search has ended.
    pub known: BTreeMap<String, Vec<CommitResult>>,
    pub file: PathBuf,
    /// How long the runs at each commit have taken, without its build.
    pub spent: BTreeMap<String, Duration>,
    /// Of the commit that last failed, for the reports.
    pub last_failure: &'a mut Vec<Run>,
}

pub fn content_of(bench: &Workbench, commit: &str) -> Result<Content> {
    Ok(bench.content(bench.source.git().run(&["rev-parse", &format!("{commit}^{{tree}}")])?))
}

/// The first of `results` that is bad, or else the first, with how many are like it.
pub fn summary(results: &[CommitResult]) -> String {
    let worst = results.iter().find(|it| it.own != Behaviour::Pass).or(results.iter().find(|it| it.is_bad()));
    let Some(shown) = worst.or(results.first()) else { return String::new() };
    let alike = results.iter().filter(|it| (it.own, it.is_bad()) == (shown.own, shown.is_bad())).count();
    if results.len() > 1 {
        format!("{shown}, in {alike} of {} runs", results.len())
    } else {
        shown.to_string()
    }
}

impl Runs<'_, '_> {
    pub fn title(&self, commit: &str) -> Result<String> {
        self.bench.source.git().run(&["log", "-1", "--format=%h %s", commit]).map(|title| one_line(&title))
    }

    pub fn at(&self, commit: &str) -> &[CommitResult] {
        self.known.get(commit).map_or(&[], Vec::as_slice)
    }

    fn try_out(&mut self, commit: &str, content: &Content, name: &str) -> Result<Vec<Run>, BuildError> {
        let (mut built, mut runs) = (self.bench.build(content, name)?, Vec::new());
        let start = Instant::now();
        for suite in self.bench.request.suites.clone() {
            let are_kselftests = matches!(suite.settings.keys.in_tree(), Some(InTree::Kselftests(_)));
            let tests = if are_kselftests { &self.bad_end } else { content };
            let new = self.bench.run(&suite, &mut built, tests, Reuse::Never)?;
            runs.extend(new.into_iter().map(|it| it.run));
        }
        *self.spent.entry(commit.into()).or_default() += start.elapsed();
        Ok(runs)
    }

    /// Runs the test so many more `times`. For the `purpose` of a search, the first failure ends that.
    pub fn add(&mut self, commit: &str, times: u32, purpose: Purpose) -> Result<()> {
        (self.bench.request.purpose, self.bench.request.policy.repeat) = (purpose, NonZeroU32::new(times));
        let (title, content) = (self.title(commit)?, content_of(self.bench, commit)?);
        let results = match self.try_out(commit, &content, title.split(' ').next().unwrap_or_default()) {
            Err(BuildError::Other(error)) => return Err(error),
            _ if interrupts::caught().is_some() => return Err(Error::infrastructure("interrupted")),
            Err(BuildError::DoesNotBuild(error)) => {
                vec![CommitResult::new(Behaviour::DoesNotBuild, error.to_string())]
            }
            Ok(runs) => {
                let results = CommitResult::of_each_round(&runs, &self.bench.request.selection);
                if results.iter().any(CommitResult::is_bad) {
                    *self.last_failure = runs.into_iter().map(judge_plainly).collect();
                }
                results
            }
        };
        self.known.entry(commit.into()).or_default().extend(results);
        say(format_args!("{title}: {}", summary(self.at(commit))));
        // That may be this machine's fault, and mended by the next try.
        let mut kept = self.known.clone();
        kept.retain(|_, results| {
            results.iter().all(|it| ![Behaviour::NotRun, Behaviour::Absent].contains(&it.own))
        });
        write_atomically(&self.file, &serde_json::json!(kept).to_string()).cannot("write to the cache")
    }
}
