//! `kind = "libtest"`: a binary of ordinary Rust tests, which is run once for each `#[test]`.

use std::path::Path;
use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter};
use kernbed_vm::Vm;
use serde::Deserialize;

use super::{cargo, program};
use crate::agent_file::AgentFile;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::SuiteTable;
use crate::suite::{Adapter, Parsed, Parser, Suite, TestList};

pub const KIND: Kind = Kind::of::<LibtestKeys>("libtest", cargo::HELP);

#[derive(Deserialize)]
struct LibtestKeys(cargo::Binaries);

impl Keys for LibtestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let runs_ignored_tests = preparation.flags.filters.run_ignored_tests();
        let adapter = |program| Libtest { program, runs_ignored_tests };
        let Some(args) = &self.0.cargo else {
            return Ok(vec![preparation.suite_of(preparation.find(&self.0.command)?, adapter)]);
        };
        Ok(cargo::prepare(preparation, args, "a kernbed binary needs no `kind`", |binary: &Path| {
            let is_ordinary = AgentFile::open(binary)?.is_none();
            Ok(is_ordinary.then(|| preparation.suite_of(Program::at(binary), adapter)))
        })?)
    }

    fn are_complete(&self, _table: &SuiteTable) -> bool {
        self.0.are_named()
    }

    fn has_ignored_tests(&self) -> bool {
        true
    }
}

struct Libtest {
    program: Program,
    runs_ignored_tests: bool,
}

impl Adapter for Libtest {
    fn list(&self, suite: &Suite, vm: &Vm) -> Result<TestList> {
        let list = |lister: &Program| program::list(lister, suite, vm, |line| line.strip_suffix(": test"));
        let lister = self.program.with_args(["--list", "--format", "terse"]);
        let mut tests = list(&lister)?;
        // Otherwise the binary itself says of each that it is ignored.
        if self.runs_ignored_tests {
            let ignored = list(&lister.with_args(["--ignored"]))?;
            for test in tests.iter_mut().filter(|test| ignored.iter().any(|other| other.name == test.name)) {
                *test = TestInfo { ignored: Some(String::new()), ..TestInfo::named(&test.name) }.into();
            }
        }
        Ok(tests)
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        let program = self.program.with_args(test.ignored.as_ref().map(|_| "--ignored"));
        Ok(Work::Program(program.with_args(["--exact", "--nocapture", "--color=never", "--", &test.name])))
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(LastSummary(None)))
    }
}

/// What the last line of the form `test result: ok. 1 passed; 0 failed; 0 ignored; …` has said.
struct LastSummary(Option<Vec<Cause>>);

impl Parser for LastSummary {
    fn line(&mut self, line: &str) -> Parsed {
        let Some(counts) = line.strip_prefix("test result: ") else { return Parsed::Nothing };
        self.0 = Some(if counts.starts_with("ok. 1 passed; 0 failed") {
            Vec::new()
        } else if counts.starts_with("ok. 0 passed; 0 failed; 1 ignored") {
            vec![Cause::Skip("ignored".into())]
        } else {
            vec![Cause::ReportedFailure(counts.split("; finished").next().unwrap_or(counts).into())]
        });
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        Evidence { causes: program::with_printed_verdict(self.0, status, false), ..Evidence::default() }
    }
}
