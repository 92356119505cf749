//! The tests in this binary, as `#[selftest]` registers them.

use std::path::Path;

use kernbed_results::Run;

use crate::Result;
use crate::requirement::Requirement;

#[doc(hidden)]
pub struct Selftest {
    pub name: &'static str,
    pub module: &'static str,
    pub body: fn() -> Result<()>,
    pub ignored: Option<&'static str>,
    pub serial: bool,
    pub group: Option<&'static str>,
    pub pristine: bool,
    pub timeout_secs: Option<u64>,
    pub requires: &'static [Requirement],
}

#[doc(hidden)]
#[linkme::distributed_slice]
pub static TESTS: [Selftest];

/// Where this binary came from.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Suite {
    pub name: &'static str,
    pub package: &'static str,
    pub manifest_dir: &'static str,
}

impl Suite {
    pub(crate) fn empty_run(&self) -> Run {
        Run { suite: self.name.into(), package: self.package.into(), ..Run::default() }
    }

    /// The root of the Cargo workspace, without the cost of asking Cargo.
    pub(crate) fn workspace_root(&self) -> &'static Path {
        let is_root = |dir: &&Path| {
            let manifest = std::fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
            manifest.lines().any(|line| line.trim_start().starts_with("[workspace"))
        };
        let package = Path::new(self.manifest_dir);
        package.ancestors().find(is_root).unwrap_or(package)
    }
}

impl Selftest {
    /// What the test's process is called: as much of the name as the kernel keeps.
    pub(crate) fn comm(&self) -> String {
        self.name.chars().map(|letter| if letter.is_ascii() { letter } else { '_' }).take(15).collect()
    }
}
