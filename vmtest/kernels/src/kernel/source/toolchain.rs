//! The compiler that a kernel is built with.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use kernbed_messages::{Error, Result};

use crate::arch::Arch;
use crate::{child, cross};

/// The compiler that the environment asks for.
pub(super) struct Toolchain {
    /// For `make`.
    pub args: Vec<OsString>,
    /// Differs whenever the code that it makes may.
    pub identity: String,
}

impl Toolchain {
    pub fn find(arch: &Arch, needs_pahole: bool) -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let llvm = variable("LLVM");
        // For another architecture, a `CC` such as `gcc-13` would be this machine's. Any clang builds for all.
        let builds_for_it = |compiler: &String| {
            !arch.is_foreign() || compiler.contains("clang") || compiler.contains(arch.name)
        };
        let compiler = match (variable("CC").filter(builds_for_it), llvm.as_deref()) {
            (Some(named), _) => named,
            (None, Some(folder)) if folder.ends_with('/') => format!("{folder}clang"),
            (None, Some(suffix)) if suffix.starts_with('-') => format!("clang{suffix}"),
            (None, Some(_)) => "clang".into(),
            (None, None) if arch.is_foreign() => cross::compiler(arch)?,
            (None, None) => "gcc".into(),
        };
        let program =
            compiler.split_whitespace().rfind(|word| !word.starts_with('-')).unwrap_or_default().to_owned();
        let tools =
            ["make", "bc", "bison", "flex", &program].into_iter().chain(needs_pahole.then_some("pahole"));
        let missing: Vec<_> = tools.filter(|tool| crate::search::find_program(tool).is_none()).collect();
        if !missing.is_empty() {
            return Err(Error::infrastructure(format_args!(
                "building a kernel needs {}",
                missing.join(", ")
            ))
            .help(format_args!("sudo apt-get install {} libelf-dev libssl-dev", missing.join(" "))));
        }
        let version = |program: &str| {
            let mut command = Command::new(program);
            command.arg("--version");
            child::run(command, || {}).unwrap_or_default()
        };
        let mut identity =
            format!("{llvm:?} {:?} {}{}", variable("KCFLAGS"), version(&program), version("pahole"));
        identity.extend(compiler.split_whitespace().filter(|word| word.starts_with('-')));
        identity.extend(
            ["KCPPFLAGS", "KAFLAGS", "KRUSTFLAGS"]
                .into_iter()
                .filter_map(|name| Some(format!("{name}={}", variable(name)?))),
        );
        let of_arch = cross::kbuild_variables(arch);
        identity += &of_arch.concat();
        let cached = crate::search::find_program("ccache").is_some()
            && variable("CCACHE_DISABLE").is_none()
            && !compiler.contains("ccache");
        let args = llvm
            .map(|llvm| format!("LLVM={llvm}"))
            .into_iter()
            .chain(of_arch)
            .chain([format!("CC={}{compiler}", if cached { "ccache " } else { "" })]);
        Ok(Self { args: args.map(Into::into).collect(), identity })
    }
}
