//! What makes a kind of suite, and how a suite's settings become what can be run.

mod placeholders;
mod preparation;
mod suite_settings;

use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use serde::de::DeserializeOwned;

pub use self::preparation::Preparation;
pub(crate) use self::suite_settings::ProjectBuild;
pub use self::suite_settings::SuiteSettings;
use crate::flags::SuiteFlags;
use crate::settings::SuiteTable;
use crate::suite::Suite;
use crate::tree::InTree;

pub const UNSUITED: &str = "its keys do not suit its kind";

/// One value of `kind` in `[suites.NAME]`.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    /// Says which keys such a suite needs.
    pub help: &'static str,
    pub read: Reader,
}

/// Reads the keys that are the kind's own, and the suite's `flags`.
pub type Reader = fn(&toml::Table, &[String]) -> Result<(Arc<dyn Keys>, SuiteFlags)>;

/// The keys of one kind, which say where a suite's tests come from.
pub trait Keys: Send + Sync {
    /// Builds or finds what is to be run. There are several parts where Cargo builds several binaries.
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError>;

    /// Whether those that are given go together, and with the rest of `table`.
    fn are_complete(&self, _table: &SuiteTable) -> bool {
        true
    }

    /// The `build` of a suite whose `table` has none, where the kind knows how its tests are built.
    fn default_build(&self, _table: &SuiteTable) -> Vec<String> {
        Vec::new()
    }

    /// The arguments with which it has Cargo build, if it does.
    fn cargo_args(&self) -> Option<&[String]> {
        None
    }

    /// Its tests, if they come with the source of the kernel that they run on.
    fn in_tree(&self) -> Option<InTree> {
        None
    }

    /// Whether it has others too, beside those.
    fn has_files_of_its_own(&self) -> bool {
        false
    }

    /// Whether its tests are built only once a kernel is known, though they are not in that kernel's tree.
    fn are_built_late(&self) -> bool {
        false
    }

    /// What a kernel that is built for such a suite must have, whatever its tests are.
    fn kernel_options(&self) -> &'static [&'static str] {
        &[]
    }

    /// A command that succeeds if this machine has the tool that such a suite needs, whatever its keys are.
    fn tool(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether its tests can be marked as ignored.
    fn has_ignored_tests(&self) -> bool {
        false
    }
}

impl Kind {
    /// One that has the keys `K`, and no flags of its own.
    pub const fn of<K: Keys + DeserializeOwned + 'static>(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            read: |keys, flags| Ok((Arc::new(read_table::<K>(keys)?), SuiteFlags::parse(flags)?)),
        }
    }
}

pub fn read_table<T: DeserializeOwned>(table: &toml::Table) -> Result<T> {
    T::deserialize(table.clone()).map_err(|error| Error::usage(UNSUITED).detail(error.message()))
}
