//! How each kind of project spells the mishaps, and how its own runner is run and read.

use super::sketch::InTest::*;
use super::sketch::{InSuite, Sketch};
use crate::project::Project;

pub struct Language {
    pub keys: &'static str,
    /// The time limit in a guest.
    pub seconds: u32,
    pub write: fn(&Project, &Sketch),
    /// A script. A hang ends at its `timeout`, which makes it red.
    pub runner: &'static str,
    /// What that has printed of the test of this name, if anything.
    pub verdict: fn(&str, &str) -> Option<&'static str>,
}

/// The verdict that goes with the first of these `texts` that is in `output`, where `NAME` stands for `name`.
fn first_of(output: &str, name: &str, texts: &[(&str, &'static str)]) -> Option<&'static str> {
    texts.iter().find(|(text, _)| output.contains(&text.replace("NAME", name))).map(|(_, verdict)| *verdict)
}

fn in_tap(output: &str, name: &str) -> Option<&'static str> {
    let line = output
        .lines()
        .find(|line| (line.starts_with("ok ") || line.starts_with("not ok ")) && line.contains(name))?;
    first_of(line, name, &[("not ok", "fail"), ("# skip", "skip"), ("ok", "pass")])
}

pub const GO: Language = Language {
    keys: "kind = \"go\"\nenv = { CGO_ENABLED = 0 }",
    seconds: 4,
    runner: "CGO_ENABLED=0 go test -v -vet=off -timeout 3s ./...",
    verdict: |output, name| {
        first_of(
            output,
            name,
            &[("FAIL: Test_NAME", "fail"), ("SKIP: Test_NAME", "skip"), ("PASS: Test_NAME", "pass")],
        )
    },
    write: |project, sketch| {
        let tests = sketch.each(|name, test| {
            let body = match test {
                Pass => "",
                Fail => "t.Error(`wrong`)",
                Skip => "t.Skip()",
                Exit(status) => &format!("os.Exit({status})"),
                Abort => "go panic(`oh`); time.Sleep(time.Hour)",
                Hang => "time.Sleep(time.Hour)",
                PassInOpenLine => "fmt.Print(`testing... `)",
                FailInOpenLine => "t.Fail(); fmt.Print(`testing... `)",
                FailInSetUp => "t.Run(`first`, (*testing.T).FailNow)",
                FailInTeardown => "t.Cleanup(t.Fail)",
                Spoilt => "if count > 1 { t.Fail() }",
            };
            format!("func Test_{name}(t *testing.T) {{ count++; {body} }}")
        });
        let main = match sketch.suite {
            InSuite::Nothing => "m.Run()",
            InSuite::OpenLine => "fmt.Print(`loading... `); m.Run()",
            InSuite::FailInSetUp => "os.Exit(1)",
            InSuite::FailInTeardown => "m.Run(); panic(`oh`)",
            InSuite::FailAtExit => "m.Run(); os.Exit(1)",
        };
        project.write("go.mod", "module m\ngo 1.19\n");
        project.write(
            "m_test.go",
            &format!(
                "package m\nimport (\"fmt\"; \"os\"; \"testing\"; \"time\")\nvar _, _, _, count = fmt.Print, os.Exit, time.Hour, 0\n\
                 func TestMain(m *testing.M) {{ {main} }}\n{tests}"
            ),
        );
    },
};

pub const PYTEST: Language = Language {
    keys: "kind = \"pytest\"\ncommand = [\"/usr/bin/python3\", \"-m\", \"pytest\"]",
    seconds: 8,
    runner: "timeout 6 /usr/bin/python3 -m pytest -v",
    verdict: |output, name| {
        first_of(
            output,
            name,
            &[
                ("NAME ERROR", "fail"),
                ("NAME FAILED", "fail"),
                ("NAME SKIPPED", "skip"),
                ("NAME PASSED", "pass"),
            ],
        )
    },
    write: |project, sketch| {
        let tests = sketch.each(|name, test| {
            let (fixture, body) = match test {
                Pass => ("", "pass"),
                Fail => ("", "assert False"),
                Skip => ("", "pytest.skip()"),
                Exit(status) => ("", &format!("os._exit({status})")[..]),
                Abort => ("", "os.abort()"),
                Hang => ("", "time.sleep(1000)"),
                PassInOpenLine => ("", "print('testing... ', end='')"),
                FailInOpenLine => ("", "print('testing... ', end=''); assert False"),
                FailInSetUp => ("bad_start", "pass"),
                FailInTeardown => ("bad_end", "pass"),
                Spoilt => ("", "assert len(ran) == 1"),
            };
            format!("def test_{name}({fixture}): ran.append(1); {body}")
        });
        let around = match sketch.suite {
            InSuite::Nothing => "",
            InSuite::OpenLine => "print('loading... ', end='')",
            InSuite::FailInSetUp => {
                "@pytest.fixture(scope='session', autouse=True)\ndef around(): raise OSError"
            }
            InSuite::FailInTeardown => {
                "@pytest.fixture(scope='session', autouse=True)\ndef around(): yield; raise OSError"
            }
            InSuite::FailAtExit => "atexit.register(os._exit, 1)",
        };
        let fixtures = "@pytest.fixture\ndef bad_start(): raise OSError\n@pytest.fixture\ndef bad_end(): yield; raise OSError";
        project.write(
            "test_all.py",
            &format!("import atexit, os, time, pytest\nran = []\n{fixtures}\n{around}\n{tests}"),
        );
    },
};

pub const CARGO: Language = Language {
    keys: "kind = \"libtest\"\ncargo = [\"--\", \"--test-threads=1\"]\nenv = { CARGO_TARGET_DIR = \"target\" }",
    seconds: 4,
    runner: "cargo test --no-run && timeout 6 cargo test --no-fail-fast -- --test-threads=1",
    verdict: |output, name| {
        first_of(
            output,
            name,
            &[("NAME ... FAILED", "fail"), ("NAME ... ignored", "skip"), ("NAME ... ok", "pass")],
        )
    },
    write: |project, sketch| {
        let tests = sketch.each(|name, test| {
            let body = match test {
                Pass | Skip => "",
                Fail | FailInSetUp => "panic!()",
                Exit(status) => &format!("std::process::exit({status})"),
                Abort => "std::process::abort()",
                Hang => "loop { std::thread::park() }",
                PassInOpenLine => "print!(\"testing... \")",
                FailInOpenLine => "print!(\"testing... \"); panic!()",
                FailInTeardown => "struct Guard; impl Drop for Guard { fn drop(&mut self) { panic!() } } let _guard = Guard;",
                Spoilt => "assert_eq!(before, 0)",
            };
            let ignore = if test == Skip { "#[ignore]" } else { "" };
            format!("#[test] {ignore} fn {name}() {{ let before = RAN.fetch_add(1, SeqCst); {body} }}")
        });
        let (harness, doctest) = match sketch.suite {
            InSuite::Nothing => ("", ""),
            InSuite::OpenLine => ("print!(\"loading... \")", ""),
            InSuite::FailInSetUp => ("panic!()", ""),
            InSuite::FailInTeardown => ("", "//! ```\n//! panic!();\n//! ```"),
            InSuite::FailAtExit => ("std::process::exit(1)", ""),
        };
        let own = if harness.is_empty() {
            ""
        } else {
            "[[test]]\nname = \"own\"\npath = \"own.rs\"\nharness = false"
        };
        project.write(
            "Cargo.toml",
            &format!("[package]\nname = \"p\"\nedition = \"2021\"\n[workspace]\n{own}\n"),
        );
        project.write("own.rs", &format!("fn main() {{ {harness} }}"));
        let counter = "#![allow(unused)]\nuse std::sync::atomic::{AtomicU32, Ordering::SeqCst};\nstatic RAN: AtomicU32 = AtomicU32::new(0);";
        project.write("src/lib.rs", &format!("{doctest}\n{counter}\n{tests}"));
    },
};

pub const BATS: Language = Language {
    keys: "kind = \"tap\"\ncommand = [\"bats\", \"--tap\", \"all.bats\"]",
    seconds: 30,
    runner: "timeout -s KILL 8 bats --tap all.bats",
    verdict: in_tap,
    write: |project, sketch| {
        let tests = sketch.each(|name, test| {
            let body = match test {
                Pass | FailInSetUp | FailInTeardown => ":",
                Fail => "false",
                Skip => "skip",
                Exit(status) => &format!("exit {status}"),
                Abort => "kill -KILL $$",
                Hang => "sleep 1000",
                PassInOpenLine => "printf 'testing... '",
                FailInOpenLine => "printf 'testing... ' >&3; false",
                Spoilt => "[ $BATS_TEST_NUMBER = 1 ]",
            };
            format!("@test \"{name}\" {{\n  {body}\n}}")
        });
        let fails_for = |mishap| {
            let checks = sketch.each(|name, test| {
                if test == mishap {
                    format!("[ $BATS_TEST_DESCRIPTION != {name} ] || return 1")
                } else {
                    ":".into()
                }
            });
            format!("() {{\n{checks}}}")
        };
        let around = match sketch.suite {
            InSuite::Nothing => "",
            InSuite::OpenLine => "setup_file() { printf 'loading... '; }",
            InSuite::FailInSetUp => "setup_file() { false; }",
            InSuite::FailInTeardown => "teardown_file() { false; }",
            InSuite::FailAtExit => "teardown_file() { exit 1; }",
        };
        project.write(
            "all.bats",
            &format!(
                "setup{}\nteardown{}\n{around}\n{tests}",
                fails_for(FailInSetUp),
                fails_for(FailInTeardown)
            ),
        );
    },
};

pub const TAP: Language = Language {
    keys: "kind = \"tap\"\ncommand = [\"sh\", \"all.t\"]",
    seconds: 2,
    runner: "timeout 3 prove -v --exec sh all.t",
    verdict: in_tap,
    write: |project, sketch| {
        let tests = sketch.each(|name, test| {
            let line = format!("$((n += 1)) {name}");
            match test {
                Pass => format!("echo ok {line}"),
                Fail => format!("echo not ok {line}"),
                Skip => format!("echo ok {line} '# skip'"),
                Exit(status) => format!("exit {status}"),
                Abort => "kill -ABRT $$".into(),
                Hang => "sleep 1000".into(),
                PassInOpenLine => format!("printf 'testing... '; echo ok {line}"),
                FailInOpenLine => format!("printf 'testing... '; echo not ok {line}"),
                FailInSetUp => "echo 'Bail out!'".into(),
                FailInTeardown => format!("echo not ok {line} '# SKIP too late'"),
                Spoilt => format!("printf '\\033[31m'; echo not ok {line}"),
            }
        });
        let (before, after) = match sketch.suite {
            InSuite::Nothing => ("", ""),
            InSuite::OpenLine => ("printf 'loading... '", ""),
            InSuite::FailInSetUp => ("exit 1", ""),
            InSuite::FailInTeardown => ("", "echo 'Bail out!'"),
            InSuite::FailAtExit => ("", "exit 1"),
        };
        let (first, last) = if sketch.plans_last {
            (String::new(), "echo 1..$n")
        } else {
            (format!("echo 1..{}", sketch.tests.len()), "")
        };
        project.write("all.t", &format!("n=0\n{before}\n{first}\n{tests}{last}\n{after}\n"));
    },
};
