//! A suite that is ready to run, and the two traits that make a kind of suite.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_protocol::Work;
use kernbed_protocol::note::TestInfo;
use kernbed_results::{Evidence, Run, SubtestFilter};
use kernbed_vm::internal::CounterFiles;
use kernbed_vm::{Command, Vm};

use crate::agent_file::AgentFile;

/// A large suite has its tests in several lists, which share them.
pub type TestList = Vec<Arc<TestInfo>>;

/// What is particular to one kind of suite.
pub trait Adapter: Send + Sync {
    /// Gives the machine what these tests need of it.
    fn equip(&self, _suite: &Suite, vm: Vm) -> Result<Vm> {
        Ok(vm)
    }

    /// Its tests. If a program must be asked for them, that happens in a guest of `vm`.
    fn list(&self, suite: &Suite, vm: &Vm) -> Result<TestList>;

    /// What the agent is to do to run these subtests of `test`. An error fails that test alone.
    fn command(&self, test: &TestInfo, subtests: &SubtestFilter) -> Result<Work>;

    /// What reads the results from the output of that command. `None` if they come as the agent's records.
    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>>;

    /// What each agent is to do before its first test, and outside that test's time.
    fn warm_up(&self) -> Option<Work> {
        None
    }

    /// Runs `test`, if it is one that no agent can, as the kernel runs it while it boots.
    fn run_at_boot(&self, _test: &TestInfo, _boot: &BootOrder) -> Option<Evidence> {
        None
    }

    /// Whether the results that the parser finds are tests of their own, and not subtests. Each kernel
    /// fault then lands on the one during which it came.
    fn reports_tests(&self) -> bool {
        false
    }

    /// The error for a run of a suite that has no tests, unless that is in order.
    fn why_empty(&self) -> Option<Error> {
        None
    }
}

/// What an adapter must know to boot a kernel for a test.
pub struct BootOrder<'a> {
    pub vm: &'a Vm,
    pub time_limit: Option<Duration>,
    /// The names of all the tests that the run is for.
    pub selected: &'a dyn Fn() -> Vec<&'a str>,
    /// Takes what gcov has counted during the test's boot.
    pub counted: &'a dyn Fn(Option<CounterFiles>),
}

/// What a line of a program's output has come to.
pub enum Parsed {
    Nothing,
    /// It completes this outermost result.
    Result(Box<Evidence>),
    /// It belongs to the outermost result before it, and may say why that has failed.
    Addition {
        reason: Option<String>,
    },
}

/// Makes a tree of results from what one run of a program prints. It does nothing else, and runs on the host.
pub trait Parser {
    /// Takes a line, without its end.
    fn line(&mut self, line: &str) -> Parsed;

    /// Takes what the kernel has logged meanwhile, once the program has ended.
    fn kernel_log(&mut self, _log: &str) {}

    /// The causes of the test itself, and any subtests that `line` has not returned. There is no
    /// `status` if the program was stopped, or its guest lost.
    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence;
}

#[derive(Clone)]
pub struct Suite {
    pub name: String,
    /// The Cargo package that it is a target of, if it is to be reported with one.
    pub package: String,
    /// Where its tests run.
    pub dir: PathBuf,
    /// The paths in its failures are shown from here.
    pub root: PathBuf,
    /// The variables that its tests have set, or unset, beyond those of this process.
    pub env: Vec<(OsString, Option<OsString>)>,
    /// What runs each test in a guest.
    pub agent: Arc<AgentFile>,
    pub adapter: Arc<dyn Adapter>,
}

impl Suite {
    pub fn new(name: &str, dir: &Path, agent: Arc<AgentFile>, adapter: Arc<dyn Adapter>) -> Self {
        Self {
            name: name.into(),
            package: String::new(),
            dir: dir.into(),
            root: dir.into(),
            env: Vec::new(),
            agent,
            adapter,
        }
    }

    /// Gives `command` the folder and the environment of its tests.
    pub(crate) fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.current_dir(&self.dir)
    }

    pub fn empty_run(&self) -> Run {
        Run { suite: self.name.clone(), package: self.package.clone(), ..Run::default() }
    }
}

/// Sets or unsets each of `variables` for a process on the host.
pub(crate) fn set_env(command: &mut std::process::Command, variables: &[(OsString, Option<OsString>)]) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}
