//! `kind = "pytest"`: each of pytest's items is a test. pytest is slow to start, so one process runs all the tests
//! of a guest, through a plug-in that is written to the cache.

use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_kernels::cache::Entry;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter, write_atomically};
use serde::Deserialize;

use super::program;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::units::words;
use crate::suite::{Adapter, Errand, Failing, Listing, Parsed, Parser, Selected, Suite, TestList, Together};

pub const KIND: Kind =
    Kind::of::<PytestKeys>("pytest", "it needs nothing; `command` can name another pytest, or add arguments");

const PLUG_IN: &str = include_str!("kernbed_pytest.py");
/// Starts what the plug-in says.
const MARK: &str = "[kernbed] ";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PytestKeys {
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
}

impl Keys for PytestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let workshop = preparation.cache()?.workshop(["pytest", PLUG_IN])?;
        let file = workshop.path().join("kernbed_pytest.py");
        // Another run's guest may have it open.
        if !file.exists() {
            write_atomically(&file, PLUG_IN).cannot("write to the cache")?;
        }

        let (given, usual) = (&self.command, ["python3", "-m", "pytest"].map(String::from));
        let plain = preparation.find(if given.is_empty() { &usual } else { given })?;
        let mut pytest = plain.with_args(["-p", "kernbed_pytest", "--verbosity=-1"]);
        let mut search_path = workshop.path().display().to_string();
        search_path.extend(preparation.variable("PYTHONPATH").map(|others| format!(":{others}")));
        pytest.env = vec![("PYTHONPATH".into(), search_path), ("PYTHONUNBUFFERED".into(), "1".into())];
        pytest.shows_stacks = true;
        Ok(vec![preparation.suite(Pytest { plain, pytest, _plug_in: workshop.leave()? })])
    }

    fn tool(&self) -> &'static [&'static str] {
        if self.command.is_empty() { &["python3", "-m", "pytest", "--version"] } else { &[] }
    }
}

struct Pytest {
    /// Without the plug-in.
    plain: Program,
    pytest: Program,
    _plug_in: Entry,
}

impl Pytest {
    /// Has it run `tests` in a row, and end its session, which may be the whole of what is selected.
    fn exit_after(&self, tests: &[Selected], failing: &Failing, is_whole: bool) -> Errand {
        let names = Vec::from_iter(tests.iter().map(|(test, _)| &test.name));
        let request = serde_json::json!({ "last": names, "failing": failing, "whole": is_whole });
        Errand {
            work: Work::Farewell { program: self.pytest.clone(), request: request.to_string() },
            culprit: |line| line.split_once(MARK)?.1.strip_prefix("culprit "),
            // pytest-cov's line starts like that too.
            complaint: |line| line.strip_prefix("FAIL "),
            prefix: String::new(),
            is_the_end: |line| line.split_once(MARK).is_some_and(|(_, said)| said == "done"),
        }
    }
}

impl Adapter for Pytest {
    fn list(&self, listing: &mut Listing) -> Result<TestList> {
        program::list(&self.pytest, listing, |line| line.strip_prefix(MARK)?.strip_prefix("test "))
    }

    fn group_of<'a>(&self, test: &'a TestInfo) -> Option<&'a str> {
        test.name.split("::").next()
    }

    fn wind_down(&self, has_run_all: bool) -> Option<Errand> {
        Some(self.exit_after(&[], &Failing::new(), has_run_all))
    }

    fn together(&self, tests: &[Selected], failing: &Failing) -> Together {
        let errand = tests
            .iter()
            .any(|(test, _)| !failing.contains(&test.name))
            .then(|| self.exit_after(tests, failing, true));
        Together::InOneProcess(Vec::from_iter(errand))
    }

    fn warm_up(&self) -> Option<Work> {
        Some(Work::Resident { program: self.pytest.clone(), request: "{}".into() })
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        let request = serde_json::json!({ "test": test.name, "process": TestInfo::process_name(&test.name) });
        Ok(Work::Resident { program: self.pytest.clone(), request: request.to_string() })
    }

    fn command_by_hand(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Option<Program> {
        let function = test.name.split('[').next()?.rsplit(['.', ':']).next()?;
        Some(self.plain.with_args(["-k", function]))
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(LastWord(None)))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(
            Error::usage("pytest has collected no test")
                .help("give the suite a `dir`, or add paths to its `command`"),
        )
    }
}

/// What the plug-in has said last.
struct LastWord(Option<Vec<Cause>>);

impl Parser for LastWord {
    fn line(&mut self, line: &str) -> Parsed {
        let said = line.split_once(MARK).map_or("", |(_, said)| said);
        match said.split_once(": ").unwrap_or((said, "")) {
            ("passed", _) => self.0 = Some(Vec::new()),
            ("skipped", reason) => self.0 = Some(vec![Cause::Skip(reason.into())]),
            ("failed", reasons) => {
                self.0 =
                    Some(reasons.split('\t').map(|reason| Cause::ReportedFailure(reason.into())).collect())
            }
            _ => {}
        }
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        Evidence { causes: program::with_printed_verdict(self.0, status, false), ..Evidence::default() }
    }
}
