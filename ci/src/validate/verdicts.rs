//! The runs that stand for what a validation has found by itself, so that every report has it.

use kernbed_results::validation::{COVERAGE_TEST, Coverage};
use kernbed_results::{Finding, Judgement, Kernel, Run, Status, Test};

pub fn has_a_pass(runs: &[Run]) -> bool {
    let passes = |test: &Test| {
        test.status == Status::Pass || test.subtests.iter().any(|subtest| subtest.status == Status::Pass)
    };
    let has_one = |run: &Run| {
        // A command that reports tests passes by itself if it has reported them all, even as failures.
        let is_only_their_command = |test: &Test| test.name == run.suite && run.tests.len() > 1;
        run.tests.iter().any(|test| passes(test) && !is_only_their_command(test))
    };
    runs.iter().any(has_one)
}

/// Makes the validation incomplete.
pub fn error_run(suite: &str, kernel: &str, error: String) -> Run {
    let kernel = Kernel { name: kernel.into(), ..Kernel::default() };
    Run { suite: suite.into(), kernel, error: Some(error), findings: Some(Vec::new()), ..Run::default() }
}

/// A change that does not compile has made something worse, like any other. `error` is what its build has said.
pub fn broken_build(suite: &str, kernel: &str, error: String) -> Run {
    let note = error.lines().nth(1).unwrap_or_default().trim().to_owned();
    let test = Test {
        name: "build".into(),
        reason: Some("it does not compile".into()),
        output: error,
        ..Test::default()
    };
    failed_run(suite, kernel, test, Some(Status::Pass), note)
}

pub fn too_little_coverage(kernel: &str, coverage: Coverage, percent: f64) -> Run {
    let note = format!("{coverage}, which is less than {percent}%");
    let test = Test { name: COVERAGE_TEST.into(), reason: Some(note.clone()), ..Test::default() };
    failed_run("coverage", kernel, test, None, note)
}

fn failed_run(suite: &str, kernel: &str, test: Test, before: Option<Status>, note: String) -> Run {
    let (judgement, now) = (Judgement::Regressed, Some(Status::Fail));
    let finding =
        Finding { test: test.name.clone(), subtest: None, judgement, blocks: true, before, now, note };
    Run {
        suite: suite.into(),
        kernel: Kernel { name: kernel.into(), ..Kernel::default() },
        tests: vec![Test { status: Status::Fail, ..test }],
        findings: Some(vec![finding]),
        ..Run::default()
    }
}
