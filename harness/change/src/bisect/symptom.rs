//! What a test did at a commit, and whether that is what is being searched for.

use std::fmt;

use kernbed_results::{Run, Selection, Status, Test};
use serde::{Deserialize, Serialize};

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

    /// Of the tests that `selection` names. A TAP command brings others with it.
    pub fn of(runs: &[Run], selection: &Selection) -> Self {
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

/// How the bad end differs from the good one. Any other trouble on the way says nothing of that.
pub enum Symptom {
    Behaviour(Behaviour),
    Faults { new: Vec<String>, known: Vec<String> },
}

impl Symptom {
    /// `None` if the ends do not differ.
    pub fn between(good: &CommitResult, bad: &CommitResult) -> Option<Self> {
        let known: Vec<_> = good.faults().cloned().collect();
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

    /// The word for `git bisect`.
    pub fn verdict(&self, outcome: &CommitResult) -> &'static str {
        match self {
            Self::Behaviour(own) if outcome.own == *own => "bad",
            Self::Faults { new, .. } if outcome.faults().any(|title| new.contains(title)) => "bad",
            // It may be the same fault, in a function that had another name.
            Self::Faults { known, .. } if outcome.owned.iter().any(|title| !known.contains(title)) => "skip",
            _ if outcome.own == Behaviour::Pass => "good",
            _ => "skip",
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
            Symptom::between(&good, &bad)
                .map(|symptom| commits.each_ref().map(|commit| symptom.verdict(commit)))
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
