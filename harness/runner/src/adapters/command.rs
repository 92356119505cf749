//! `kind = "command"`: one test, which passes if its program exits with 0.

use std::process::ExitStatus;

use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Evidence, SubtestFilter};
use kernbed_vm::Vm;

use super::prepare::{Preparation, Prepared};
use super::{Kind, program};
use crate::suite::{Adapter, Parsed, Parser, Suite, TestList};

pub const KIND: Kind = Kind::new("command", program::needs_command, prepare);

fn prepare(preparation: &Preparation) -> Result<Vec<Prepared>> {
    Ok(vec![preparation.of_program(preparation.find(&preparation.suite.command)?, PlainCommand)])
}

struct PlainCommand(Program);

impl Adapter for PlainCommand {
    fn list(&self, suite: &Suite, _vm: &Vm) -> Result<TestList> {
        Ok(vec![TestInfo::named(&suite.name).into()])
    }

    fn command(&self, _test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Ok(Work::Program(self.0.clone()))
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(StatusOnly))
    }
}

struct StatusOnly;

impl Parser for StatusOnly {
    fn line(&mut self, _line: &str) -> Parsed {
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let mut causes = program::end_causes(status, false);
        causes.extend(program::failure_to_start(status));
        Evidence { causes, ..Evidence::default() }
    }
}
