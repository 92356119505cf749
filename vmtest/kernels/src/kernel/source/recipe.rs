//! How a kernel is to be built, and the options that come of that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};

use super::condition::Condition;
use crate::arch::Arch;
use crate::kernel::{KernelConfig, config};

const BOOT: &str = include_str!("boot.config");
const LEAN: &str = include_str!("lean.config");
const TRACING: &str = include_str!("tracing.config");
const INJECTION: &str = include_str!("injection.config");
const CHECKERS: &str = include_str!("checkers.config");
const DEBUG: &str = include_str!("debug.config");
/// The checkers save a stack at every allocation and lock, which frame pointers give in a fraction of the time.
const QUICK_STACKS: &str = "# CONFIG_UNWINDER_ORC is not set\nCONFIG_UNWINDER_FRAME_POINTER=y\n";
/// With `EXPERT`, even what every program takes for granted is off.
const BARE: &str = "CONFIG_64BIT=y\nCONFIG_EXPERT=y\n";

/// What a configuration starts from, unless that is the user's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    /// An ordinary machine with BPF, probes and their types.
    #[default]
    Tracing,
    /// Only the machine, for tests that name the options which they need.
    Lean,
    /// Every option is off that can be. It is for compiling, and is no guest.
    Bare,
}

/// How far a kernel looks for its own bugs. Each has all that those before it have.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Checks {
    #[default]
    None,
    /// Its calls can be made to fail.
    Injection,
    /// KASAN, lockdep, kmemleak and their like.
    Checkers,
    /// All of `--debug`. A kernel that is already built gets what boot arguments can turn on.
    Debug,
}

impl Checks {
    fn options(self) -> String {
        [INJECTION, CHECKERS, DEBUG][..self as usize].concat()
    }
}

/// What the settings say about building a source tree.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// A whole configuration, in place of the lean one.
    pub config: Option<PathBuf>,
    /// Options on top of that.
    pub fragments: Vec<PathBuf>,
    pub start: Start,
    pub checks: Checks,
    /// What builds the kernel, in place of `make`.
    pub command: Vec<String>,
    /// What tests require, as `KPROBES` or `HZ=250`.
    pub options: Vec<String>,
    /// The modules that tests require.
    pub modules: Vec<String>,
    /// The texts of the fragments that come with a tree's tests. They make no module of what is built in, and
    /// take nothing away that a guest needs.
    pub fragments_of_tests: Vec<String>,
    /// Options are turned on to meet these, where that can be done.
    pub conditions: Vec<Condition>,
    /// Variables for `make` that change how some files are compiled.
    pub variables: Vec<String>,
}

/// The options to ask Kconfig for.
pub(super) struct WantedOptions {
    /// Later lines win.
    pub text: String,
    pub is_bare: bool,
    /// Those that someone would miss, with their values.
    insisted: BTreeMap<String, String>,
    of_the_user: BTreeMap<String, String>,
    conditions: Vec<Condition>,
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
    fn own_start(&self, arch: &Arch) -> String {
        let stacks = if self.checks >= Checks::Checkers { QUICK_STACKS } else { "" };
        match self.start {
            Start::Tracing => [LEAN, TRACING, arch.images.lean_config, stacks].concat(),
            Start::Lean => [LEAN, arch.images.lean_config, stacks].concat(),
            Start::Bare => BARE.into(),
        }
    }

    /// Those that spare a build time, and leave the kernel's code as it is. `config` is the one that it has.
    pub(super) fn quick_variables(&self, config: &KernelConfig) -> Vec<String> {
        // Kbuild asks for the best compression, which takes ten times as long.
        let mut variables = vec![r#"KGZIP=sh -c "exec gzip -n -1" gzip"#.to_owned()];
        if self.config.is_none() && self.start == Start::Lean && config.get("DEBUG_INFO_BTF").is_none() {
            // A stack trace needs only the tables of lines.
            variables.push("DEBUG_CFLAGS=-gdwarf-4 -g1".into());
        }
        variables
    }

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
        let start = self.config.as_ref().map_or_else(|| Ok(self.own_start(arch)), read)?;
        let mut all: BTreeMap<_, _> = assignments(&start).collect();
        let of_a_guest = assignments(BOOT).chain(assignments(arch.images.boot_config));
        let of_a_guest: BTreeMap<_, _> = of_a_guest.filter(|_| self.start != Start::Bare).collect();
        all.extend(of_a_guest.clone());
        let mut insisted = BTreeMap::new();
        for (name, value) in self.fragments_of_tests.iter().flat_map(|text| assignments(text)) {
            let is_built_in = insisted.get(&name).or(all.get(&name)).is_some_and(|known| known == "y");
            if value == "m" && !is_built_in {
                insisted.extend(["MODULES", "MODULE_UNLOAD"].map(|name| (name.to_owned(), "y".to_owned())));
            }
            let stays_built_in = of_a_guest.contains_key(&name) || is_built_in && value == "m";
            if !stays_built_in {
                insisted.insert(name, value);
            }
        }
        insisted.extend(assignments(&self.checks.options()));
        for option in
            self.options.iter().chain(module_options).map(|option| option.trim_start_matches("CONFIG_"))
        {
            // Any value will do for a test that names none, so a module stays one.
            let present = all.get(option).filter(|value| *value != "n").map_or("y", String::as_str);
            let (name, value) = option.split_once('=').unwrap_or((option, present));
            insisted.insert(name.into(), value.into());
        }
        let mut of_the_user = BTreeMap::new();
        for fragment in &self.fragments {
            of_the_user.extend(assignments(&read(fragment)?));
        }
        insisted.extend(of_the_user.clone());
        all.extend(insisted.clone());
        let mut text: String = all.iter().map(line).collect();
        text.extend(self.conditions.iter().map(|condition| format!("# If it can be had: {condition}\n")));
        let is_bare = self.start == Start::Bare;
        Ok(WantedOptions { text, is_bare, insisted, of_the_user, conditions: self.conditions.clone() })
    }
}

fn line((name, value): (&String, &String)) -> String {
    if value == "n" { format!("# CONFIG_{name} is not set\n") } else { format!("CONFIG_{name}={value}\n") }
}

/// What is built in will do for a module.
fn lacking(options: &BTreeMap<String, String>, config: &KernelConfig) -> Vec<String> {
    let is_met = |name: &str, value: &str| {
        let has = config.get(name).unwrap_or("n");
        has == value || has == "y" && value == "m"
    };
    let lacking = options.iter().filter(|(name, value)| !is_met(name, value));
    lacking.map(|(name, value)| format!("CONFIG_{name}={value}")).collect()
}

impl WantedOptions {
    /// Those that were insisted on, and that `config` does not have.
    pub fn refused(&self, config: &KernelConfig) -> Vec<String> {
        lacking(&self.insisted, config)
    }

    /// The same for those that the user's own fragments name.
    pub fn refused_of_the_user(&self, config: &KernelConfig) -> Vec<String> {
        lacking(&self.of_the_user, config)
    }

    /// What is worth turning other options on for.
    pub fn goals(&self) -> Vec<Condition> {
        let on = self.insisted.iter().filter(|(_, value)| ["y", "m"].contains(&&value[..]));
        on.map(|(name, _)| Condition::On(name.clone())).chain(self.conditions.clone()).collect()
    }

    /// The options that must stay off.
    pub fn barred(&self) -> Vec<&str> {
        self.insisted.iter().filter(|(_, value)| *value == "n").map(|(name, _)| &name[..]).collect()
    }

    /// The lines that turn `options` on, and then repeat what is insisted on, which so wins a choice.
    pub fn lines_with(&self, options: &[String]) -> String {
        let on = options.iter().map(|option| format!("CONFIG_{option}=y\n"));
        on.chain(self.insisted.iter().map(line)).collect()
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
    fn the_fragment_of_a_test_takes_nothing_from_the_kernel_that_it_is_to_run_in() {
        let text = "CONFIG_VETH=m\nCONFIG_TEST_X=m\n# CONFIG_VIRTIO_FS is not set\nCONFIG_SMP=n\n";
        let recipe = Recipe { fragments_of_tests: vec![text.into()], ..Recipe::default() };
        let config = KernelConfig::parse(&recipe.wanted_options(Arch::HOST, &[]).unwrap().text);
        let values = ["VETH", "TEST_X", "VIRTIO_FS", "SMP"].map(|name| config.get(name).unwrap_or("n"));
        assert_eq!(values, ["y", "m", "y", "n"]);
    }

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
