//! A suite that is ready to run, and the two traits that make a kind of suite.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Evidence, Selection, SubtestFilter};
use kernbed_vm::internal::{CounterFiles, check_program, is_of_the_system};
use kernbed_vm::{Command, Fault, Vm};

use crate::agent_file::AgentFile;
use crate::programs::Programs;

/// A large suite has its tests in several lists, which share them.
pub type TestList = Vec<Arc<TestInfo>>;

/// Which executable runs a suite's tests in a guest.
pub enum Agent {
    /// They are linked into this one.
    Own(Arc<AgentFile>),
    /// The `kernbed` command.
    Command(Linking),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Linking {
    /// A static program runs in any root.
    StaticIfPossible,
    /// It must be able to load a shared library.
    Dynamic,
}

/// What is particular to running one kind of suite.
pub trait Adapter: Send + Sync {
    /// Gives `vm` what the tests of `selection` need of it. Tests that differ from kernel to kernel return the adapter
    /// for this one.
    fn equip(&self, _vm: &mut Vm, _selection: &Selection, _place: Place) -> Result<Option<Arc<dyn Adapter>>> {
        Ok(None)
    }

    fn agent(&self) -> Agent {
        Agent::Command(Linking::StaticIfPossible)
    }

    /// Its tests.
    fn list(&self, listing: &mut Listing) -> Result<TestList>;

    /// Where tests may build on each other: the group that `test` is of, such as its file. A group stays in one guest
    /// and one shard, and all start in the order of that list, and not in that of their names.
    fn group_of<'a>(&self, _test: &'a TestInfo) -> Option<&'a str> {
        None
    }

    /// What the agent is to do to run these subtests of `test`. An error fails that test alone.
    fn command(&self, test: &TestInfo, subtests: &SubtestFilter) -> Result<Work>;

    /// What a person would type in a guest to do the same.
    fn command_by_hand(&self, test: &TestInfo, subtests: &SubtestFilter) -> Option<Program> {
        match (self.command(test, subtests).ok()?, self.agent()) {
            (Work::Program(program) | Work::Loader(program), _) => Some(program),
            (Work::Linked, Agent::Own(agent)) => Some(Program::at(&agent.path).with_args([
                "--exact",
                "--nocapture",
                "--include-ignored",
                &test.name,
            ])),
            _ => None,
        }
    }

    /// What reads the results from the output of that command. `None` if they come as the agent's records.
    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>>;

    /// What each agent is to do before its first test, and outside that test's time.
    fn warm_up(&self) -> Option<Work> {
        None
    }

    /// What each agent is to do after its last test, where one process has run them. It may have run all of the plan.
    fn wind_down(&self, _has_run_all: bool) -> Option<Errand> {
        None
    }

    /// How the suite's own runner would run `tests`. Some may be `failing` ones, which run only for the sake of the others.
    fn together(&self, _tests: &[Selected], _failing: &Failing) -> Together {
        Together::Never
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

/// Where an adapter can ask a program for its tests.
pub struct Listing<'a> {
    pub suite: &'a Suite,
    pub vm: &'a Vm,
    /// Those that the kernel has had meanwhile.
    pub faults: Vec<Fault>,
}

/// A test, and which of its subtests are to run.
pub type Selected<'a> = (&'a TestInfo, &'a SubtestFilter);

/// The whole names of the tests and subtests whose failure among the others is no news.
pub type Failing = BTreeSet<String>;

/// How a suite's own runner has its tests share a kernel.
pub enum Together {
    /// It has no other runner than kernbed, or runs whole anyway.
    Never,
    /// Each is a program of its own, and they run in the order of the list.
    OneByOne,
    /// They share processes too.
    InErrands(Vec<Errand>),
    /// All share one process, as they do when one agent runs them one by one.
    InOneProcess(Vec<Errand>),
}

/// Work that is no test, and that fails the suite unless it exits with 0.
#[derive(Clone)]
pub struct Errand {
    pub work: Work,
    /// Finds in a line of its output what has failed.
    pub culprit: fn(&str) -> Option<&str>,
    /// Finds in a line a message that tells one failure from another.
    pub complaint: fn(&str) -> Option<&str>,
    /// What stands before a culprit in the name of its test.
    pub prefix: String,
    /// Whether a line says that it has come to the end of its tests.
    pub is_the_end: fn(&str) -> bool,
}

/// Where tests run.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Vm,
    /// In a VM that is stopped before the test, until a debugger continues it.
    DebuggedVm,
    ThisKernel,
}

/// What an adapter must know to boot a kernel for a test.
pub struct BootOrder<'a> {
    pub vm: &'a Vm,
    pub time_limit: Option<Duration>,
    /// The names of all the tests that the run is for.
    pub selected: &'a dyn Fn() -> Vec<&'a str>,
    /// Takes what gcov has counted during the test's boot.
    pub counted: &'a dyn Fn(Option<CounterFiles>),
    /// Takes a fault whose owner is not known.
    pub fault_seen: &'a dyn Fn(kernbed_results::Fault),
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

/// What a suite of the settings has come to, or one of its parts where Cargo builds several binaries for it.
#[derive(Clone)]
pub struct Suite {
    pub name: String,
    /// The Cargo package that it is a target of, if it is to be reported with one.
    pub package: String,
    /// Where its tests run, and where the paths in its flags start.
    pub dir: PathBuf,
    /// The paths in its failures are shown from here.
    pub root: PathBuf,
    /// The variables that its tests have set, or unset, beyond those of this process.
    pub env: Vec<(OsString, Option<OsString>)>,
    /// The files that it is known to consist of.
    pub inputs: Vec<PathBuf>,
    /// The one of those that is run, if it has one.
    pub program: Option<PathBuf>,
    /// That one, and any others that it is known to run.
    pub programs: Programs,
    pub adapter: Arc<dyn Adapter>,
}

impl Suite {
    pub fn new(name: &str, dir: &Path, adapter: impl Adapter + 'static) -> Self {
        Self {
            name: name.into(),
            package: String::new(),
            dir: dir.into(),
            root: dir.into(),
            env: Vec::new(),
            inputs: Vec::new(),
            program: None,
            programs: Programs::default(),
            adapter: Arc::new(adapter),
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

    /// Gives a program the same, for an agent that may have been started for another part of the suite.
    pub(crate) fn with_surroundings(&self, mut work: Work) -> Work {
        if let Work::Program(program) = &mut work {
            let as_text = |(name, value): &(OsString, Option<OsString>)| {
                Some((name.to_str()?.to_owned(), value.as_ref()?.to_str()?.to_owned()))
            };
            program.dir.get_or_insert_with(|| self.dir.clone());
            program.env.splice(..0, self.env.iter().filter_map(as_text));
        }
        work
    }

    /// Refuses a program that the guests of `vm` cannot run, as it is of another architecture.
    pub(crate) fn check_arch(&self, vm: &Vm) -> Result<()> {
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
}
