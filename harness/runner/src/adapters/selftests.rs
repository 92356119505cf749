//! `kind = "kernbed"`: a test binary, which is its own agent. Its notes list its tests.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_messages::{Error, Result};
use kernbed_protocol::Work;
use kernbed_protocol::note::TestInfo;
use kernbed_results::SubtestFilter;
use kernbed_vm::Vm;

use super::annotated::equip_for_jited;
use super::first_release::FirstReleaseBinary;
use super::prepare::{Preparation, Prepared, Tests};
use super::{Kind, cargo};
use crate::agent_file::AgentFile;
use crate::settings::DEFAULT_KIND;
use crate::suite::{Adapter, Parser, Suite, TestList};

pub const KIND: Kind = Kind::new(DEFAULT_KIND, cargo::check_keys, prepare);

fn prepare(preparation: &Preparation) -> Result<Vec<Prepared>> {
    let accept = |binary: &Path| {
        let tests = recognise(binary)?;
        Ok(tests.map(|tests| Prepared { inputs: vec![binary.into()], ..preparation.prepared(tests) }))
    };
    if let Some(args) = &preparation.suite.cargo {
        return cargo::prepare(
            preparation,
            args,
            "for ordinary tests, give a suite kind = \"libtest\"",
            accept,
        );
    }
    let program = preparation.find(&preparation.suite.command)?;
    let Some(mut prepared) = accept(&program.path)? else {
        return Err(Error::usage(format_args!("{} is no kernbed test binary", program.path.display()))
            .help("give the suite a `kind`, such as \"libtest\", \"tap\" or \"command\""));
    };
    prepared.flags.splice(..0, program.args);
    Ok(vec![prepared])
}

/// The tests of `binary`, if it is a test binary of any release of kernbed.
pub(super) fn recognise(binary: &Path) -> Result<Option<Tests>> {
    Ok(match AgentFile::open(binary)? {
        Some(agent) => Some(Tests::Adapter { adapter: Arc::new(Selftests), agent: Some(agent.into()) }),
        None => FirstReleaseBinary::recognise(binary).map(Tests::FirstRelease),
    })
}

/// The root of the Cargo workspace that an agent was built in, without the cost of asking Cargo.
pub fn workspace_root(agent: &AgentFile) -> PathBuf {
    let is_root = |dir: &&Path| {
        let manifest = std::fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
        manifest.lines().any(|line| line.trim_start().starts_with("[workspace"))
    };
    let package = Path::new(&agent.info.manifest_dir);
    package.ancestors().find(is_root).unwrap_or(package).into()
}

pub struct Selftests;

impl Adapter for Selftests {
    fn equip(&self, suite: &Suite, mut vm: Vm) -> Result<Vm> {
        equip_for_jited(&mut vm, [suite.agent.path.as_path()]);
        Ok(vm)
    }

    fn list(&self, suite: &Suite, _vm: &Vm) -> Result<TestList> {
        Ok(suite.agent.tests.clone())
    }

    fn command(&self, _test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Ok(Work::Linked)
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        None
    }

    fn why_empty(&self) -> Option<Error> {
        let error = Error::usage("this binary has no #[selftest]");
        Some(error.help("does its main file include the tests.rs that kernbed_build::tests writes?"))
    }
}
