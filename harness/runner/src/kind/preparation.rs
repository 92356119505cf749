//! What a kind is given to prepare a suite from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernbed_kernels::CrossCompiler;
use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::search::find_program;
use kernbed_messages::{Error, Result};
use kernbed_protocol::Program;

use crate::flags::SuiteFlags;
use crate::kernel::ReadyKernel;
use crate::programs::Programs;
use crate::settings::Settings;
use crate::suite::{Adapter, Suite};

/// What would make a suite run other tests, or in another way, than the gate asks.
const OVERRIDES: [&str; 7] = [
    "KERNBED_ARGS",
    "KERNBED_NO_VM",
    "KERNBED_REPORT_DIR",
    "NEXTEST",
    "RUST_TEST_NOCAPTURE",
    "RUST_TEST_THREADS",
    "INSTA_UPDATE",
];

pub struct Preparation<'a> {
    /// The suite's name, and its variables.
    pub name: &'a str,
    pub env: &'a BTreeMap<String, String>,
    /// The suite's `dir`, or that of the settings.
    pub dir: PathBuf,
    pub has_its_own_dir: bool,
    pub flags: &'a SuiteFlags,
    pub settings: &'a Settings,
    /// Of the guests that it is for.
    pub arch: &'static Arch,
    /// `None` for a suite that is prepared once for all kernels.
    pub kernel: Option<&'a ReadyKernel>,
}

impl Preparation<'_> {
    /// The program that `words` start with, and its arguments. A bare name is for `PATH` to find, and
    /// under another root only the guest can do that.
    pub fn find(&self, words: &[String]) -> Result<Program> {
        let has_another_root = self.settings.names_a_root() || self.arch.is_foreign();
        match words.split_first() {
            Some((name, args)) if has_another_root && !name.contains('/') => {
                Ok(Program::at(name).with_args(args))
            }
            _ => self.find_on_host(words),
        }
    }

    pub(super) fn find_on_host(&self, words: &[String]) -> Result<Program> {
        let (name, args) = words.split_first().ok_or_else(|| Error::usage("its command is empty"))?;
        let wanted = if name.contains('/') { self.settings.place(name) } else { name.into() };
        Ok(Program::at(find_program(&wanted).ok_or_else(|| why_not_found(&wanted))?).with_args(args))
    }

    pub fn cache(&self) -> Result<Cache> {
        Cache::open(&self.settings.vm.cache)
    }

    /// The C compiler for guests of another architecture.
    pub fn cross_compiler(&self) -> Result<CrossCompiler> {
        CrossCompiler::prepare(&self.settings.vm.kernel.for_arch(self.arch), &self.cache()?)
    }

    /// The time limit that the suite's own runner has as `seconds`. `None` if the user has set one, which then holds.
    pub fn usual_limit(&self, seconds: u64) -> Option<u64> {
        let is_set = self.flags.run.policy.timeout.is_some() || self.settings.tests.timeout.is_some();
        (!is_set).then_some(seconds)
    }

    /// The value that a variable has for the suite's tests.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// The suite that `adapter` runs, with its name, its folder and its variables.
    pub fn suite(&self, adapter: impl Adapter + 'static) -> Suite {
        let own = self.env.iter().map(|(name, value)| (name.into(), Some(value.into())));
        let env = OVERRIDES.iter().map(|name| (name.into(), None)).chain(own).collect();
        Suite { env, ..Suite::new(self.name, &self.dir, adapter) }
    }

    /// The same for an `adapter` that runs `program`.
    pub fn suite_of<A: Adapter + 'static>(&self, program: Program, adapter: impl Fn(Program) -> A) -> Suite {
        let mut inputs: Vec<_> = program.args.iter().map(|word| self.dir.join(word)).collect();
        inputs.push(program.path.clone());
        let mut programs = Programs::default();
        programs.add(&program.path);
        Suite { inputs, programs, program: Some(program.path.clone()), ..self.suite(adapter(program)) }
    }
}

fn why_not_found(path: &Path) -> Error {
    if path.is_absolute() && path.is_file() {
        return Error::usage(format_args!("{} is not executable", path.display()))
            .help("run chmod +x on it, or name its interpreter first");
    }
    let help = if path.to_string_lossy().contains(' ') {
        "give the program and each argument as words of their own, or start with `sh -c`"
    } else {
        "correct its name, or make it first; in kernbed.toml, a path starts at that file, and `build` can make it"
    };
    Error::usage(format_args!("there is no program {}", path.display())).help(help)
}
