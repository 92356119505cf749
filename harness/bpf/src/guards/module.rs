//! Loads a kernel module for a while.

use std::collections::HashSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nix::kmod::{DeleteModuleFlags, ModuleInitFlags, delete_module, finit_module};

use kernbed_agent::{During, Error, Result};

/// A module that is loaded. Dropping this unloads whatever loading it brought in, so nothing if it
/// was built in or already there.
#[derive(Debug)]
#[must_use = "dropping this unloads the module"]
pub struct KernelModule {
    /// The newest first, as `/proc/modules` has them.
    added: Vec<String>,
}

impl KernelModule {
    /// Loads one of the kernel's own modules, and those that it depends on.
    #[track_caller]
    pub fn load(name: &str) -> Result<Self> {
        let before = loaded();
        match modprobe(name)? {
            true => Ok(Self::since(before)),
            false => Err(Error::msg(format_args!("this kernel has no module {name}"))),
        }
    }

    /// Loads an uncompressed `.ko` file. `parameters` are as in `"depth=2 quiet=1"`, and may be empty.
    #[track_caller]
    pub fn insert(file: impl AsRef<Path>, parameters: &str) -> Result<Self> {
        let (before, loading) = (loaded(), format!("loading the module {}", file.as_ref().display()));
        let file = File::open(file).during(&loading)?;
        finit_module(file, &CString::new(parameters)?, ModuleInitFlags::empty()).during(loading)?;
        Ok(Self::since(before))
    }

    fn since(before: Vec<String>) -> Self {
        let before: HashSet<_> = before.into_iter().collect();
        Self { added: loaded().into_iter().filter(|name| !before.contains(name)).collect() }
    }
}

impl Drop for KernelModule {
    fn drop(&mut self) {
        for name in &self.added {
            let unload =
                || delete_module(&CString::new(&name[..]).unwrap_or_default(), DeleteModuleFlags::O_NONBLOCK);
            // A program that was just closed holds its module for a grace period more.
            let again = |_| {
                crate::sys::flush_deferred_work();
                unload()
            };
            super::restored(unload().or_else(again), format_args!("unload the module {name}"));
        }
    }
}

fn loaded() -> Vec<String> {
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    modules.lines().filter_map(|line| line.split(' ').next()).map(Into::into).collect()
}

/// Loads the module as the kernel would, and says whether it is now there. One that exists and will
/// not load is an error, unless it says that this machine is not for it.
pub fn modprobe(name: &str) -> Result<bool> {
    if Path::new("/sys/module").join(name.replace('-', "_")).exists() {
        return Ok(true);
    }
    let Ok(helper) = fs::read_to_string("/proc/sys/kernel/modprobe") else { return Ok(false) };
    let output = Command::new(helper.trim())
        .args(["--", name])
        .env("LC_ALL", "C")
        .output()
        .during("running modprobe")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let absent = ["has no module", "not found", "No such device", "not supported"]
        .iter()
        .any(|words| said.contains(words));
    if output.status.success() || absent { Ok(output.status.success()) } else { Err(Error::msg(said.trim())) }
}
