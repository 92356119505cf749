//! pytest's tests, as a suite.

use crate::project::with_toy;

const TESTS: &str = r#"import os, time, pytest

@pytest.mark.parametrize("number", [2, 3])
def test_a_is_even(number):
    print("trying", number)
    assert number % 2 == 0

@pytest.mark.skip(reason="no device")
def test_b_skips(): pass

@pytest.mark.xfail(reason="known")
def test_c_is_expected_to_fail(): assert False

def test_d_hangs(): time.sleep(1000)

def test_e_panics_the_kernel():
    with open("/proc/toy", "w") as toy: toy.write("panic")

def test_f_captures(capsys):
    print("mine")
    assert capsys.readouterr().out == "mine\n"
    with capsys.disabled(): print("." * 5000, end="")

@pytest.fixture
def spoilt():
    yield
    raise OSError("in the teardown")

def test_g_is_torn_down_badly(spoilt): pass

def test_h_exits(): os._exit(0)
"#;

#[test]
fn pytest_gets_all_five_verdicts_and_each_traceback_is_on_its_test() {
    let project = with_toy(
        "[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\ntimeout = 8\n",
    );
    project.write("tests/test_all.py", TESTS);
    project.write("tests/test_broken.py", "import no_such_module\n");
    project.write("expectations/k.expect", "fail s * # spares the retries\n");
    project.run("gate --report-dir out").exits(1);
    let statuses: Vec<_> =
        project.statuses("out").iter().map(|line| line.replace("tests.test_all::test_", "")).collect();
    assert_eq!(
        statuses,
        [
            "pass a_is_even[2]",
            "fail a_is_even[3]",
            "skip b_skips",
            "skip c_is_expected_to_fail",
            "timeout d_hangs",
            "crash e_panics_the_kernel",
            "pass f_captures",
            "fail g_is_torn_down_badly",
            "fail h_exits",
            "fail tests.test_broken"
        ]
    );
    let test = |name: &str| project.test("out", &format!("tests.test_all::test_{name}"));
    let failed = test("a_is_even[3]");
    assert_eq!(failed.reason.unwrap(), "tests/test_all.py:6: assert (3 % 2) == 0");
    assert!(
        failed.output.starts_with("trying 3\n") && failed.output.contains(">       assert number % 2 == 0")
    );
    assert_eq!(test("c_is_expected_to_fail").reason.unwrap(), "expected to fail: known");
    assert!(test("d_hangs").output.contains("line 14 in test_d_hangs"));
}

#[test]
fn a_sessions_fixture_is_set_up_once_and_what_goes_wrong_at_the_end_fails_the_suite() {
    let project = with_toy(
        "vm.rw = [\".\"]\n[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\n",
    );
    project.write(
        "conftest.py",
        "import pytest\n@pytest.fixture(scope='session')\ndef shared():\n    with open('log', 'a') as log: log.write('set up\\n')\n    return []\n\
         def pytest_runtest_teardown(item): item.session.shouldfail = item.name == 'test_a' and 'a leak'\n",
    );
    project.write("test_all.py", "def test_z(shared): shared.append(1)\ndef test_a(shared): assert shared\n");
    project.run("gate -j1 --report-dir out").exits(1);
    assert_eq!(project.statuses("out"), ["pass test_all::test_a", "pass test_all::test_z", "fail (at exit)"]);
    assert_eq!(project.read("log"), "set up\n");

    project.write(
        "conftest.py",
        "def pytest_unconfigure():\n    with open('/proc/toy', 'w') as toy: toy.write('warn')\n",
    );
    project.write("test_all.py", "def test_a(): pass\n");
    project.run("gate").exits(1).says("WARNING in toy_warn");
}

#[test]
fn the_tests_of_a_file_build_on_each_other_and_a_known_failure_hides_nothing_of_the_session() {
    let project =
        with_toy("[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\n");
    project.write(
        "test_all.py",
        "steps = []\ndef test_b(): steps.append(1); assert False\ndef test_a(): assert steps\ndef test_denied(): pass\n",
    );
    project.write("test_other.py", "def test_c(): pass\n");
    // As pytest-cov does for too little coverage.
    project.write(
        "conftest.py",
        "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtestloop(session): yield; session.testsfailed += 1\n",
    );
    project.write("expectations/k.expect", "fail s *test_b # known\ndeny s *denied # slow\n");
    project.run("gate -j2 --shard 1/2 --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["new! (together)", "still failing test_all::test_b"]);
    assert_eq!(project.test("out", "(together)").reason.unwrap(), "it exited with status 1");
}

#[test]
fn a_known_failure_is_tied_to_the_tests_own_line_and_not_to_the_librarys() {
    let project =
        with_toy("[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\n");
    let gate = |values, flags| {
        let checks = "self.assertTrue(first)\n        self.assertTrue(second)";
        project.write("test_all.py", &format!("import unittest\nfirst, second = {values}\nclass T(unittest.TestCase):\n    def test_a(self):\n        {checks}\n"));
        project.run(&format!("gate --retries 0 {flags}"))
    };
    gate("True, False", "--bless").exits(0);
    gate("False, False", "").exits(1).says("assertTrue(first)` (the known failure is another");

    let gate = |first, flags| {
        let checks = format!(
            "status = {first}\n    assert status == 0\n    status = len('a')\n    assert status == 0"
        );
        project.write("test_all.py", &format!("def test_a():\n    {checks}\n"));
        project.run(&format!("gate --retries 0 {flags}"))
    };
    gate("abs(0)", "--bless").exits(0);
    gate("abs(1)", "").exits(1).says("in `status = abs(1); assert status == 0`");

    let gate = |least, flags| {
        let source = format!(
            "def check(it): assert abs(it) < {least}\ndef test_a():\n    check(len('a'))\n    check(abs(2))\n"
        );
        project.write("test_all.py", &source);
        project.run(&format!("gate --retries 0 {flags}"))
    };
    gate(2, "--bless").exits(0);
    gate(1, "").exits(1).says("called by `check(len('a'))`");

    project.write("pytest.ini", "[pytest]\naddopts = --doctest-modules\n");
    let gate = |values: [u8; 2], flags| {
        project.write(
            "test_all.py",
            &format!("'''\n>>> len('a')\n{}\n>>> abs(1)\n{}\n'''\n", values[0], values[1]),
        );
        project.run(&format!("gate --retries 0 {flags}"))
    };
    gate([1, 2], "--bless").exits(0);
    gate([2, 2], "").exits(1).says("len('a')");
}

#[test]
#[ignore = "full: after_another_file"]
fn a_flaky_test_that_always_fails_after_another_file_fails_the_gate() {
    let project =
        with_toy("[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\n");
    project.write("test_a.py", "import os\ndef test_a(): os.environ['SPOILT'] = '1'\n");
    project.write("test_b.py", "import os\ndef test_b(): assert 'SPOILT' not in os.environ\n");
    project.write("expectations/k.expect", "flaky s *test_b # at times\n");
    project.run("gate -j1").exits(1).says("test_b::test_b fails among the others");
}

#[test]
#[ignore = "full: pytests_options"]
fn pytests_options_for_input_hold_and_its_workers_are_refused() {
    let gate = |options: &str| {
        let project =
            with_toy("[suites.s]\nkind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]\n");
        project.write("test_all.py", "import sys\ndef test_a(): sys.stdin.read()\n");
        project.write("pytest.ini", &format!("[pytest]\naddopts = {options}\n"));
        project.run("gate --retries 0")
    };
    gate("").exits(1).says("reading from stdin while output is captured");
    gate("-s -n0").exits(0);
    gate("-s -n2").exits(3).says("add -n0");
}
