//! Settings, strongest first: flag, environment, `kernbed.toml`, default.

mod file;
mod flags;
mod units;

use std::path::{Path, PathBuf};

use kernbed_vm::internal::Context;
use kernbed_vm::{Result, Vm};

pub use self::file::TestSettings;
pub use self::flags::VmFlags;
pub use self::units::parse_seconds;

/// What the three sources come to.
#[doc(hidden)]
pub struct Settings {
    pub vm: Vm,
    /// The `kernbed.toml` that was read.
    pub file: Option<PathBuf>,
    pub(crate) tests: TestSettings,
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
        let (vm, tests) = match &path {
            Some(path) => file::read(path)?,
            None => (Vm::new(), TestSettings::default()),
        };
        Ok(Self { vm: flags.apply(vm.with_env()?), file: path, tests })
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

/// Parts `NAME [PARAMETER…]`, where a file's name may hold spaces too.
fn split_module(text: &str) -> (&str, &str) {
    let start = text.find(".ko").unwrap_or(0);
    text[start..].find(' ').map_or((text, ""), |space| (&text[..start + space], text[start + space..].trim()))
}
