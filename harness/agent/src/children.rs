//! The agent's children: waiting for them, showing where they are, and ending those that a test has left.

use std::fmt::Write;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::sys;

/// A child that was killed, and not waited for, may need this long to go.
const DYING: Duration = Duration::from_millis(500);
/// One that outlasts SIGKILL by this much is stuck in the kernel, and the VM will be replaced.
const STUCK: Duration = Duration::from_secs(2);
const MAX_THREADS_SHOWN: usize = 32;

pub struct Children {
    /// Becomes readable when a child has exited, or the runner has gone.
    signals: SignalFd,
}

/// What ends a wait early.
#[derive(Clone, Copy)]
pub enum Until<'a> {
    Time(Instant),
    /// Any of these.
    Readable(&'a [BorrowedFd<'a>]),
}

impl Children {
    pub fn watch() -> nix::Result<Self> {
        // So that whatever a test leaves running becomes our child.
        nix::sys::prctl::set_child_subreaper(true)?;
        let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
        signals.thread_block()?;
        let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { signals })
    }

    pub fn fd(&self) -> RawFd {
        self.signals.as_raw_fd()
    }

    /// The wait status of `pid`, unless the wait ends early. Orphans are reaped on the way.
    pub fn wait_for(&self, pid: Pid, until: Until) -> Option<i32> {
        loop {
            match sys::reap() {
                Ok(Some((child, status))) if child == pid => return Some(status),
                Ok(Some(_)) => {}
                _ if self.wait_for_any(until) => {}
                _ => return None,
            }
        }
    }

    /// Returns `false` if the wait has ended early.
    fn wait_for_any(&self, until: Until) -> bool {
        let mut fds = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        let deadline = match until {
            Until::Time(deadline) => Some(deadline),
            Until::Readable(others) => {
                fds.extend(others.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)));
                None
            }
        };
        let Some(left) = sys::time_left(deadline) else { return false };
        if poll(&mut fds, left) == Err(Errno::EINTR) {
            return true;
        }
        let Ok(Some(signal)) = self.signals.read_signal() else { return false };
        if signal.ssi_signo == Signal::SIGTERM as u32 {
            // The runner has gone. Without a VM to end, it is for us to end what the test started.
            self.end_all();
            sys::exit_now(1);
        }
        true
    }

    pub fn have_all_ended_by(&self, deadline: Instant) -> bool {
        while any_left() && self.wait_for_any(Until::Time(deadline)) {}
        !any_left()
    }

    /// Returns the names of those that were still running.
    pub fn end_all(&self) -> Vec<String> {
        let start = Instant::now();
        self.have_all_ended_by(start + DYING);
        let mut names = Vec::new();
        // Killing a process hands its own children to us, so go on until there are none.
        while any_left() {
            for child in processes().into_iter().filter(|process| process.parent == Pid::this()) {
                let _ = kill(child.pid, Signal::SIGKILL);
                if !names.contains(&child.name) {
                    names.push(child.name);
                }
            }
            if !self.wait_for_any(Until::Time(start + DYING + STUCK)) {
                break;
            }
        }
        names
    }
}

/// Reaps the children that have exited, and says whether there are others.
fn any_left() -> bool {
    loop {
        match sys::reap() {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

struct Process {
    pid: Pid,
    parent: Pid,
    name: String,
}

fn processes() -> Vec<Process> {
    let describe = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some(Process {
            pid,
            parent: Pid::from_raw(fields.split(' ').nth(1)?.parse().ok()?),
            name: name.into(),
        })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(describe).collect()
}

/// A child that writes to where the agent does.
pub fn one_with_our_output() -> Option<Pid> {
    let output = |pid: Pid, fd: RawFd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok();
    let (ours, all) = (output(Pid::this(), 1)?, any_left().then(processes)?);
    let mut children =
        all.into_iter().filter(|process| process.parent == Pid::this()).map(|process| process.pid);
    children.find(|pid| [1, 2].into_iter().any(|fd| output(*pid, fd).as_ref() == Some(&ours)))
}

pub fn is_readable(fd: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

pub fn signal_children_of(parent: Pid, signal: Signal) {
    for child in processes().into_iter().filter(|process| process.parent == parent) {
        let _ = kill(child.pid, signal);
    }
}

/// Where in the kernel each thread waits, of every process that descends from the agent. `wrapper` is one
/// of our own, which only waits for a program.
pub fn kernel_stacks(wrapper: Option<Pid>) -> String {
    let (mut others, mut descendants, mut parents) = (processes(), Vec::new(), vec![Pid::this()]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            parents.push(child.pid);
            descendants.push(child);
        }
    }
    descendants.retain(|process| Some(process.pid) != wrapper);
    let threads = descendants.iter().flat_map(|process| {
        let tasks = fs::read_dir(format!("/proc/{}/task", process.pid)).into_iter().flatten().flatten();
        tasks.map(move |task| (&process.name, task))
    });
    let mut text = String::new();
    for (name, task) in threads.take(MAX_THREADS_SHOWN) {
        let stack = fs::read_to_string(task.path().join("stack")).unwrap_or_default();
        if !stack.is_empty() {
            let _ = writeln!(text, "thread {} of {name} waits in the kernel:", task.file_name().display());
        } else if wrapper.is_some() {
            let _ = writeln!(text, "thread {} of {name} is running", task.file_name().display());
        }
        for (_, frame) in stack.lines().filter_map(|line| line.split_once("] ")) {
            let _ = writeln!(text, "  {frame}");
        }
    }
    text
}
