//! Settings, strongest first: flag, environment, `kernbed.toml`, default.

mod build_keys;
mod file;
mod policy;
mod tables;
pub mod units;
mod vm_keys;

use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result};
use kernbed_vm::Vm;

pub use self::build_keys::BuildKeys;
pub use self::policy::Policy;
use self::tables::GateSettings;
pub use self::tables::{KernelEntry, SuiteTable};
pub use self::vm_keys::{VmFlags, VmKeys};

/// What the three sources come to.
#[derive(Clone, Default)]
pub struct Settings {
    pub vm: Vm,
    /// That of the file and the environment alone. A kernel's and a suite's settings come between it and `flags`.
    pub vm_before_flags: Vm,
    /// The one that the file names, whatever the flags and the environment do.
    pub own_kernel: Option<std::ffi::OsString>,
    pub flags: VmFlags,
    /// The `kernbed.toml` that was read.
    pub file: Option<PathBuf>,
    pub tests: Policy,
    pub gate: GateSettings,
    pub suites: Vec<SuiteTable>,
}

impl Settings {
    /// Looks for `kernbed.toml` from `start` upward, unless `flags` name one.
    pub fn load(flags: &VmFlags, start: &Path) -> Result<Self> {
        let found = || start.ancestors().map(|dir| dir.join("kernbed.toml")).find(|file| file.exists());
        let path = flags.config.clone().or_else(found).map(std::path::absolute).transpose();
        let path = path.cannot("find kernbed.toml")?;
        let settings = path.as_deref().map(file::read).transpose()?.unwrap_or_default();
        let own_kernel = settings.vm.kernel.name.clone();
        let vm_before_flags = settings.vm.with_env()?;
        Ok(Self {
            vm: flags.apply(vm_before_flags.clone()),
            vm_before_flags,
            own_kernel,
            flags: flags.clone(),
            ..settings
        })
    }

    /// For a command that cannot take several kernels.
    pub fn with_one_kernel(self) -> Result<Self> {
        if self.flags.kernel.len() > 1 {
            return Err(Error::usage("-k is given twice, and this command takes one kernel")
                .help("`kernbed gate` takes several"));
        }
        Ok(self)
    }

    /// Whether they say what to run. A file that names no suite stands for Cargo's tests, if there can be any.
    pub fn name_tests(&self) -> bool {
        !self.suites.is_empty() || self.file.is_some() && is_in_a_crate(&self.place(""))
    }

    /// Whether any guest is given a userland by name.
    pub fn names_a_root(&self) -> bool {
        let mut of_kernels = self.gate.kernels.iter().filter_map(|kernel| kernel.vm.as_ref());
        self.vm.root.is_some() || of_kernels.any(|keys| keys.root.is_some())
    }

    /// Where a path that is written in the file leads.
    pub fn place(&self, text: impl AsRef<Path>) -> PathBuf {
        let base =
            self.file.as_deref().and_then(Path::parent).map(Path::to_owned).or_else(|| current_dir().ok());
        base.unwrap_or_default().join(units::at_home(text)).components().collect()
    }

    /// Cargo runs a test or a runner in its package's folder, but a relative path in a flag or a
    /// variable was typed in Cargo's own. This moves there, and returns the folder that we left.
    pub fn enter_callers_folder() -> Result<PathBuf> {
        let here = current_dir()?;
        if let Some(cargo) = cargo_process() {
            let _ = std::env::set_current_dir(cargo.join("cwd"));
        }
        Ok(here)
    }
}

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().cannot("find the working directory")
}

/// The `/proc` folder of the Cargo or nextest that started this process, if one did.
pub(crate) fn cargo_process() -> Option<PathBuf> {
    let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
    let name = std::fs::read_to_string(parent.join("comm")).ok()?;
    ["cargo", "cargo-nextest"].contains(&name.trim()).then_some(parent)
}

pub fn is_in_a_crate(dir: &Path) -> bool {
    dir.ancestors().any(|folder| folder.join("Cargo.toml").exists())
}
