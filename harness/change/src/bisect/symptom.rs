//! What a test did at a commit, and whether that is what is being searched for.

use std::collections::HashMap;
use std::fmt;

use kernbed_results::{Run, Selection, Status, Test};
use serde::{Deserialize, Serialize};

use crate::statistics::Rate;

/// What the test did by itself, whatever the kernel had to say.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Behaviour {
    Pass,
    Fail,
    Skip,
    Hung,
    /// A kernel fault cut it short.
    Stopped,
    DoesNotBuild,
    /// It was not run, as when the kernel does not boot.
    NotRun,
    /// No suite has it.
    Absent,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CommitResult {
    pub own: Behaviour,
    pub why: String,
    /// The titles of the faults that the test caused, and of those that no test did.
    owned: Vec<String>,
    unowned: Vec<String>,
}

impl CommitResult {
    pub fn new(own: Behaviour, why: String) -> Self {
        Self { own, why, owned: Vec::new(), unowned: Vec::new() }
    }

    /// One for each time that `runs` have gone through their tests, to the end or to a failure.
    pub fn of_each_round(runs: &[Run], selection: &Selection) -> Vec<Self> {
        // A fault that no test owns is known to have come only once.
        let first = Vec::from_iter(runs.iter().map(|run| Run { tests: Vec::new(), ..run.clone() }));
        let blank = Vec::from_iter(first.iter().map(|run| Run { faults: Vec::new(), ..run.clone() }));
        let mut rounds = vec![first];
        for (place, run) in runs.iter().enumerate() {
            let mut counts = HashMap::<_, usize>::new();
            for test in &run.tests {
                let round =
                    *counts.entry((&test.name, test.number)).and_modify(|count| *count += 1).or_default();
                rounds.resize(rounds.len().max(round + 1), blank.clone());
                rounds[round][place].tests.push(test.clone());
            }
        }
        let tests =
            |round: &[Run]| Vec::from_iter(round.iter().flat_map(|run| &run.tests).map(|test| test.status));
        rounds.retain(|round| {
            !tests(round).contains(&Status::NotRun) || tests(round).iter().any(|it| it.is_failure())
        });
        if rounds.is_empty() {
            vec![Self::of(runs, selection)]
        } else {
            rounds.iter().map(|it| Self::of(it, selection)).collect()
        }
    }

    /// Whether running it again could give another result.
    pub fn has_run(&self) -> bool {
        !matches!(self.own, Behaviour::DoesNotBuild | Behaviour::NotRun | Behaviour::Absent)
    }

    /// Of the tests that `selection` names. A TAP command brings others with it.
    fn of(runs: &[Run], selection: &Selection) -> Self {
        let all = || runs.iter().flat_map(|run| &run.tests);
        let mut tests: Vec<_> = all().filter(|test| selection.includes(&test.name, None)).collect();
        if tests.is_empty() {
            // A TAP command that dies in a test never names it.
            tests.extend(all().filter(|test| test.status == Status::Crash));
        }
        let with = |wanted: fn(&Test) -> bool| {
            tests.iter().find(|test| wanted(test)).map(|test| test.reason.clone().unwrap_or_default())
        };
        let outcomes = [
            (Behaviour::Fail, with(|test| test.status == Status::Fail && !test.only_faults)),
            (Behaviour::Hung, with(|test| test.status == Status::Timeout)),
            (Behaviour::NotRun, runs.iter().find_map(|run| run.error.clone())),
            (Behaviour::Absent, tests.is_empty().then(|| "no suite has that test".into())),
            (Behaviour::Stopped, with(|test| [Status::Crash, Status::NotRun].contains(&test.status))),
            (Behaviour::Skip, with(|test| test.status == Status::Skip)),
        ];
        let (own, why) = outcomes
            .into_iter()
            .find_map(|(own, why)| Some((own, why?)))
            .unwrap_or((Behaviour::Pass, String::new()));
        let owned = tests.iter().flat_map(|test| &test.faults).map(|fault| fault.title.clone()).collect();
        Self {
            own,
            why,
            owned,
            unowned: runs.iter().flat_map(Run::unowned_faults).map(|fault| fault.title.clone()).collect(),
        }
    }

    fn faults(&self) -> impl Iterator<Item = &String> {
        self.owned.iter().chain(&self.unowned)
    }

    /// Whether something is wrong that a search could be for.
    pub fn is_bad(&self) -> bool {
        matches!(self.own, Behaviour::Fail | Behaviour::Skip | Behaviour::Hung | Behaviour::Stopped)
            || self.own == Behaviour::Pass && self.faults().next().is_some()
    }
}

impl fmt::Display for CommitResult {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.own {
            Behaviour::Pass => "pass",
            Behaviour::Fail => "fail",
            Behaviour::Skip => "skip",
            Behaviour::Hung => "timeout",
            Behaviour::Stopped => "cut short",
            Behaviour::DoesNotBuild | Behaviour::NotRun | Behaviour::Absent => "untestable",
        })?;
        let fault = self.faults().next().map(|title| format!("kernel fault: {title}"));
        let why = self.why.lines().next().map(String::from).or(fault);
        why.map_or(Ok(()), |why| write!(out, " ({})", kernbed_results::text::one_line(&why)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Good,
    Bad,
    Skip,
}

impl Verdict {
    /// The word for `git bisect`.
    pub fn word(self) -> &'static str {
        ["good", "bad", "skip"][self as usize]
    }
}

/// How the bad end differs from the good one. Any other trouble on the way says nothing of that.
pub enum Symptom {
    Behaviour(Behaviour),
    Faults { new: Vec<String>, known: Vec<String> },
}

impl Symptom {
    /// `None` if no run at the `bad` end differs from those at the `good` one.
    pub fn between(good: &[CommitResult], bad: &[CommitResult]) -> Option<Self> {
        bad.iter()
            .find_map(|bad| Self::in_run(good.iter().flat_map(CommitResult::faults).cloned().collect(), bad))
    }

    /// The `known` faults are those of the good end.
    fn in_run(known: Vec<String>, bad: &CommitResult) -> Option<Self> {
        let new_among = |titles: &[String]| {
            titles.iter().filter(|title| !known.contains(title)).cloned().collect::<Vec<_>>()
        };
        // One of the boot's is searched for only if the test has none.
        let new = Some(new_among(&bad.owned))
            .filter(|new| !new.is_empty())
            .unwrap_or_else(|| new_among(&bad.unowned));
        match bad.own {
            Behaviour::Pass | Behaviour::Stopped if !new.is_empty() => Some(Self::Faults { new, known }),
            Behaviour::Pass => None,
            own => Some(Self::Behaviour(own)),
        }
    }

    /// How many of `results` show it, among those that tell either way.
    pub fn rate_in(&self, results: &[CommitResult]) -> Rate {
        let count = |verdict| results.iter().filter(|result| self.verdict(result) == verdict).count() as u32;
        Rate { failures: count(Verdict::Bad), runs: count(Verdict::Bad) + count(Verdict::Good) }
    }

    pub fn verdict(&self, outcome: &CommitResult) -> Verdict {
        match self {
            Self::Behaviour(own) if outcome.own == *own => Verdict::Bad,
            Self::Faults { new, .. } if outcome.faults().any(|title| new.contains(title)) => Verdict::Bad,
            // It may be the same fault, in a function that had another name.
            Self::Faults { known, .. } if outcome.owned.iter().any(|title| !known.contains(title)) => {
                Verdict::Skip
            }
            _ if outcome.own == Behaviour::Pass => Verdict::Good,
            _ => Verdict::Skip,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(own: Behaviour, owned: &[&str], unowned: &[&str]) -> CommitResult {
        let titles = |titles: &[&str]| titles.iter().map(ToString::to_string).collect();
        CommitResult { own, why: String::new(), owned: titles(owned), unowned: titles(unowned) }
    }

    #[test]
    fn only_what_the_bad_end_shows_makes_a_commit_bad() {
        let good = outcome(Behaviour::Pass, &["old"], &[]);
        let commits = [
            outcome(Behaviour::Pass, &["old"], &["at boot"]),
            outcome(Behaviour::Pass, &["other"], &[]),
            outcome(Behaviour::Fail, &[], &[]),
            outcome(Behaviour::Stopped, &["new"], &[]),
        ];
        let verdicts = |bad| {
            Symptom::between(std::slice::from_ref(&good), &[bad])
                .map(|symptom| commits.each_ref().map(|commit| symptom.verdict(commit).word()))
        };
        assert_eq!(
            verdicts(outcome(Behaviour::Fail, &[], &["at boot"])),
            Some(["good", "good", "bad", "skip"])
        );
        assert_eq!(
            verdicts(outcome(Behaviour::Pass, &["old", "new"], &["at boot"])),
            Some(["good", "skip", "skip", "bad"])
        );
        assert_eq!(verdicts(outcome(Behaviour::Pass, &["old"], &[])), None);
    }
}
