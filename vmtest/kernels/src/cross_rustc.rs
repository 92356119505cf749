//! A Rust compiler that makes static programs for another architecture, even on a machine that has none.

use std::path::Path;
use std::process::Command;

use kernbed_messages::{Context, Result, notice};

use crate::arch::Arch;
use crate::cache::{Cache, Staging};
use crate::kernel::{apt, toolchain};
use crate::root::debian;
use crate::{KernelSettings, cross};

/// Debian 13, whose Rust is 1.85 for good.
const SUITE: &str = "trixie";

pub struct CrossRustc {
    /// It has the arguments that choose the target and the linker.
    pub command: Command,
    /// The packages that it runs from, which go when this is dropped.
    pub unpacked: Option<Staging>,
}

impl CrossRustc {
    /// This machine's, if it has all that the architecture of `settings` takes. Otherwise it is Debian's.
    pub fn find_or_fetch(settings: &KernelSettings, cache: &Cache) -> Result<Self> {
        let (arch, anywhere) = (settings.arch(), Path::new("/"));
        let mut rustc = match cross::check_rust_target(arch, anywhere).and_then(|()| cross::linker(arch)) {
            Ok(linker) => {
                let mut command = cross::own_rustc(anywhere);
                command.arg(format!("-Clinker={linker}"));
                Self { command, unpacked: None }
            }
            Err(missing) => Self::of_debian(settings, cache).map_err(|error| {
                missing.detail(format_args!("Debian's compiler cannot stand in: {}", error.summary()))
            })?,
        };
        rustc.command.args(["--target", arch.tools.rust_target]);
        Ok(rustc)
    }

    fn of_debian(settings: &KernelSettings, cache: &Cache) -> Result<Self> {
        let arch = settings.arch();
        notice::say(format_args!(
            "fetching Debian's Rust for one build, as this machine's cannot build for {arch}"
        ));
        let [compiler, c_library] = arch.tools.compiler_packages;
        let wanted = ["install", "rustc", compiler, c_library];
        let mut packages = apt::packages_of(SUITE, &[&wanted], &settings.for_arch(Arch::HOST), cache)?;
        // Nothing is built for this machine, so its own compiler and standard library are left out.
        let own_tools = format!("-{}_", Arch::HOST.tools.triple.replace('_', "-"));
        let is_standard_library = |name: String| name.starts_with("libstd-rust-dev_");
        packages
            .retain(|package| !package.name().contains(&own_tools) && !is_standard_library(package.name()));
        let of_guest = apt::packages_of(SUITE, &[&["install", "libstd-rust-dev"]], settings, cache)?;
        packages.extend(of_guest.into_iter().filter(|package| is_standard_library(package.name())));

        let (root, scratch) = (cache.stage()?, cache.stage()?);
        debian::unpack(&packages, root.path(), scratch.path())?;
        toolchain::run_on_its_own_libraries(root.path()).cannot("prepare the compiler")?;
        let usr = root.path().join("usr");
        let mut command = Command::new(usr.join("bin/rustc"));
        command.arg("--sysroot").arg(&usr).arg(format!(
            "-Clinker={}/bin/{}-gcc",
            usr.display(),
            arch.tools.triple
        ));
        // Some of the C library's files are scripts for the linker, with absolute paths in them.
        command.arg(format!("-Clink-arg=--sysroot={}", root.path().display()));
        Ok(Self { command, unpacked: Some(root) })
    }
}
