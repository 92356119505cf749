//! A suite in which each test is a program of its own. kselftests and a single command are such suites too.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use kernbed_kernels::search::find_program;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::SubtestFilter;

use crate::suite::{Adapter, Failing, Listing, Parser, Selected, TestList, Together};
use crate::tree::kselftests::Installed;

pub struct ProgramTest {
    pub name: String,
    /// An error fails that test alone.
    pub program: Result<Program>,
    /// `None` if the limit of the suite, or of `[tests]`, holds.
    pub seconds: Option<u64>,
}

type ParserByName = dyn Fn(&str) -> Box<dyn Parser> + Send + Sync;

pub struct EachProgram {
    /// In the order in which their own runner would take them.
    tests: TestList,
    programs: BTreeMap<String, Result<Program>>,
    parser: Box<ParserByName>,
    /// They are a few that kernbed has chosen, and no other runner would run just these.
    pub are_picked: bool,
    /// Keeps them in the cache, if they lie there.
    pub held: Vec<Installed>,
}

impl EachProgram {
    pub fn new<P: Parser + 'static>(
        all: Vec<ProgramTest>,
        parser: impl Fn(&str) -> P + Send + Sync + 'static,
    ) -> Self {
        let info =
            |test: &ProgramTest| TestInfo { timeout_secs: test.seconds, ..TestInfo::named(&test.name) };
        Self {
            tests: all.iter().map(|test| info(test).into()).collect(),
            programs: all.into_iter().map(|test| (test.name, test.program)).collect(),
            parser: Box::new(move |name| Box::new(parser(name))),
            are_picked: false,
            held: Vec::new(),
        }
    }
}

impl Adapter for EachProgram {
    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        Ok(self.tests.clone())
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        self.programs[&test.name].clone().map(Work::Program)
    }

    fn together(&self, _tests: &[Selected], _failing: &Failing) -> Together {
        if self.are_picked { Together::Never } else { Together::OneByOne }
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some((self.parser)(&test.name))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(Error::usage("its list has no test"))
    }
}

/// The words that must stand before `file` to run it. Those of one that is not executable are in its first line.
pub fn interpreter_of(file: &Path) -> Result<Vec<String>> {
    let opened = File::open(file)
        .map_err(|cause| Error::usage(format_args!("cannot read {}: {cause}", file.display())))?;
    if find_program(file).is_some() {
        return Ok(Vec::new());
    }
    let first_line = BufReader::new(opened.take(256)).lines().next().and_then(Result::ok).unwrap_or_default();
    let words = first_line.strip_prefix("#!").map(|words| words.split_whitespace().map(Into::into).collect());
    words.ok_or_else(|| {
        Error::usage(format_args!("{} is not executable", file.display()))
            .help("run chmod +x on it, or start it with a line such as #!/bin/sh")
    })
}
