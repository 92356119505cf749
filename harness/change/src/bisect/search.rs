//! `git bisect` in the private repository, with a test in a guest as its judge.
//!
//! One failure makes a commit bad, so the only mistake can be to take a bad commit for good. If the parents of the
//! commit that is found are truly good, no such mistake has mattered.

use std::time::Duration;

use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::text::one_line;
use kernbed_runner::Purpose;

use super::runs::{Runs, summary};
use super::symptom::{Behaviour, CommitResult, Symptom, Verdict};
use crate::statistics::Rate;

/// The bad end is run until it has failed so often, within these limits.
const FAILURES_WANTED: u32 = 8;
const MOST_RUNS_TO_MEASURE: u32 = 64;
const TO_MEASURE: Duration = Duration::from_secs(300);
/// A commit is good once a bad one would have passed as often with no more than this chance.
const RISK_AT_A_STEP: f64 = 0.02;
const RISK_AT_A_PARENT: f64 = 0.001;
const MOST_PASSES: usize = 1000;

pub struct Search<'a, 'b> {
    pub runs: Runs<'a, 'b>,
    /// A commit is good only if it passes at least so often.
    pub least_passes: u32,
}

/// The first bad commit.
pub enum Culprit {
    Found {
        commit: String,
        title: String,
        result: String,
        confidence: String,
    },
    /// The titles of several, some of which cannot be tested.
    OneOf(Vec<String>),
}

fn wrong_end(end: &str, results: &[CommitResult]) -> Error {
    let error = match results.iter().find(|it| !it.has_run()) {
        Some(CommitResult { own: Behaviour::Absent, why, .. }) => {
            return Error::usage(format_args!("at the {end} end, {why}"))
                .help("check its spelling; to bisect a command, put it after --");
        }
        Some(CommitResult { own: Behaviour::NotRun, why, .. }) => {
            Error::infrastructure(format_args!("at the {end} end, the test cannot be run")).detail(why)
        }
        Some(CommitResult { why, .. }) => {
            Error::usage(format_args!("the {end} end does not build")).detail(why)
        }
        None => Error::usage(format_args!("at the {end} end, the test gives: {}", summary(results))),
    };
    error.help(if end == "bad" {
        "choose another commit; if the failure is rare, add --repeat N"
    } else {
        "choose another commit"
    })
}

impl Search<'_, '_> {
    fn git(&self, args: &[&str]) -> Result<String> {
        self.runs.bench.source.git().run(args)
    }

    pub fn run(&mut self, good: &str, bad: &str) -> Result<Culprit> {
        let symptom = self.try_the_ends(good, bad)?;
        let (mut bad, mut risk) = (bad.to_owned(), RISK_AT_A_STEP);
        loop {
            let commit = match self.narrow_down(&symptom, [good, &bad], risk)? {
                Ok(commit) => commit,
                Err(titles) => return Ok(Culprit::OneOf(titles)),
            };
            let mut parents = Vec::new();
            for parent in self.git(&["rev-parse", &format!("{commit}^@")])?.lines() {
                parents.push((parent.to_owned(), self.verdict(&symptom, parent, RISK_AT_A_PARENT)?));
            }
            match parents.iter().find(|(_, verdict)| *verdict == Verdict::Bad) {
                Some((parent, _)) if self.git(&["merge-base", "--is-ancestor", parent, good]).is_ok() => {
                    let title = self.runs.title(parent)?;
                    return Err(
                        wrong_end("good", self.runs.at(parent)).detail(format_args!("that is at {title}"))
                    );
                }
                Some((parent, _)) => {
                    say(
                        "the parent of that commit fails too, so the search goes on, with more runs at each step",
                    );
                    (bad, risk) = (parent.clone(), RISK_AT_A_PARENT);
                }
                None => {
                    let passes =
                        parents.iter().map(|(parent, _)| symptom.rate_in(self.runs.at(parent)).runs).min();
                    let (result, confidence) =
                        (one_line(&summary(self.runs.at(&commit))), self.confidence(&symptom, passes));
                    return Ok(Culprit::Found {
                        title: self.runs.title(&commit)?,
                        commit,
                        result,
                        confidence,
                    });
                }
            }
        }
    }

    /// Finds out how they differ, and how often.
    fn try_the_ends(&mut self, good: &str, bad: &str) -> Result<Symptom> {
        self.run_until(bad, |runs| runs.at(bad).iter().any(CommitResult::is_bad))?;
        if !self.runs.at(bad).iter().any(CommitResult::is_bad) {
            return Err(wrong_end("bad", self.runs.at(bad)));
        }
        self.run_until(good, |runs| !runs.at(good).is_empty())?;
        if self.runs.at(good).iter().any(|it| it.own != Behaviour::Pass) {
            return Err(wrong_end("good", self.runs.at(good)));
        }
        let symptom = |runs: &Runs| Symptom::between(runs.at(good), runs.at(bad));
        self.run_until(bad, |runs| {
            symptom(runs).is_some_and(|it| it.rate_in(runs.at(bad)).failures >= FAILURES_WANTED)
        })?;
        match symptom(&self.runs) {
            Some(symptom) if self.verdict(&symptom, good, RISK_AT_A_STEP)? == Verdict::Good => Ok(symptom),
            _ => Err(wrong_end("good", self.runs.at(good))),
        }
    }

    /// Runs the test at one of the ends, more often each time, until that `is_enough` or a limit is reached.
    fn run_until(&mut self, commit: &str, is_enough: impl Fn(&Runs) -> bool) -> Result<()> {
        while !is_enough(&self.runs) && self.runs.at(commit).iter().all(CommitResult::has_run) {
            let done = self.runs.at(commit).len() as u32;
            let spent = self.runs.spent.get(commit).copied().unwrap_or_default();
            let has_time = spent < TO_MEASURE && done < MOST_RUNS_TO_MEASURE;
            if !has_time && done >= self.least_passes {
                break;
            }
            // After the first run or two, the pace is known to be bearable.
            let is_slow = spent.is_zero() || spent > TO_MEASURE / FAILURES_WANTED;
            self.runs.add(
                commit,
                if is_slow { 1 } else { done.max(FAILURES_WANTED - 1) },
                Purpose::Sample,
            )?;
        }
        Ok(())
    }

    /// That of all the commits that are known to be bad.
    fn rate(&self, symptom: &Symptom) -> Rate {
        let rates = self.runs.known.values().map(|results| symptom.rate_in(results));
        rates.filter(|rate| rate.failures > 0).fold(Rate::default(), Rate::plus)
    }

    /// Runs the test at `commit` until it fails, or it has passed too often for a bad one but for this `risk`.
    fn verdict(&mut self, symptom: &Symptom, commit: &str, risk: f64) -> Result<Verdict> {
        let too_few =
            self.rate(symptom).chances_of_passes().take(MOST_PASSES).take_while(|chance| *chance > risk);
        let (wanted, mut is_new) = (self.least_passes.max(too_few.count() as u32 + 1), false);
        loop {
            let (results, rate) = (self.runs.at(commit), symptom.rate_in(self.runs.at(commit)));
            let verdict = match rate {
                Rate { failures: 1.., .. } => Verdict::Bad,
                Rate { runs: 0, .. } if !results.is_empty() => Verdict::Skip,
                _ if rate.runs >= wanted => Verdict::Good,
                // Most of its runs go wrong in another way.
                _ if results.len() as u32 >= 2 * wanted => Verdict::Skip,
                _ => {
                    // A fault that is always there would end a search each time.
                    let purpose = if results.iter().any(CommitResult::is_bad) {
                        Purpose::Sample
                    } else {
                        Purpose::Search
                    };
                    self.runs.add(commit, wanted - rate.runs, purpose)?;
                    is_new = true;
                    continue;
                }
            };
            if !is_new && risk == RISK_AT_A_STEP {
                say(format_args!("{}: {}, as found before", self.runs.title(commit)?, summary(results)));
            }
            return Ok(verdict);
        }
    }

    /// `passes` is how often each parent has passed.
    fn confidence(&self, symptom: &Symptom, passes: Option<u32>) -> String {
        let rate = self.rate(symptom);
        let Some(chance) =
            passes.and_then(|passes| rate.chances_of_passes().nth(passes.checked_sub(1)? as usize))
        else {
            return "Its parent cannot be tested, so this is not certain.".into();
        };
        let percent = ((1.0 - chance) * 1000.0).floor().min(999.0) / 10.0;
        format!(
            "This is {percent}% sure: the bad commits failed {rate} runs, and its parent none of {}.",
            passes.unwrap_or(0)
        )
    }

    /// Gives the first bad commit, or else the titles of those that it may be.
    fn narrow_down(
        &mut self,
        symptom: &Symptom,
        [good, bad]: [&str; 2],
        risk: f64,
    ) -> Result<Result<String, Vec<String>>> {
        // git needs a HEAD to come back to, and what a killed search left is replayed from our own notes.
        self.git(&["update-ref", "--no-deref", "HEAD", bad])?;
        let _ = self.git(&["bisect", "reset"]);
        let mut said = self.bisect(&["start", "--no-checkout", bad, good])?;
        loop {
            if let Some(commit) = said.lines().find_map(|line| {
                line.strip_suffix(" is the first bad commit")
                    .or(line.strip_suffix(" is the first 'bad' commit"))
            }) {
                return Ok(Ok(commit.into()));
            }
            if said.contains("commit could be any of") {
                let is_a_commit = |line: &&str| {
                    line.len() == bad.len() && line.bytes().all(|byte| byte.is_ascii_hexdigit())
                };
                return said
                    .lines()
                    .filter(is_a_commit)
                    .map(|commit| self.runs.title(commit))
                    .collect::<Result<_>>()
                    .map(Err);
            }
            let Some(progress) = said.lines().find_map(|line| line.strip_prefix("Bisecting: ")) else {
                return Err(Error::usage("git cannot bisect between these commits").detail(said));
            };
            say(progress);
            let commit = self.git(&["rev-parse", "BISECT_HEAD"])?;
            let verdict = self.verdict(symptom, &commit, risk)?;
            said = self.bisect(&[verdict.word(), &commit])?;
        }
    }

    /// All that `git bisect` says, as it has answers that it gives with a bad status.
    fn bisect(&self, args: &[&str]) -> Result<String> {
        let mut git = self.runs.bench.source.git().command("scratch.index");
        let output = git.env("LC_ALL", "C").arg("bisect").args(args).output().cannot("run git bisect")?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }
}
