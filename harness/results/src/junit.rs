//! JUnit XML. Each subtest is a case of its own, named `test/subtest`.

use std::io::Write;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use crate::text::{UniqueNames, one_line, printable};
use crate::{Run, Status, Test, explain};

pub fn write(runs: &[Run], out: &mut dyn Write) -> Result<(), quick_junit::SerializeError> {
    let mut report = Report::new("kernbed");
    report.add_test_suites(runs.iter().map(suite));
    report.serialize(out)
}

fn suite(run: &Run) -> TestSuite {
    let title = one_line(&format!("{} on {}", run.suite, run.kernel.label()));
    let mut suite = TestSuite::new(&title);
    let kernel = &run.kernel;
    for (name, value) in [
        ("kernel.spec", &kernel.spec),
        ("kernel.release", &kernel.release),
        ("kernel.sha256", &kernel.sha256),
    ] {
        suite.add_property((name, &one_line(value)[..]));
    }
    if let Some(digest) = &kernel.digest {
        suite.add_property(("kernel.digest", &one_line(digest)[..]));
    }
    suite.test_cases.reserve(run.tests.len());
    let mut names = UniqueNames::default();
    let mut case = |name: &str, status, duration_ms| {
        let mut case = TestCase::new(names.claim(&one_line(name)), status);
        case.set_classname(&title).set_time(Duration::from_millis(duration_ms));
        case
    };
    for test in run.tests.iter().chain(&run.own_failures()) {
        let mut whole = case(&test.name, test_status(test), test.duration_ms);
        if !test.output.is_empty() {
            whole.set_system_out(printable(&test.output));
        }
        if !test.kernel_log.is_empty() {
            whole.set_system_err(printable(&test.kernel_log));
        }
        if let Some(leak) = test.leak() {
            whole.add_property(("leak", &one_line(&leak)[..]));
        }
        suite.add_test_case(whole);
        for subtest in &test.subtests {
            let name = format!("{}/{}", test.name, subtest.name);
            suite.add_test_case(case(&name, status(subtest.status, &subtest.reason), subtest.duration_ms));
        }
    }
    suite.set_time(Duration::from_millis(run.tests.iter().map(|test| test.duration_ms).sum()));
    suite
}

fn kind(status: Status) -> NonSuccessKind {
    if status == Status::Fail { NonSuccessKind::Failure } else { NonSuccessKind::Error }
}

fn status(status: Status, reason: &Option<String>) -> TestCaseStatus {
    let reason = one_line(reason.as_deref().unwrap_or_default());
    let (mut junit, message) = match status {
        Status::Pass => return TestCaseStatus::success(),
        Status::Skip => (TestCaseStatus::skipped(), reason),
        Status::NotRun => (TestCaseStatus::skipped(), format!("not run: {reason}")),
        failure => (TestCaseStatus::non_success(kind(failure)), reason),
    };
    junit.set_message(message);
    junit
}

fn test_status(test: &Test) -> TestCaseStatus {
    let mut junit = status(test.status, &test.reason);
    if test.status.is_failure() {
        junit.set_description(printable(&explain(test)));
    }
    for attempt in &test.attempts {
        let mut rerun = TestRerun::new(kind(attempt.status));
        rerun
            .set_message(one_line(attempt.reason.as_deref().unwrap_or_default()))
            .set_system_out(printable(&attempt.output));
        junit.add_rerun(rerun);
    }
    junit
}
