//! How a kernel is to be built: its configuration and its compiler.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::arch::Arch;
use crate::kernel::{KernelConfig, config};
use crate::{Error, Result, child};

const BOOT: &str = include_str!("boot.config");
const LEAN: &str = include_str!("lean.config");
const DEBUG: &str = include_str!("debug.config");

/// What the settings say about building a source tree.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// A whole configuration, in place of the lean one.
    pub config: Option<PathBuf>,
    /// Options on top of that.
    pub fragments: Vec<PathBuf>,
    /// With KASAN, lockdep and their like.
    pub debug: bool,
    /// What builds the kernel, in place of `make`.
    pub command: Vec<String>,
    /// What tests require, as `KPROBES` or `HZ=250`.
    pub options: Vec<String>,
    /// The modules that tests require.
    pub modules: Vec<String>,
}

/// The options to ask Kconfig for.
pub(super) struct WantedOptions {
    /// Later lines win.
    pub text: String,
    /// Those that someone would miss, with their values.
    insisted: BTreeMap<String, String>,
}

/// `CONFIG_X=y`, and `# CONFIG_X is not set` as `n`.
fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    text.lines().map(str::trim).filter_map(|line| {
        let unset = || Some((line.strip_prefix('#')?.trim_start().strip_suffix(" is not set")?, "n"));
        let (name, value) = unset().or_else(|| line.split_once('='))?;
        Some((name.trim().strip_prefix("CONFIG_")?.to_owned(), value.trim().to_owned()))
    })
}

impl Recipe {
    /// `module_options` are those that build [`Self::modules`].
    pub(super) fn wanted_options(&self, arch: &Arch, module_options: &[String]) -> Result<WantedOptions> {
        let read = |file: &PathBuf| {
            let text = config::read(file).map_err(|cause| {
                Error::usage(format_args!("cannot read the configuration {}", file.display())).detail(cause)
            })?;
            if assignments(&text).next().is_none() {
                return Err(Error::usage(format_args!("{} sets no option", file.display()))
                    .help("write lines such as CONFIG_KPROBES=y, in UTF-8"));
            }
            Ok(text)
        };
        let mut all: BTreeMap<_, _> =
            assignments(&self.config.as_ref().map(read).transpose()?.unwrap_or(LEAN.into())).collect();
        all.extend(assignments(BOOT).chain(assignments(arch.images.boot_config)));
        let mut insisted: BTreeMap<_, _> = assignments(if self.debug { DEBUG } else { "" }).collect();
        for option in
            self.options.iter().chain(module_options).map(|option| option.trim_start_matches("CONFIG_"))
        {
            // Any value will do for a test that names none, so a module stays one.
            let present = all.get(option).filter(|value| *value != "n").map_or("y", String::as_str);
            let (name, value) = option.split_once('=').unwrap_or((option, present));
            insisted.insert(name.into(), value.into());
        }
        for fragment in &self.fragments {
            insisted.extend(assignments(&read(fragment)?));
        }
        all.extend(insisted.clone());
        let line = |(name, value): (&String, &String)| {
            if value == "n" {
                format!("# CONFIG_{name} is not set\n")
            } else {
                format!("CONFIG_{name}={value}\n")
            }
        };
        Ok(WantedOptions { text: all.iter().map(line).collect(), insisted })
    }
}

impl WantedOptions {
    /// Those that were insisted on, and that `config` does not have.
    pub fn refused(&self, config: &KernelConfig) -> Vec<String> {
        let refused = self.insisted.iter().filter(|(name, value)| config.get(name).unwrap_or("n") != *value);
        refused.map(|(name, value)| format!("CONFIG_{name}={value}")).collect()
    }
}

/// The compiler that the environment asks for.
pub(super) struct Toolchain {
    /// For `make`.
    pub args: Vec<OsString>,
    /// Differs whenever the code that it makes may.
    pub identity: String,
}

impl Toolchain {
    pub fn find(needs_pahole: bool) -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let llvm = variable("LLVM");
        let compiler = variable("CC").unwrap_or_else(|| match llvm.as_deref() {
            Some(folder) if folder.ends_with('/') => format!("{folder}clang"),
            Some(suffix) if suffix.starts_with('-') => format!("clang{suffix}"),
            Some(_) => "clang".into(),
            None => "gcc".into(),
        });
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
        let cached = crate::search::find_program("ccache").is_some()
            && variable("CCACHE_DISABLE").is_none()
            && !compiler.contains("ccache");
        let args = llvm
            .map(|llvm| format!("LLVM={llvm}"))
            .into_iter()
            .chain([format!("CC={}{compiler}", if cached { "ccache " } else { "" })]);
        Ok(Self { args: args.map(Into::into).collect(), identity })
    }
}

/// The option that builds the module `name`, from a line of a Makefile such as `obj-$(CONFIG_VETH) += veth.o`.
pub(super) fn option_for(name: &str, makefile_lines: &str) -> Option<String> {
    let builds_it = |line: &&str| {
        line.split_whitespace().any(|word| {
            Path::new(word).extension().is_some_and(|ending| ending == "o")
                && word.trim_end_matches(".o").replace('-', "_") == name.replace('-', "_")
        })
    };
    makefile_lines
        .lines()
        .filter(builds_it)
        .find_map(|line| Some(line.strip_prefix("obj-$(CONFIG_")?.split_once(')')?.0.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragment_beats_a_requirement_which_beats_the_configuration() {
        let dir = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            std::fs::write(dir.path().join(name), text).map(|()| dir.path().join(name)).unwrap()
        };
        let recipe = Recipe {
            config: Some(file(
                "base",
                "CONFIG_A=m\n# CONFIG_B is not set\nCONFIG_HZ=100\n# CONFIG_VIRTIO_FS is not set\n",
            )),
            fragments: vec![file("more", "\u{feff}# CONFIG_C is not set\r\n\r\n CONFIG_D = y \r\n")],
            options: ["A", "CONFIG_B", "C", "HZ=250"].map(Into::into).into(),
            ..Recipe::default()
        };
        let wanted = recipe
            .wanted_options(
                Arch::HOST,
                &[option_for("my_net", "obj-$(CONFIG_X) += my_net_2.o\nobj-$(CONFIG_E)\t+= a.o my-net.o")
                    .unwrap()],
            )
            .unwrap();
        let config = KernelConfig::parse(&wanted.text);
        let values = ["A", "B", "C", "D", "E", "HZ", "VIRTIO_FS", "BPF_SYSCALL"]
            .map(|name| config.get(name).unwrap_or("n"));
        assert_eq!(values, ["m", "y", "n", "y", "y", "250", "y", "n"]);
        assert_eq!(
            wanted.refused(&KernelConfig::parse(
                "CONFIG_A=m\nCONFIG_B=y\nCONFIG_C=y\nCONFIG_E=y\nCONFIG_HZ=250"
            )),
            ["CONFIG_C=n", "CONFIG_D=y"]
        );
    }
}
