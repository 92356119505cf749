//! The gate's judgement of one test or subtest, as a function of the facts about it.

use crate::model::{Judgement, Status};

/// All that decides whether a test or subtest has got worse.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub now: Status,
    pub before: Before,
    /// It passed, but only on a retry.
    pub passed_on_retry: bool,
    pub steadiness: Steadiness,
    /// It fails, and not in the way that is known of it.
    pub has_new_cause: bool,
    /// It has more results than can be recorded.
    pub is_past_limit: bool,
    pub faults: Faults,
    /// It fails, but only through its subtests or a kernel fault, which are judged by themselves.
    pub failure_is_not_its_own: bool,
    pub listed: Listed,
    pub against: Against,
}

/// What is known of it from earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Before {
    /// There is no baseline.
    #[default]
    Unknown,
    /// The baseline, or the base, does not have it.
    Absent,
    Was(Status),
}

/// What running a failure again has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Steadiness {
    #[default]
    Unknown,
    SometimesPasses,
    /// In so many attempts a flaky test would have passed.
    NeverPasses,
}

/// The kernel faults that it owns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Faults {
    #[default]
    None,
    AllExcused,
    SomeUnexcused,
}

/// The entries of the expectations that hold for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listed {
    pub as_failing: bool,
    /// That entry is for it alone, with no wildcard.
    pub as_failing_by_name: bool,
    pub as_flaky: bool,
    pub as_skipping: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Against {
    /// Only an entry excuses a failure.
    #[default]
    Expectations,
    /// A failure is excused if the base has it too.
    Base { failure_was_not_its_own: bool, sometimes_passed: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ruling {
    pub judgement: Judgement,
    /// It fails the gate.
    pub blocks: bool,
    pub ground: Ground,
}

/// What a ruling rests on, which its note then tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    /// The reason of the test's own verdict, if it has one.
    Verdict,
    EarlierAttempt,
    UnexcusedFault,
    ExcusedFault,
    ListedAsFailing,
    ListedAsFlaky,
    /// It passes, and its entry is still there.
    StaleEntry,
    NoEntry,
    NewCause,
    NoLongerFlaky,
}

fn blocks(judgement: Judgement, ground: Ground) -> Option<Ruling> {
    Some(Ruling { judgement, blocks: true, ground })
}

fn notes(judgement: Judgement, ground: Ground) -> Option<Ruling> {
    Some(Ruling { judgement, blocks: false, ground })
}

/// `None` if there is nothing to say: it passed or skipped as before, or was not run.
pub fn rule(facts: &Facts) -> Option<Ruling> {
    let Facts { now, before, listed, .. } = *facts;
    let has_changed = matches!(before, Before::Was(before) if before != now);
    match now {
        Status::NotRun => None,
        Status::Skip if before == Before::Absent => notes(Judgement::New, Ground::Verdict),
        Status::Skip if has_changed && !listed.as_skipping => {
            blocks(Judgement::NewlySkipped, Ground::Verdict)
        }
        Status::Skip => None,
        Status::Pass if facts.passed_on_retry => notes(Judgement::Flaky, Ground::EarlierAttempt),
        Status::Pass if has_changed && !listed.as_flaky && !listed.as_skipping => {
            notes(Judgement::Fixed, Ground::Verdict)
        }
        Status::Pass if listed.as_failing_by_name => notes(Judgement::Fixed, Ground::StaleEntry),
        Status::Pass if before == Before::Absent => notes(Judgement::New, Ground::Verdict),
        Status::Pass => None,
        Status::Fail | Status::Timeout | Status::Crash => rule_on_failure(facts),
    }
}

fn rule_on_failure(facts: &Facts) -> Option<Ruling> {
    let Facts { before, listed, .. } = *facts;
    let worse = if matches!(before, Before::Was(_)) { Judgement::Regressed } else { Judgement::New };
    match facts.faults {
        Faults::SomeUnexcused => return blocks(worse, Ground::UnexcusedFault),
        Faults::AllExcused if facts.failure_is_not_its_own => {
            return notes(Judgement::StillFailing, Ground::ExcusedFault);
        }
        Faults::None if facts.failure_is_not_its_own => return None,
        Faults::AllExcused | Faults::None => {}
    }
    let failed_before = matches!(before, Before::Was(status) if status.is_failure());
    let sometimes_passes = facts.steadiness == Steadiness::SometimesPasses;
    match facts.against {
        _ if facts.is_past_limit => blocks(worse, Ground::Verdict),
        // Both entries together are for a test that fails in more than one way.
        _ if listed.as_failing && (!facts.has_new_cause || listed.as_flaky) => {
            notes(Judgement::StillFailing, Ground::ListedAsFailing)
        }
        _ if listed.as_failing => blocks(Judgement::Regressed, Ground::NewCause),
        _ if listed.as_flaky && facts.steadiness == Steadiness::NeverPasses => {
            blocks(Judgement::Regressed, Ground::NoLongerFlaky)
        }
        _ if listed.as_flaky => notes(Judgement::Flaky, Ground::ListedAsFlaky),
        Against::Base { failure_was_not_its_own: false, sometimes_passed } if failed_before => {
            if facts.has_new_cause {
                blocks(worse, Ground::NewCause)
            } else if sometimes_passed && !sometimes_passes {
                blocks(worse, Ground::Verdict)
            } else {
                notes(Judgement::StillFailing, Ground::Verdict)
            }
        }
        Against::Expectations if failed_before => blocks(Judgement::StillFailing, Ground::NoEntry),
        _ => blocks(worse, Ground::Verdict),
    }
}

#[cfg(test)]
mod tests {
    use super::Before::{Absent, Unknown, Was};
    use super::*;
    use crate::model::Status::{Crash, Fail, NotRun, Pass, Skip, Timeout};

    /// The judgement, with a `!` if it fails the gate. `words` name the facts besides the two statuses.
    fn shown(before: Before, now: Status, words: &str) -> String {
        let has = |word| words.split(' ').any(|given| given == word);
        let facts = Facts {
            now,
            before,
            passed_on_retry: has("retried"),
            steadiness: match (has("sometimes"), has("never")) {
                (true, _) => Steadiness::SometimesPasses,
                (_, true) => Steadiness::NeverPasses,
                _ => Steadiness::Unknown,
            },
            has_new_cause: has("new-cause"),
            is_past_limit: has("past-limit"),
            faults: match (has("fault"), has("excused-fault")) {
                (true, _) => Faults::SomeUnexcused,
                (_, true) => Faults::AllExcused,
                _ => Faults::None,
            },
            failure_is_not_its_own: has("not-own"),
            listed: Listed {
                as_failing: has("fail") || has("fail*"),
                as_failing_by_name: has("fail"),
                as_flaky: has("flaky"),
                as_skipping: has("skip"),
            },
            against: match has("base") {
                true => Against::Base {
                    failure_was_not_its_own: has("was-not-own"),
                    sometimes_passed: has("was-sometimes"),
                },
                false => Against::Expectations,
            },
        };
        let shown =
            |ruling: Ruling| format!("{}{}", ruling.judgement.words(), if ruling.blocks { "!" } else { "" });
        rule(&facts).map(shown).unwrap_or_default()
    }

    #[test]
    fn each_set_of_facts_gets_its_judgement() {
        let table = [
            (Unknown, Pass, "", ""),
            (Unknown, Skip, "", ""),
            (Unknown, Fail, "", "new!"),
            (Unknown, Fail, "fail*", "still failing"),
            (Absent, Pass, "", "new"),
            (Absent, Skip, "", "new"),
            (Absent, Timeout, "", "new!"),
            (Was(Pass), NotRun, "", ""),
            (Was(Pass), Pass, "", ""),
            (Was(Pass), Pass, "retried", "flaky"),
            (Was(Pass), Pass, "fail", "fixed"),
            (Was(Pass), Pass, "fail*", ""),
            (Was(Pass), Skip, "", "newly skipped!"),
            (Was(Pass), Skip, "skip", ""),
            (Was(Pass), Fail, "", "regressed!"),
            (Was(Pass), Fail, "flaky", "flaky"),
            (Was(Pass), Fail, "not-own", ""),
            (Was(Pass), Fail, "fault not-own", "regressed!"),
            (Was(Pass), Fail, "fault fail flaky", "regressed!"),
            (Was(Pass), Fail, "excused-fault not-own", "still failing"),
            (Was(Pass), Fail, "excused-fault", "regressed!"),
            (Was(Skip), Pass, "", "fixed"),
            (Was(Skip), Pass, "skip", ""),
            (Was(Fail), Pass, "", "fixed"),
            (Was(Fail), Skip, "fail", "newly skipped!"),
            (Was(Fail), Fail, "", "still failing!"),
            (Was(Fail), Fail, "fail", "still failing"),
            (Was(Fail), Fail, "fail new-cause", "regressed!"),
            (Unknown, Timeout, "fail new-cause", "regressed!"),
            (Was(Fail), Crash, "fail flaky new-cause", "still failing"),
            (Was(Fail), Fail, "fail past-limit", "regressed!"),
            (Was(Pass), Fail, "sometimes", "regressed!"),
            (Was(Pass), Fail, "flaky sometimes", "flaky"),
            (Was(Pass), Fail, "flaky never", "regressed!"),
            (Was(Fail), Fail, "base was-sometimes", "regressed!"),
            (Was(Fail), Fail, "base was-sometimes sometimes", "still failing"),
            (Was(Pass), Fail, "base", "regressed!"),
            (Was(Fail), Fail, "base", "still failing"),
            (Was(Fail), Timeout, "base new-cause", "regressed!"),
            (Was(Fail), Fail, "base was-not-own", "regressed!"),
        ];
        for (before, now, words, expected) in table {
            assert_eq!(shown(before, now, words), expected, "{before:?} to {now:?} with {words:?}");
        }
    }
}
