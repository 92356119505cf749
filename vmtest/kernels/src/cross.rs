//! What builds programs for another architecture than this machine's, and the errors for what is missing of it.

use std::env;
use std::path::Path;
use std::process::Command;

use kernbed_messages::{Error, Result};

use crate::arch::Arch;
use crate::child;
use crate::search::find_program;

/// What the names of the compiler and the linker start with.
fn prefix(arch: &Arch) -> String {
    let named = env::var("CROSS_COMPILE").ok().filter(|prefix| prefix.contains(arch.name));
    named.unwrap_or_else(|| format!("{}-", arch.tools.triple))
}

/// The variables with which the kernel's Makefiles build for `arch`. This machine's own needs none.
pub fn kbuild_variables(arch: &Arch) -> Vec<String> {
    if !arch.is_foreign() {
        return Vec::new();
    }
    vec![format!("ARCH={}", arch.images.folder), format!("CROSS_COMPILE={}", prefix(arch))]
}

fn not_installed(what: &str, arch: &Arch) -> Error {
    Error::infrastructure(format_args!("building for {arch} needs {what}, which is not installed"))
        .help(format_args!("sudo apt-get install {}", arch.tools.compiler_packages.join(" ")))
}

/// The name of the C compiler for `arch`.
pub fn compiler(arch: &Arch) -> Result<String> {
    let name = format!("{}gcc", prefix(arch));
    match find_program(&name) {
        Some(_) => Ok(name),
        None => Err(not_installed(&format!("the cross compiler {name}"), arch)),
    }
}

/// The same, if it can link a program. A kernel needs no C library.
pub fn linker(arch: &Arch) -> Result<String> {
    let name = compiler(arch)?;
    let mut command = Command::new(&name);
    command.arg("-print-file-name=libc.a");
    match child::run(command, || {}) {
        Ok(library) if library.starts_with('/') => Ok(name),
        _ => Err(not_installed(&format!("the C library of {name}"), arch)),
    }
}

/// The compiler that Cargo would run in `dir`.
pub(crate) fn own_rustc(dir: &Path) -> Command {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.current_dir(dir);
    rustc
}

/// Checks that the Rust which is used in `dir` has the standard library for `arch`.
pub fn check_rust_target(arch: &Arch, dir: &Path) -> Result<()> {
    let (target, mut rustc) = (arch.tools.rust_target, own_rustc(dir));
    rustc.args(["--print", "target-libdir", "--target", target]);
    match child::run(rustc, || {}) {
        Ok(folder) if Path::new(folder.trim_end()).is_dir() => Ok(()),
        Ok(_) => Err(Error::infrastructure(format_args!(
            "building for {arch} needs Rust's target {target}, which is not installed"
        ))
        .help(format_args!("rustup target add {target}"))),
        Err(cause) => Err(Error::infrastructure(format_args!("building for {arch} needs Rust"))
            .detail(cause)
            .help(format_args!("install it from https://rustup.rs, and then `rustup target add {target}`"))),
    }
}
