//! What was seen of a test, as data, and the one function that makes a verdict of it.

use std::time::Duration;

use crate::model::{Fault, Status};

/// One thing that was seen of a test or a subtest.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// It ran to its end. Without this, nothing passes.
    Finished,
    /// It skipped, for this reason.
    Skip(String),
    /// Its program said that it passed, which holds even if all its subtests have skipped.
    ReportedPass,
    /// Its program has reported its failure, and would have gone on with other tests.
    Contained,
    /// It was selected for the sake of subtests that it does not have.
    NoSubtestSelected,
    /// It is a subtest that had ended when its program died, and its result was lost with that.
    ResultLost,

    /// An assertion, an error or a panic, with its message.
    Assertion(String),
    /// A failure was counted, but its message never arrived.
    UnheardAssertion,
    /// Its program said that it failed, in these words.
    ReportedFailure(String),
    /// The test or subtest of this name has failed in a process or a kernel that it shared with others.
    FailedAmongOthers(String),
    /// One of its subtests failed, for this reason.
    SubtestFailed(String),
    /// It skipped where a skip is not allowed. The text says so.
    ForbiddenSkip(String),

    /// Its program reported another number of results than it had planned. `unread` has the lines that
    /// may have been meant as results.
    ShortPlan { planned: usize, reported: usize, unread: Vec<String> },
    /// Its program printed no plan, so that nothing shows it to have finished.
    NoPlan,
    /// Its program gave up, for this reason.
    BailOut(String),
    /// Its program ended without saying how the test went.
    NoVerdict,

    /// Its process exited with this status before the test had returned.
    EarlyExit(i32),
    /// Its process was killed by the signal of this name.
    Signal(String),
    /// It left processes of these names running.
    Strays(Vec<String>),
    /// The subtest of this name had not ended when the test did.
    SubtestUnfinished(String),
    /// It was still running after this long.
    TimeLimit(Duration),
    /// Its program said that it ran out of time, in these words.
    ReportedTimeout(String),

    /// The guest stopped answering while it ran.
    GuestHung,
    /// The kernel or the VM died while it ran, in this way.
    GuestLost(String),
    /// The agent ended while it ran, in this way.
    AgentLost(String),
    /// It could not be run or recorded, for this reason.
    Harness(String),
    /// It has passed this limit of what can be recorded.
    PastLimit(&'static str),
    /// Its program could not be started, for this reason. That is an error of the whole run.
    CannotStart(String),

    /// A kernel fault of its making. With `late`, the fault surfaced after the test had ended.
    Fault { fault: Fault, harm: Harm, late: bool },
    /// It was running when a fault of this title surfaced, whose owner has not been found.
    SuspectedOfFault(String),
}

/// What a kernel fault has done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// The kernel only warned.
    Warned,
    /// It killed the process that it struck.
    KilledProcess,
    /// The kernel panicked or locked up.
    StoppedKernel,
}

/// What the causes of one test or subtest come to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub status: Status,
    pub reason: Option<String>,
    /// It failed because some of its subtests did, and for no reason of its own but a kernel fault.
    pub only_subtests_failed: bool,
    /// It would not have failed but for a kernel fault.
    pub only_faults: bool,
}

/// Where a test has several failures, the first kind in this order gives the reason.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Rank {
    /// The test was stopped from outside.
    Stopped,
    /// Its process did not come to a proper end.
    Died,
    /// It, or a subtest, found something wrong.
    Complained,
    /// Something is missing from what it said, or was left behind.
    Untidy,
    Suspected,
}

struct Failure {
    rank: Rank,
    status: Status,
    reason: String,
}

impl Cause {
    /// `None` for what is no failure, and for a fault, which has rules of its own.
    fn as_failure(&self) -> Option<Failure> {
        use Rank::{Complained, Died, Stopped, Suspected, Untidy};
        let fail = |rank, reason: String| (rank, Status::Fail, reason);
        let (rank, status, reason) = match self {
            Self::Finished
            | Self::ReportedPass
            | Self::Contained
            | Self::Skip(_)
            | Self::NoSubtestSelected
            | Self::ResultLost
            | Self::Fault { .. } => return None,
            Self::GuestLost(how) => (Stopped, Status::Crash, how.clone()),
            Self::GuestHung => (Stopped, Status::Timeout, GUEST_HUNG.into()),
            Self::TimeLimit(limit) => {
                (Died, Status::Timeout, format!("still running after its limit of {} s", limit.as_secs_f64()))
            }
            Self::ReportedTimeout(text) => (Died, Status::Timeout, text.clone()),
            Self::AgentLost(how) => fail(Stopped, format!("the process that runs the tests ended ({how})")),
            Self::Harness(why) | Self::CannotStart(why) => fail(Stopped, why.clone()),
            Self::PastLimit(which) => fail(Stopped, (*which).into()),
            Self::Signal(name) => fail(Died, format!("killed by {name}")),
            Self::EarlyExit(code) => fail(Died, format!("exited with status {code} before it had finished")),
            Self::Assertion(text)
            | Self::ReportedFailure(text)
            | Self::SubtestFailed(text)
            | Self::ForbiddenSkip(text) => fail(Complained, text.clone()),
            Self::FailedAmongOthers(name) => {
                fail(Complained, format!("{name} fails among the others, and not alone"))
            }
            Self::UnheardAssertion => fail(
                Complained,
                "an assertion failed after the test had closed the descriptor that would have said which"
                    .into(),
            ),
            Self::BailOut(why) => fail(Complained, format!("it bailed out: {why}")),
            Self::ShortPlan { planned, reported, unread } => {
                let unread: String =
                    unread.iter().map(|line| format!("; {line:?} could not be read")).collect();
                fail(Untidy, format!("it planned {planned} tests, and reported {reported}{unread}"))
            }
            Self::NoPlan => fail(Untidy, "it printed no plan (1..N), so it may have stopped half-way".into()),
            Self::NoVerdict => fail(Untidy, "it printed no verdict".into()),
            Self::Strays(names) => fail(Untidy, format!("left a process running: {}", names.join(", "))),
            Self::SubtestUnfinished(name) => {
                fail(Untidy, format!("returned while its subtest {name} was still running"))
            }
            Self::SuspectedOfFault(title) => {
                fail(Suspected, format!("it was running when the kernel had a fault: {title}"))
            }
        };
        Some(Failure { rank, status, reason })
    }

    /// Whether the test itself, or a subtest, has found something wrong.
    pub(crate) fn is_complaint(&self) -> bool {
        self.as_failure().is_some_and(|failure| failure.rank == Rank::Complained)
    }

    /// Its words, if it is a failure that has been read from a program's output.
    pub(crate) fn as_printed(&self) -> Option<String> {
        let is_printed = matches!(self, Self::ReportedFailure(_) | Self::FailedAmongOthers(_));
        self.as_failure().filter(|_| is_printed).map(|failure| failure.reason)
    }

    /// Whether it says that results may be missing.
    pub(crate) fn tells_of_a_gap(&self) -> bool {
        matches!(self, Self::ShortPlan { .. } | Self::NoPlan | Self::BailOut(_))
    }

    fn skip_reason(&self) -> Option<&str> {
        match self {
            Self::Skip(reason) => Some(reason),
            Self::NoSubtestSelected => Some("none of its subtests is selected"),
            _ => None,
        }
    }
}

/// The reason of [`Cause::GuestHung`], and the title of the fault that goes with it.
pub const GUEST_HUNG: &str = "the guest stopped answering";

/// The verdict of a test or subtest. Among causes of one rank, the earliest gives the reason.
pub fn verdict(causes: &[Cause]) -> Verdict {
    let failures: Vec<_> = causes.iter().filter_map(Cause::as_failure).collect();
    let subtest_failures = causes.iter().filter(|cause| matches!(cause, Cause::SubtestFailed(_))).count();
    let skip = causes.iter().find_map(Cause::skip_reason);
    let (status, reason) = match (failures.iter().min_by_key(|failure| failure.rank), skip) {
        (Some(failure), _) => (failure.status, Some(failure.reason.clone())),
        _ if !causes.contains(&Cause::Finished) => (Status::Fail, Some("nothing shows that it ended".into())),
        _ if causes.contains(&Cause::ResultLost) => {
            (Status::NotRun, Some("its result was lost with its program".into()))
        }
        (None, Some(reason)) => (Status::Skip, Some(reason.to_owned())),
        (None, None) => (Status::Pass, None),
    };
    let only_subtests_failed = subtest_failures > 0 && subtest_failures == failures.len();
    let without_faults = Verdict { status, reason, only_subtests_failed, only_faults: false };

    let faults = causes.iter().filter_map(|cause| match cause {
        Cause::Fault { fault, harm, late } => Some((fault, *harm, *late)),
        _ => None,
    });
    let Some((first, harm, late)) = faults.clone().next() else { return without_faults };
    let stopped_kernel = faults.clone().any(|(_, harm, _)| harm == Harm::StoppedKernel);
    // A fault that kills the test's process explains its death, but not what it had complained of by then.
    let had_complained = causes.iter().any(Cause::is_complaint);
    let struck_it_down = harm != Harm::Warned && !late && !had_complained;
    Verdict {
        status: match status {
            _ if stopped_kernel => Status::Crash,
            Status::Timeout | Status::Crash => status,
            _ => Status::Fail,
        },
        reason: Some(format!(
            "kernel fault{}: {}",
            if late { " after the test had ended" } else { "" },
            first.title
        )),
        only_faults: !status.is_failure() || struck_it_down,
        ..without_faults
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::*;
    use super::Harm::{KilledProcess, StoppedKernel, Warned};
    use super::*;

    fn fault(harm: Harm, late: bool) -> Cause {
        Cause::Fault {
            fault: super::Fault { title: "T".into(), former_title: None, report: String::new(), owner: None },
            harm,
            late,
        }
    }

    /// The status, the reason, and in brackets what alone made it fail.
    fn shown(causes: &[Cause]) -> String {
        let Verdict { status, reason, only_subtests_failed, only_faults } = verdict(causes);
        let mut text = status.word().to_owned();
        text.extend(reason.map(|reason| format!(": {reason}")));
        text.extend(only_subtests_failed.then_some(" [subtests]"));
        text.extend(only_faults.then_some(" [faults]"));
        text
    }

    #[test]
    fn each_set_of_causes_gets_its_verdict() {
        let (asserted, skipped) = (|| Assertion("A".into()), || Skip("S".into()));
        let (subtest, killed) = (|| SubtestFailed("B".into()), || Signal("SIGKILL".into()));
        let (lost, limit) = (|| GuestLost("L".into()), || TimeLimit(Duration::from_secs(2)));
        let table = [
            (vec![], "fail: nothing shows that it ended"),
            (vec![skipped()], "fail: nothing shows that it ended"),
            (vec![Finished], "pass"),
            (vec![Finished, skipped()], "skip: S"),
            (vec![Finished, NoSubtestSelected], "skip: none of its subtests is selected"),
            (vec![Finished, ResultLost], "not_run: its result was lost with its program"),
            (vec![asserted(), skipped(), Finished], "fail: A"),
            (vec![skipped(), Finished, ForbiddenSkip("F".into())], "fail: F"),
            (vec![subtest(), subtest(), Finished], "fail: B [subtests]"),
            (vec![subtest(), asserted(), Finished], "fail: B"),
            (vec![subtest(), Finished, Strays(vec!["sleep".into()])], "fail: B"),
            (vec![Finished, Strays(vec!["a".into(), "b".into()])], "fail: left a process running: a, b"),
            (vec![asserted(), killed()], "fail: killed by SIGKILL"),
            (vec![EarlyExit(0)], "fail: exited with status 0 before it had finished"),
            (vec![asserted(), limit()], "timeout: still running after its limit of 2 s"),
            (vec![ReportedTimeout("R".into()), subtest(), Finished], "timeout: R"),
            (vec![limit(), GuestHung], "timeout: the guest stopped answering"),
            (vec![asserted(), lost()], "crash: L"),
            (vec![AgentLost("X".into())], "fail: the process that runs the tests ended (X)"),
            (
                vec![Finished, ShortPlan { planned: 3, reported: 1, unread: Vec::new() }],
                "fail: it planned 3 tests, and reported 1",
            ),
            (vec![Finished, BailOut("O".into()), skipped()], "fail: it bailed out: O"),
            (vec![Finished, NoPlan, CannotStart("C".into())], "fail: C"),
            (vec![Finished, NoVerdict], "fail: it printed no verdict"),
            (
                vec![Finished, SuspectedOfFault("T".into())],
                "fail: it was running when the kernel had a fault: T",
            ),
            // Faults.
            (vec![Finished, fault(Warned, false)], "fail: kernel fault: T [faults]"),
            (vec![Finished, skipped(), fault(Warned, false)], "fail: kernel fault: T [faults]"),
            (vec![Finished, fault(Warned, true)], "fail: kernel fault after the test had ended: T [faults]"),
            (vec![asserted(), Finished, fault(Warned, false)], "fail: kernel fault: T"),
            (vec![subtest(), Finished, fault(Warned, false)], "fail: kernel fault: T [subtests]"),
            (vec![killed(), fault(Warned, false)], "fail: kernel fault: T"),
            (vec![killed(), fault(KilledProcess, false)], "fail: kernel fault: T [faults]"),
            (vec![killed(), fault(KilledProcess, true)], "fail: kernel fault after the test had ended: T"),
            (vec![asserted(), killed(), fault(KilledProcess, false)], "fail: kernel fault: T"),
            (vec![limit(), fault(Warned, false)], "timeout: kernel fault: T"),
            (vec![lost(), fault(StoppedKernel, false)], "crash: kernel fault: T [faults]"),
            (
                vec![Finished, fault(Warned, false), fault(StoppedKernel, true)],
                "crash: kernel fault: T [faults]",
            ),
        ];
        for (causes, expected) in table {
            assert_eq!(shown(&causes), expected, "{causes:?}");
        }
    }
}
