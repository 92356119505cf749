//! The report formats, and the folder that holds them.

use std::fs;

use crate::files::write_reports;
use crate::{Merge, Run, Status, Subtest, Test, read, test_progs};

fn test(name: &str, number: u32, status: Status) -> Test {
    Test { name: name.into(), number, status, ..Test::default() }
}

fn run(invocation: &str, tests: Vec<Test>) -> Run {
    Run { suite: "suite".into(), invocation: Some(invocation.into()), tests, ..Run::default() }
}

#[test]
fn test_progs_lines_and_totals_are_as_its_readers_expect() {
    let subtest =
        |name: &str, number, status| Subtest { name: name.into(), number, status, ..Subtest::default() };
    let subtests = vec![subtest("a", 1, Status::Pass), subtest("b", 2, Status::Skip)];
    let failed = Test { reason: Some("why".into()), ..test("bar", 13, Status::Fail) };
    let run = run("", vec![Test { subtests, ..test("foo", 12, Status::Pass) }, failed]);
    let text = run.tests.iter().map(test_progs::lines).collect::<String>() + &test_progs::summary(&run);
    insta::assert_snapshot!(text, @r"
    #12/1    foo/a:OK
    #12/2    foo/b:SKIP
    #12      foo:OK (SKIP: 1/2)
    #13      bar:FAIL

    All error logs:
    FAIL why
    #13      bar:FAIL
    Summary: 1/1 PASSED, 1 SKIPPED, 1 FAILED
    ");
}

#[test]
fn parts_of_one_invocation_add_up_and_another_starts_afresh() {
    let dir = tempfile::tempdir().unwrap();
    let write = |invocation, statuses: [Status; 2]| {
        let tests = vec![test("a", 1, statuses[0]), test("b", 2, statuses[1])];
        write_reports(dir.path(), &run(invocation, tests), Merge::Part).unwrap();
        let results = read(&dir.path().join("results.json")).unwrap();
        results
            .runs
            .iter()
            .flat_map(|run| &run.tests)
            .map(|test| (test.status, test.flaky))
            .collect::<Vec<_>>()
    };
    use Status::{Fail, NotRun, Pass};
    assert_eq!(write("one", [Fail, NotRun]), [(Fail, false), (NotRun, false)]);
    assert_eq!(write("one", [NotRun, Pass]), [(Fail, false), (Pass, false)]);
    assert_eq!(write("one", [Pass, NotRun]), [(Pass, true), (Pass, false)]);
    assert_eq!(write("two", [NotRun, Fail]), [(NotRun, false), (Fail, false)]);
}

#[test]
fn a_part_that_is_killed_fails_its_test_and_a_repeat_is_no_retry() {
    let dir = tempfile::tempdir().unwrap();
    let write = |package: &str, tests: &[Test]| {
        write_reports(
            dir.path(),
            &Run { package: package.into(), ..run("one", tests.to_vec()) },
            Merge::Part,
        )
        .unwrap();
        let results = read(&dir.path().join("results.json")).unwrap();
        results.runs.iter().flat_map(|run| &run.tests).map(|test| test.status).collect::<Vec<_>>()
    };
    use Status::{Fail, NotRun, Pass};
    let begun = |name, number| Test { running: true, ..test(name, number, Fail) };
    write("p", &[begun("a", 1), test("b", 2, NotRun)]);
    assert_eq!(write("p", &[test("a", 1, NotRun), begun("b", 2)]), [Fail, Fail]);
    assert_eq!(write("p", &[test("b", 2, Fail), test("b", 2, Pass)]), [Fail, Fail, Pass]);
    assert_eq!(write("another package", &[test("a", 1, Pass)]), [Fail, Fail, Pass, Pass]);
}

#[test]
fn the_smallest_file_of_format_1_is_read_and_others_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let parse = |text: &str| {
        fs::write(dir.path().join("r"), text).unwrap();
        read(&dir.path().join("r"))
    };
    let smallest = r#"{"format": 1, "later": 0, "runs": [{"suite": "s", "kernel": {"spec": "", "release": "", "sha256": ""},
        "tests": [{"name": "t", "status": "not_run", "subtests": [{"name": "u", "status": "skip"}]}]}]}"#;
    assert_eq!(parse(smallest).unwrap().runs[0].tests[0].subtests[0].status, Status::Skip);
    assert_eq!(parse(&smallest[..40]).unwrap_err().cause().to_owned(), "it is truncated");
    assert!(parse(r#"{"format": 2}"#).unwrap_err().cause().to_owned().contains("upgrade kernbed"));
    assert!(parse("[1, 2]").unwrap_err().cause().to_owned().contains("not a kernbed results file"));
}
