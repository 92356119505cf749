//! The architecture whose kernels the programs are for. BPF code is the same on all, but registers and headers are not.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::clang::Clang;
use crate::error::Result;

/// What `uname -m` prints, and what libbpf's headers call that.
const NAMES: [(&str, &str); 2] = [("x86_64", "x86"), ("aarch64", "arm64")];

/// An architecture, and where its headers are.
pub struct Target {
    /// As `uname -m` prints it.
    pub arch: String,
    /// The folder that has its `usr/include`. With none, clang finds this machine's, or those of a cross compiler.
    pub root: Option<PathBuf>,
}

impl Target {
    /// That of the crate whose build script this is, or else this machine's.
    pub fn of_cargo() -> Self {
        Self { arch: env::var("CARGO_CFG_TARGET_ARCH").unwrap_or(env::consts::ARCH.into()), root: None }
    }

    /// Tells libbpf's headers how the kernel lays its registers out.
    pub(crate) fn define(&self) -> Result<String> {
        match NAMES.iter().find(|(arch, _)| *arch == self.arch) {
            Some((_, name)) => Ok(format!("-D__TARGET_ARCH_{name}")),
            None => Err(format!("kernbed builds tests for x86-64 and arm64, and not for {}", self.arch)),
        }
    }

    /// Where its `linux/*.h` and `asm/*.h` are, which clang does not search for BPF.
    pub(crate) fn includes(&self, clang: &Clang) -> Result<Vec<String>> {
        if self.arch == env::consts::ARCH {
            return Ok(clang.system_includes(&[]));
        }
        let mut args = vec![OsString::from(format!("--target={}-linux-gnu", self.arch))];
        args.extend(self.root.iter().flat_map(|root| ["--sysroot".into(), root.into()]));
        let folders = clang.system_includes(&args);
        if !folders.iter().any(|folder| folder.contains(&self.arch)) {
            return Err(format!(
                "the C headers of {0} are not installed\n  help: install its cross compiler; `kernbed doctor --arch {0}` names the packages",
                self.arch
            ));
        }
        Ok(folders)
    }
}
