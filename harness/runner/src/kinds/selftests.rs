//! `kind = "kernbed"`: a test binary, which is its own agent. Its notes list its tests.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::Work;
use kernbed_protocol::note::TestInfo;
use kernbed_results::{Selection, SubtestFilter};
use kernbed_vm::Vm;

use super::{cargo, program};
use crate::agent_file::AgentFile;
use crate::flags::SuiteFlags;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::SuiteTable;
use crate::suite::{Adapter, Agent, Listing, Parser, Place, Suite, TestList};

pub const KIND: Kind = Kind { name: "kernbed", help: cargo::HELP, read };

pub struct SelftestKeys(cargo::Binaries);

/// What follows the binary in `command` is flags too.
fn read(table: &toml::Table, flags: &[String]) -> Result<(Arc<dyn Keys>, SuiteFlags)> {
    let (mut binaries, mut own_flags) = cargo::Binaries::read(table)?;
    own_flags.extend(binaries.command.split_off(binaries.command.len().min(1)));
    Ok((Arc::new(SelftestKeys(binaries)), SuiteFlags::parse(&[&own_flags, flags].concat())?))
}

impl SelftestKeys {
    /// For all that `cargo test` builds.
    pub fn of_cargo() -> Self {
        Self(cargo::Binaries { cargo: Some(Vec::new()), command: Vec::new() })
    }
}

impl Keys for SelftestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let accept = |binary: &Path| {
            Ok(AgentFile::open(binary)?.map(|agent| Suite {
                root: workspace_root(&agent),
                inputs: vec![binary.into()],
                ..preparation.suite(Selftests(agent.into()))
            }))
        };
        if let Some(args) = &self.0.cargo {
            let parts = cargo::parts(preparation, &cargo::Build::run(preparation, args)?, |it| {
                accept(&it.executable)
            })?;
            return Ok(cargo::refuse_none(parts, "for ordinary tests, give a suite kind = \"libtest\"")?);
        }
        let binary = preparation.find(&self.0.command)?.path;
        let has_no_notes = || {
            Error::usage(format_args!("{} is no kernbed test binary", binary.display()))
                .detail("it has none of the notes that list such a binary's tests")
                .help("if it is one, rebuild it; if not, give the suite a `kind`, such as \"libtest\", \"tap\" or \"command\"")
        };
        Ok(vec![accept(&binary)?.ok_or_else(has_no_notes)?])
    }

    fn are_complete(&self, _table: &SuiteTable) -> bool {
        self.0.are_named()
    }

    fn cargo_args(&self) -> Option<&[String]> {
        self.0.cargo.as_deref()
    }

    fn has_ignored_tests(&self) -> bool {
        true
    }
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

/// Whether `file`, which is a BPF object or a test binary that holds some, has a `__jited`. That takes LLVM's library
/// to check, which the small root of another architecture has only on request.
pub fn has_jited(file: &Path) -> bool {
    // They are put together here, or every test binary would have them by way of this function.
    let tags = ["test_jited", "test_jited_unpriv"].map(|key| [":", key, "="].concat());
    tags.iter().any(|tag| program::holds(file, tag))
}

pub struct Selftests(pub Arc<AgentFile>);

impl Adapter for Selftests {
    fn equip(&self, vm: &mut Vm, _selection: &Selection, _place: Place) -> Result<Option<Arc<dyn Adapter>>> {
        vm.needs_llvm |= vm.kernel.arch().is_foreign() && has_jited(&self.0.path);
        Ok(None)
    }

    fn agent(&self) -> Agent {
        Agent::Own(self.0.clone())
    }

    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        Ok(self.0.tests.clone())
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
