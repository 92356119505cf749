//! `kind = "libtest"`: a binary of ordinary Rust tests, which is run once for each `#[test]`.

use std::path::Path;
use std::process::ExitStatus;

use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter};
use kernbed_vm::Vm;

use super::prepare::{Preparation, Prepared};
use super::{Kind, cargo, program, selftests};
use crate::suite::{Adapter, Parsed, Parser, Suite, TestList};

pub const KIND: Kind = Kind::new("libtest", cargo::check_keys, prepare);

fn prepare(preparation: &Preparation) -> Result<Vec<Prepared>> {
    let Some(args) = &preparation.suite.cargo else {
        return Ok(vec![preparation.of_program(preparation.find(&preparation.suite.command)?, Libtest)]);
    };
    cargo::prepare(preparation, args, "a kernbed binary needs no `kind`", |binary: &Path| {
        let is_ordinary = selftests::recognise(binary)?.is_none();
        Ok(is_ordinary.then(|| preparation.of_program(Program::at(binary), Libtest)))
    })
}

struct Libtest(Program);

impl Adapter for Libtest {
    fn list(&self, suite: &Suite, vm: &Vm) -> Result<TestList> {
        program::list(&self.0.with_args(["--list", "--format", "terse"]), suite, vm, |line| {
            line.strip_suffix(": test")
        })
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Ok(Work::Program(self.0.with_args(["--exact", "--nocapture", "--color=never", "--", &test.name])))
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
