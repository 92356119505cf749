//! The line to an agent: in a guest, or under `--no-vm` in a child process.

use std::path::PathBuf;
use std::time::Instant;

use kernbed_kernels::arch::Arch;
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::{AGENT_FLAG, PENDING_SNAPSHOTS};
use kernbed_results::Kernel;
use kernbed_vm::internal::{CounterFiles, Findings, Machine, ReportId, Session, SessionEvent, Severity};

use super::local::Local;
use super::{other_root, snapshots};
use crate::plan::Plan;
use crate::suite::set_env;

/// Where tests run.
pub enum Target {
    Vm(Box<Machine>),
    ThisKernel,
}

/// What a link has to say.
pub enum LinkEvent {
    Bytes(Vec<u8>),
    /// The kernel has begun a report.
    Report(ReportId, Severity),
    /// While it is not, a report may have begun anywhere among the bytes.
    OrderIsKnown(bool),
    /// The agent has ended, in this way.
    AgentGone(String),
    KernelDied,
    Deadline,
}

pub trait Link {
    fn send(&mut self, bytes: Vec<u8>);
    fn next(&mut self, deadline: Option<Instant>) -> Result<LinkEvent>;
    /// The kernel's log and faults since the last call.
    fn findings(&mut self) -> Findings;
    /// Adds to those the faults that cost too much to look for after each test. Returns whether it could.
    fn check_up(&mut self, _deadline: Instant) -> bool {
        true
    }
    /// Reads these `files` of gcov, and clears the kernel's counters.
    fn take_counts(&mut self, _files: &[PathBuf], _deadline: Instant) -> Option<CounterFiles> {
        None
    }
    /// What a guest that does not answer is doing.
    fn diagnose(&mut self) -> String {
        String::new()
    }
    /// Stops the kernel until a debugger continues it.
    fn await_debugger(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Target {
    /// Fetches the kernel, unless the plan's machine has one already. Boots nothing.
    pub fn prepare(plan: &Plan) -> Result<Self> {
        let (arch, agent) = (plan.vm.kernel.arch(), &plan.suite.agent);
        if !plan.in_vm() && arch.is_foreign() {
            return Err(Error::usage(format_args!(
                "without a VM, tests run on {}, and not on {arch}",
                Arch::HOST
            ))
            .help("leave out --no-vm, or else --arch and vm.arch"));
        } else if !plan.in_vm() {
            return Ok(Self::ThisKernel);
        }
        let vm = snapshots::allow_writes(plan.vm.clone(), &plan.suite).with_known_arch()?;
        agent.check_arch(vm.kernel.arch())?;
        Ok(Self::Vm(Machine::prepare(&vm)?.into()))
    }

    /// How many of the host's cores one agent's kernel can keep busy.
    pub fn cores(&self) -> usize {
        match self {
            Self::Vm(machine) => machine.cores(),
            Self::ThisKernel => 1,
        }
    }

    pub fn kernel(&self) -> Kernel {
        match self {
            Self::Vm(machine) => {
                let kernel = machine.kernel();
                Kernel {
                    spec: kernel.spec().into(),
                    release: kernel.release().into(),
                    arch: kernel.arch().name.into(),
                    sha256: kernel.sha256().into(),
                    digest: kernel.digest().map(Into::into),
                    ..Kernel::default()
                }
            }
            Self::ThisKernel => {
                let release = nix::sys::utsname::uname().map(|name| name.release().display().to_string());
                Kernel {
                    spec: "running".into(),
                    arch: Arch::HOST.name.into(),
                    release: release.unwrap_or_default(),
                    ..Kernel::default()
                }
            }
        }
    }

    /// What runs the kernel. It is certain only once a guest has started.
    pub fn accelerator(&self) -> String {
        match self {
            Self::Vm(machine) => machine.accel().to_string(),
            Self::ThisKernel => "none".into(),
        }
    }

    /// Starts the suite's agent, in a pristine kernel if this is a VM.
    pub fn connect(&self, plan: &Plan, key: &str) -> Result<Box<dyn Link>> {
        let suite = &plan.suite;
        let flag = format!("{AGENT_FLAG}{key}");
        let root = snapshots::workspace_root(suite);
        match self {
            Self::Vm(machine) => {
                let mut agent = other_root::agent_command(&suite.agent, &plan.vm);
                suite.enter(&mut agent).arg(flag).exact_order(suite.adapter.reports_tests());
                agent.env("INSTA_WORKSPACE_ROOT", root).env("INSTA_PENDING_DIR", PENDING_SNAPSHOTS);
                Ok(Box::new(agent.start_on(machine)?))
            }
            Self::ThisKernel => {
                let mut agent = std::process::Command::new(&suite.agent.path);
                set_env(&mut agent, &suite.env);
                agent.arg(flag).current_dir(&suite.dir).env("INSTA_WORKSPACE_ROOT", root);
                Ok(Box::new(Local::start(agent, &plan.vm.allowed_faults).cannot("start the tests' agent")?))
            }
        }
    }
}

impl Link for Session {
    fn send(&mut self, bytes: Vec<u8>) {
        self.control().write(bytes);
    }

    fn next(&mut self, deadline: Option<Instant>) -> Result<LinkEvent> {
        loop {
            return Ok(match Session::next(self, deadline)? {
                SessionEvent::Output(stream, bytes) => {
                    self.control().consumed(stream, bytes.len());
                    LinkEvent::Bytes(bytes)
                }
                SessionEvent::Fault(report, severity) => LinkEvent::Report(report, severity),
                SessionEvent::Exited { status, .. } => LinkEvent::AgentGone(status.to_string()),
                SessionEvent::OrderIsKnown(is_known) => LinkEvent::OrderIsKnown(is_known),
                SessionEvent::Died => LinkEvent::KernelDied,
                SessionEvent::Deadline => LinkEvent::Deadline,
                SessionEvent::StdinConsumed(_) | SessionEvent::Abandoned(_) | SessionEvent::Flushed => {
                    continue;
                }
            });
        }
    }

    fn findings(&mut self) -> Findings {
        Session::findings(self)
    }

    fn check_up(&mut self, deadline: Instant) -> bool {
        Session::check_up(self, deadline)
    }

    fn take_counts(&mut self, files: &[PathBuf], deadline: Instant) -> Option<CounterFiles> {
        Session::take_counts(self, files, deadline)
    }

    fn diagnose(&mut self) -> String {
        Session::diagnose(self)
    }

    fn await_debugger(&mut self) -> Result<()> {
        self.pause()?;
        say("the kernel is stopped; the test starts when gdb continues it");
        Ok(())
    }
}
