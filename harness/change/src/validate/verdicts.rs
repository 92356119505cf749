//! The runs that stand for what a validation has found by itself, so that every report has it.

use kernbed_messages::Error;
use kernbed_results::validation::ChangedLines;
use kernbed_results::{Fault, Finding, Judgement, Kernel, Run, Status, Subject, Test};

/// Makes the validation incomplete.
pub fn error_run(suite: &str, kernel: &str, error: String) -> Run {
    let kernel = Kernel { name: kernel.into(), ..Kernel::default() };
    Run { suite: suite.into(), kernel, error: Some(error), findings: Some(Vec::new()), ..Run::default() }
}

/// A change that does not compile has made something worse, like any other. `error` is what its build has said.
pub fn broken_build(kernel: &str, error: &Error) -> Run {
    broken("build", "it does not compile", kernel, error)
}

pub fn new_warning(kernel: &str, error: &Error) -> Run {
    broken("build", "it compiles with a new warning", kernel, error)
}

pub fn broken_boot(kernel: &str, error: &Error) -> Run {
    broken("boot", "it does not boot", kernel, error)
}

fn broken(step: &str, reason: &str, kernel: &str, error: &Error) -> Run {
    let (reason, output) = (Some(reason.into()), error.to_string());
    let test = Test { name: step.into(), status: Status::Fail, reason, output, ..Test::default() };
    let finding = Finding { before: Some(Status::Pass), ..regression(&test, error.cause().into()) };
    Run { findings: Some(vec![finding]), ..run_of_regressions(step, kernel, vec![test]) }
}

/// Each of `tests` has failed, and so regressed.
pub fn run_of_regressions(suite: &str, kernel: &str, tests: Vec<Test>) -> Run {
    Run {
        suite: suite.into(),
        kernel: Kernel { name: kernel.into(), ..Kernel::default() },
        findings: Some(
            tests.iter().map(|test| regression(test, test.reason.clone().unwrap_or_default())).collect(),
        ),
        faults: tests.iter().flat_map(|test| test.faults.clone()).collect(),
        tests,
        ..Run::default()
    }
}

pub fn has_got_worse(runs: &[Run]) -> bool {
    runs.iter().flat_map(|run| run.findings.iter().flatten()).any(|finding| finding.blocks)
}

/// Whether lockdep has turned itself off with this report, as it does with all of its own.
pub fn has_stopped_lockdep(fault: &Fault) -> bool {
    let is_of_a_lock =
        fault.report.contains("might help us debug this") && !fault.report.contains("suspicious RCU usage");
    is_of_a_lock || fault.title.contains("lockdep") || fault.report.contains("DEBUG_LOCKS_WARN_ON")
}

pub fn too_little_coverage(kernel: &str, coverage: ChangedLines, percent: f64) -> Run {
    Run::of_too_little_coverage(kernel, format!("{coverage}, which is less than {percent}%"))
}

fn regression(test: &Test, note: String) -> Finding {
    let (subject, judgement, now) = (Subject::Test, Judgement::Regressed, Some(Status::Fail));
    Finding {
        test: test.name.clone(),
        subtest: None,
        subject,
        judgement,
        blocks: true,
        before: None,
        now,
        note,
    }
}
