//! Remembers, in the cache, what has failed in a project, for `--failed`.

use std::collections::BTreeSet;

use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint;
use kernbed_messages::{Error, Result};
use kernbed_results::{AT_EXIT, Finding, Run, Subject, TOGETHER};
use serde::{Deserialize, Serialize};

use crate::interrupts;
use crate::settings::Settings;

#[derive(Clone, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Failure {
    /// The name of its kernel, and what `-k` takes to get that again.
    pub kernel: String,
    pub kernel_word: Option<String>,
    pub suite: String,
    /// `None` if only the whole suite can show it again.
    pub test: Option<String>,
}

pub struct LastFailures {
    cache: Cache,
    note: String,
    all: BTreeSet<Failure>,
}

impl LastFailures {
    /// Each `command` has its own.
    pub fn recall(settings: &Settings, command: &str) -> Result<Self> {
        let (cache, project) = (Cache::open(&settings.vm.cache)?, settings.place(""));
        let note = format!(
            "failed-{}",
            fingerprint::key([command.as_bytes(), project.as_os_str().as_encoded_bytes()])
        );
        Ok(Self { all: cache.recall(&note).unwrap_or_default(), cache, note })
    }

    pub fn at_least_one(&self) -> Result<&BTreeSet<Failure>> {
        let error = || Error::usage("no failure is known here to run again").help("leave out --failed");
        Some(&self.all).filter(|all| !all.is_empty()).ok_or_else(error)
    }

    /// Takes in judged `runs`. What they have not run stays as it was, unless they are of all that there is.
    /// Runs that were interrupted change nothing.
    pub fn update(mut self, runs: &[Run], is_whole: bool, word_for: impl Fn(&str) -> Option<String>) {
        if interrupts::caught().is_some() {
            return;
        }
        let before = self.all.clone();
        self.all.retain(|_| !is_whole);
        for run in runs.iter().filter(|run| !run.whole_command) {
            let is_narrowed = run.shard.is_some() || run.gate.as_ref().is_none_or(|scope| scope.narrowed);
            let has_run = |name: &str| run.tests.iter().any(|test| test.name == name);
            self.all.retain(|old| {
                let is_of_this_run = old.kernel == run.kernel.name && old.suite == run.suite;
                !is_of_this_run || is_narrowed && !old.test.as_deref().is_some_and(has_run)
            });
            let by_itself = |finding: &Finding| {
                let is_a_test =
                    finding.subject == Subject::Test && ![TOGETHER, AT_EXIT].contains(&&finding.test[..]);
                let test = run.tests.iter().find(|test| is_a_test && test.name == finding.test)?;
                let needs_others = test.reruns.as_ref().is_some_and(|reruns| !reruns.fails_after.is_empty());
                (!needs_others).then(|| test.name.clone())
            };
            let findings =
                run.findings.iter().flatten().filter(|it| it.blocks && it.subject != Subject::Coverage);
            for test in findings.map(by_itself).chain(run.error.as_ref().map(|_| None)) {
                let (kernel, suite) = (run.kernel.name.clone(), run.suite.clone());
                self.all.insert(Failure { kernel_word: word_for(&kernel), kernel, suite, test });
            }
        }
        if self.all != before {
            // All that is lost then is a shortcut.
            let _ = self.cache.remember(&self.note, &self.all);
        }
    }
}
