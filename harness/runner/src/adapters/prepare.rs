//! Turns a suite's settings into what can be run, building what has to be built.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::search::find_program;
use kernbed_kernels::{CrossCompiler, Recipe};
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::Program;
use kernbed_vm::Vm;
use kernbed_vm::internal::{check_program, is_of_the_system};

use super::first_release::FirstReleaseBinary;
use crate::agent_file::AgentFile;
use crate::settings::{Settings, SuiteSettings};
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

/// What a suite of the settings has come to.
#[derive(Clone)]
pub struct Prepared {
    pub name: String,
    /// Where its tests run, and where the paths in its flags start.
    pub dir: PathBuf,
    /// The variables that its tests have set, or unset.
    pub env: Vec<(OsString, Option<OsString>)>,
    /// Its own flags for the runner.
    pub flags: Vec<String>,
    /// The files that it is known to consist of.
    pub inputs: Vec<PathBuf>,
    /// The one of those that is run, if it has one.
    pub program: Option<PathBuf>,
    pub tests: Tests,
}

#[derive(Clone)]
pub enum Tests {
    /// `agent` is the suite's own. With `None`, any agent can run its programs.
    Adapter {
        adapter: Arc<dyn Adapter>,
        agent: Option<Arc<AgentFile>>,
    },
    /// Annotated objects, which are compiled for each kernel. The flags name them, as to `kernbed verify`.
    Annotated,
    FirstRelease(FirstReleaseBinary),
}

impl Prepared {
    /// Adds what its tests require of a kernel that is built for them.
    pub fn add_requirements(&self, recipe: &mut Recipe) -> Result<()> {
        match &self.tests {
            Tests::Adapter { agent: Some(agent), .. } => agent.add_requirements(recipe),
            Tests::FirstRelease(binary) => binary.add_requirements(recipe)?,
            Tests::Adapter { agent: None, .. } | Tests::Annotated => {}
        }
        Ok(())
    }

    /// Refuses a program that the guests of `vm` cannot run, as it is of another architecture.
    pub fn check_arch(&self, vm: &Vm) -> Result<()> {
        let Some(program) = self.program.as_ref().filter(|path| path.is_absolute()) else { return Ok(()) };
        // Under another root, a program such as /bin/sh is that root's.
        let is_the_hosts = |path: &Path| !vm.has_another_root() || !is_of_the_system(path);
        let arch = vm.kernel.arch();
        check_program(program, arch, is_the_hosts).map_err(|error| {
            error.help(format_args!(
                "build it for {arch}; `{{arch}}` in `build` and `command` stands for {}",
                arch.name
            ))
        })
    }

    /// The suite for the runner.
    pub fn suite(&self, adapter: Arc<dyn Adapter>, agent: Arc<AgentFile>) -> Suite {
        let root =
            if agent.tests.is_empty() { self.dir.clone() } else { super::selftests::workspace_root(&agent) };
        Suite { root, env: self.env.clone(), ..Suite::new(&self.name, &self.dir, agent, adapter) }
    }
}

/// What a kind is given to prepare a suite from.
pub struct Preparation<'a> {
    pub suite: &'a SuiteSettings,
    pub settings: &'a Settings,
    /// Of the guests that it is for.
    pub arch: &'static Arch,
    /// The suite's `dir`, or that of the settings.
    pub dir: PathBuf,
}

/// Runs the suite's `build`, and has its kind do the rest.
pub fn prepare(suite: &SuiteSettings, settings: &Settings, arch: &'static Arch) -> Result<Vec<Prepared>> {
    let kind = super::kind_of(suite)?;
    let preparation =
        Preparation { suite, settings, arch, dir: settings.place(suite.dir.as_deref().unwrap_or("")) };
    if !suite.build.is_empty() {
        let Program { path, args, .. } = preparation.find_on_host(&suite.build)?;
        let mut build = Command::new(&path);
        build
            .args(args)
            .envs(&suite.env)
            .current_dir(settings.place(""))
            .stdin(Stdio::null())
            .stdout(std::io::stderr());
        let status = build.status().cannot(format_args!("run {}", path.display()))?;
        if !status.success() {
            return Err(Error::usage(format_args!("its build command failed ({status})")));
        }
    }
    if !preparation.dir.is_dir() {
        return Err(Error::usage(format_args!("there is no folder {}", preparation.dir.display())));
    }
    (kind.prepare)(&preparation)
}

impl Preparation<'_> {
    /// The program that `words` start with, and its arguments. A bare name is for `PATH` to find, and
    /// under another root only the guest can do that.
    pub fn find(&self, words: &[String]) -> Result<Program> {
        let has_another_root = self.settings.names_a_root() || self.arch.is_foreign();
        if let Some((name, args)) =
            words.split_first().filter(|(name, _)| has_another_root && !name.contains('/'))
        {
            return Ok(Program::at(name).with_args(args));
        }
        self.find_on_host(words)
    }

    fn find_on_host(&self, words: &[String]) -> Result<Program> {
        let (name, args) = words.split_first().ok_or_else(|| Error::usage("its command is empty"))?;
        let wanted = if name.contains('/') { self.settings.place(name) } else { name.into() };
        Ok(Program::at(program_at(&wanted)?).with_args(args))
    }

    /// The C compiler for guests of another architecture.
    pub fn cross_compiler(&self) -> Result<CrossCompiler> {
        let vm = &self.settings.vm;
        CrossCompiler::prepare(&vm.kernel.for_arch(self.arch), &Cache::open(&vm.cache)?)
    }

    /// The value that a variable has for the suite's tests.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.suite.env.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// A suite whose programs any agent can run.
    pub fn of_adapter(&self, adapter: impl Adapter + 'static) -> Prepared {
        self.prepared(Tests::Adapter { adapter: Arc::new(adapter), agent: None })
    }

    /// With the suite's name, folder and flags.
    pub fn prepared(&self, tests: Tests) -> Prepared {
        let own = self.suite.env.iter().map(|(name, value)| (name.into(), Some(value.into())));
        Prepared {
            name: self.suite.name.clone(),
            dir: self.dir.clone(),
            env: OVERRIDES.iter().map(|name| (name.into(), None)).chain(own).collect(),
            flags: self.suite.flags.clone(),
            inputs: Vec::new(),
            program: None,
            tests,
        }
    }

    /// The same for a suite whose `adapter` runs `program`.
    pub fn of_program<A: Adapter + 'static>(&self, program: Program, adapter: fn(Program) -> A) -> Prepared {
        let mut inputs: Vec<_> = program.args.iter().map(|word| self.dir.join(word)).collect();
        inputs.push(program.path.clone());
        Prepared { inputs, program: Some(program.path.clone()), ..self.of_adapter(adapter(program)) }
    }
}

pub fn program_at(path: &Path) -> Result<PathBuf> {
    find_program(path).ok_or_else(|| {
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
    })
}
