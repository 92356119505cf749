//! The line to an agent: in a guest, or under `--no-vm` in a child process.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use kernbed_results::Kernel;
use kernbed_vm::internal::{Context, Event, Findings, Machine, Scanner, Session, Severity, Tethered, say};
use kernbed_vm::{Error, Result};
use nix::poll::{PollFd, PollFlags, poll};

use super::plan::Plan;
use crate::protocol::AGENT_FLAG;
use crate::{snapshots, sys};

pub const REBUILT: &str = "the test binary was rebuilt during the run, so run it again";

/// Where tests run.
pub enum Target {
    Vm(Box<Machine>),
    ThisKernel,
}

pub enum Heard {
    Bytes(Vec<u8>),
    /// The kernel has begun a report.
    Fault(Severity),
    /// The agent has ended, in this way.
    AgentGone(String),
    KernelDied,
    Deadline,
}

pub trait Link {
    fn send(&mut self, bytes: Vec<u8>);
    fn next(&mut self, deadline: Option<Instant>) -> Result<Heard>;
    /// The kernel's log and faults since the last call.
    fn findings(&mut self) -> Findings;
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
    pub fn prepare(plan: &Plan) -> Result<Self> {
        if !plan.in_vm {
            return Ok(Self::ThisKernel);
        }
        Machine::prepare(&snapshots::allow_writes(plan.settings.vm.clone(), &plan.suite))
            .map(|machine| Self::Vm(machine.into()))
    }

    /// How many of the host's cores one agent's kernel can keep busy.
    pub fn cores(&self) -> usize {
        if let Self::Vm(machine) = self { machine.cores() } else { 1 }
    }

    /// The kernel, and what runs it.
    pub fn describe(&self) -> (Kernel, String) {
        match self {
            Self::Vm(machine) => {
                let kernel = machine.kernel();
                let (spec, release, sha256) =
                    (kernel.spec().into(), kernel.release().into(), kernel.sha256().into());
                (Kernel { spec, release, sha256, ..Kernel::default() }, machine.accel().to_string())
            }
            Self::ThisKernel => (
                Kernel { spec: "running".into(), release: sys::kernel_release(), ..Kernel::default() },
                "none".into(),
            ),
        }
    }

    /// Starts an agent, in a pristine kernel if this is a VM.
    pub fn connect(&self, plan: &Plan, key: &str) -> Result<Box<dyn Link>> {
        let program = std::env::current_exe().cannot("find the test binary")?;
        if !program.exists() {
            return Err(Error::infrastructure(REBUILT));
        }
        let (flag, root) = (format!("{AGENT_FLAG}{key}"), snapshots::workspace_root(&plan.suite));
        match self {
            Self::Vm(machine) => {
                let mut agent = kernbed_vm::Command::new(program);
                agent.arg(flag).current_dir(&plan.folder).env("INSTA_WORKSPACE_ROOT", root);
                snapshots::redirect_pending(&mut agent);
                Ok(Box::new(machine.start(&agent)?))
            }
            Self::ThisKernel => {
                let mut agent = std::process::Command::new(program);
                agent.arg(flag).current_dir(&plan.folder).env("INSTA_WORKSPACE_ROOT", root);
                Ok(Box::new(
                    Local::start(agent, plan.settings.vm.scanner()).cannot("start the tests' agent")?,
                ))
            }
        }
    }
}

impl Link for Session {
    fn send(&mut self, bytes: Vec<u8>) {
        self.control().write(bytes);
    }

    fn next(&mut self, deadline: Option<Instant>) -> Result<Heard> {
        loop {
            return Ok(match Session::next(self, deadline)? {
                Event::Output(stream, bytes) => {
                    self.control().consumed(stream, bytes.len());
                    Heard::Bytes(bytes)
                }
                Event::Fault(severity) => Heard::Fault(severity),
                Event::Exited { status, .. } => Heard::AgentGone(status.to_string()),
                Event::Died => Heard::KernelDied,
                Event::Deadline => Heard::Deadline,
                Event::StdinConsumed(_) | Event::Abandoned(_) | Event::Flushed => continue,
            });
        }
    }

    fn findings(&mut self) -> Findings {
        Session::findings(self)
    }

    fn diagnose(&mut self) -> String {
        Session::diagnose(self)
    }

    fn await_debugger(&mut self) -> Result<()> {
        self.pause().map(|()| say("the kernel is stopped; the test starts when gdb continues it"))
    }
}

struct Local {
    agent: Tethered,
    requests: UnixStream,
    answers: std::io::PipeReader,
    log: Option<File>,
    scanner: Scanner,
}

impl Local {
    fn start(mut agent: std::process::Command, mut scanner: Scanner) -> std::io::Result<Self> {
        // A socket, as writing to the pipe of an agent that has died would raise SIGPIPE.
        let ((requests, stdin), (answers, stdout)) = (UnixStream::pair()?, std::io::pipe()?);
        agent.stdin(OwnedFd::from(stdin)).stdout(stdout);
        let log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
        let log = log.and_then(|mut log| log.seek(SeekFrom::End(0)).map(|_| log)).inspect_err(|cause| {
            static ONCE: std::sync::Once = std::sync::Once::new();
            ONCE.call_once(|| {
                say(format_args!("kernel faults will go unseen, as /dev/kmsg cannot be read: {cause}"))
            });
        });
        scanner.booted();
        Ok(Self {
            agent: Tethered::spawn(agent, Vec::new(), libc::SIGTERM)?,
            requests,
            answers,
            log: log.ok(),
            scanner,
        })
    }

    fn read_log(&mut self) {
        self.log.iter_mut().for_each(|log| self.scanner.read_from(log));
    }
}

impl Link for Local {
    fn send(&mut self, bytes: Vec<u8>) {
        // If the agent has gone, `next` says so.
        let _ = self.requests.write_all(&bytes);
    }

    fn next(&mut self, deadline: Option<Instant>) -> Result<Heard> {
        loop {
            let Some(left) = sys::time_left(deadline) else { return Ok(Heard::Deadline) };
            let sources = [self.answers.as_fd()].into_iter().chain(self.log.as_ref().map(AsFd::as_fd));
            let mut fds: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let _ = poll(&mut fds, left);
            let answered = fds[0].any().unwrap_or(true);
            self.read_log();
            if answered {
                let mut bytes = vec![0; 64 << 10];
                let len = self.answers.read(&mut bytes).cannot("read from the tests' agent")?;
                bytes.truncate(len);
                let ending = |agent: &mut Tethered| {
                    agent.wait_for(Duration::from_secs(1)).map(|status| status.to_string())
                };
                return Ok(if len > 0 {
                    Heard::Bytes(bytes)
                } else {
                    Heard::AgentGone(ending(&mut self.agent).unwrap_or_default())
                });
            }
        }
    }

    fn findings(&mut self) -> Findings {
        self.read_log();
        self.scanner.take()
    }
}
