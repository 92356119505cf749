//! Settings, strongest first: flag, environment, `kernbed.toml`, default.

mod file;
mod flags;
mod tables;
mod units;
mod vm_table;

use std::path::{Path, PathBuf};

use kernbed_kernels::arch::Arch;
use kernbed_messages::{Context, Result};
use kernbed_vm::Vm;

pub use self::file::TestSettings;
pub use self::flags::VmFlags;
use self::tables::GateSettings;
pub use self::tables::{DEFAULT_KIND, KernelEntry, SuiteSettings};
pub use self::units::{parse_jobs, parse_seconds, parse_shard};
pub use self::vm_table::VmTable;

/// What the three sources come to.
#[derive(Default)]
pub struct Settings {
    pub vm: Vm,
    /// That of the file and the environment alone.
    pub vm_before_flags: Vm,
    /// The architecture that the flags ask for.
    pub arch_of_flags: Option<&'static Arch>,
    /// The `kernbed.toml` that was read.
    pub file: Option<PathBuf>,
    pub tests: TestSettings,
    pub gate: GateSettings,
    pub suites: Vec<SuiteSettings>,
}

impl Settings {
    /// Looks for `kernbed.toml` from `start` upward, unless `flags` name one.
    pub fn load(flags: &VmFlags, start: &Path) -> Result<Self> {
        let found = || start.ancestors().map(|dir| dir.join("kernbed.toml")).find(|file| file.exists());
        let path = flags
            .config
            .clone()
            .or_else(found)
            .map(std::path::absolute)
            .transpose()
            .cannot("find kernbed.toml")?;
        let settings = path.as_deref().map(file::read).transpose()?.unwrap_or_default();
        let vm_before_flags = settings.vm.with_env()?;
        Ok(Self {
            vm: flags.apply(vm_before_flags.clone()),
            vm_before_flags,
            arch_of_flags: flags.arch,
            ..settings
        })
    }

    /// Whether any guest is given a userland by name.
    pub fn names_a_root(&self) -> bool {
        let mut of_kernels = self.gate.kernels.iter().filter_map(|kernel| kernel.vm.as_ref());
        self.vm.root.is_some() || of_kernels.any(|keys| keys.root.is_some())
    }

    /// Where a path that is written in the file leads.
    pub fn place(&self, text: &str) -> PathBuf {
        let base = self
            .file
            .as_deref()
            .and_then(Path::parent)
            .map(Path::to_owned)
            .or_else(|| std::env::current_dir().ok());
        base.unwrap_or_default().join(units::at_home(text)).components().collect()
    }

    /// Cargo runs a test or a runner in its package's folder, but a relative path in a flag or a
    /// variable was typed in Cargo's own. This moves there, and returns the folder that we left.
    pub fn enter_callers_folder() -> Result<PathBuf> {
        let here = std::env::current_dir().cannot("find the working directory")?;
        if let Some(cargo) = cargo_process() {
            let _ = std::env::set_current_dir(cargo.join("cwd"));
        }
        Ok(here)
    }
}

/// The `/proc` folder of the Cargo or nextest that started this process, if one did.
pub(crate) fn cargo_process() -> Option<PathBuf> {
    let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
    let name = std::fs::read_to_string(parent.join("comm")).ok()?;
    ["cargo", "cargo-nextest"].contains(&name.trim()).then_some(parent)
}
