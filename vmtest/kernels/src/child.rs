//! Child processes that cannot outlive this one, even if it is killed.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// A child that is killed and reaped when this is dropped.
pub struct Tethered {
    child: Child,
    stderr: File,
    /// Hangs up when the child, which holds the other end, has exited.
    alive: io::PipeReader,
    _tether: io::PipeWriter,
}

const F_SETSIG: i32 = 10;

type Request = (Command, mpsc::Sender<io::Result<Child>>);

/// The kernel sends the parent-death signal when the *thread* that forked ends, so one thread
/// that never ends does all the forking.
static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<Request>();
    std::thread::spawn(move || {
        for (mut command, reply) in requests {
            let child = command.spawn();
            drop(command);
            let _ = reply.send(child);
        }
    });
    sender
});

/// A file in memory with no name in any folder, so that nothing is left behind.
pub fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into())
}

impl Tethered {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Starts `command`, which inherits `passed` under their present numbers. Its standard error
    /// is kept for [`Self::stderr`]. It gets `last_signal` if this process dies.
    pub fn spawn(mut command: Command, mut passed: Vec<OwnedFd>, last_signal: i32) -> io::Result<Self> {
        let stderr = memory_file("stderr")?;
        let (alive, held) = io::pipe()?;
        let (tether, _tether) = io::pipe()?;
        let tether_fd = tether.as_raw_fd();
        passed.extend([held.into(), tether.into()]);
        let parent = std::process::id();
        // A group of its own keeps the terminal's Ctrl-C from it: we decide when it ends.
        command.stderr(stderr.try_clone()?).process_group(0);
        // SAFETY: the closure makes only async-signal-safe calls, on descriptors that it owns.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, last_signal);
                // That reaches only our child. When our end of this pipe closes, the kernel signals
                // its whole group, and so a QEMU behind a wrapper script too.
                libc::fcntl(tether_fd, libc::F_SETOWN, -libc::getpid());
                libc::fcntl(tether_fd, F_SETSIG, last_signal);
                libc::fcntl(tether_fd, libc::F_SETFL, libc::O_ASYNC);
                if libc::getppid() as u32 != parent {
                    libc::_exit(1);
                }
                for fd in &passed {
                    libc::fcntl(fd.as_raw_fd(), libc::F_SETFD, 0);
                }
                Ok(())
            });
        }
        let (reply, spawned) = mpsc::channel();
        let _ = SPAWNER.send((command, reply));
        let child = spawned.recv().map_err(io::Error::other)??;
        Ok(Self { child, stderr, alive, _tether })
    }

    /// The exit status, if the child ends within `limit`.
    pub fn wait_for(&mut self, limit: Duration) -> Option<ExitStatus> {
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(std::os::fd::AsFd::as_fd(&self.alive), PollFlags::POLLIN)], limit) {
            Ok(1) => self.child.wait().ok(),
            _ => self.child.try_wait().ok().flatten(),
        }
    }

    /// The last lines of what the child has written to standard error.
    pub fn stderr(&self) -> String {
        use std::os::unix::fs::FileExt;
        let len = self.stderr.metadata().map_or(0, |meta| meta.len());
        let mut tail = vec![0; len.min(4096) as usize];
        let start = len - tail.len() as u64;
        let _ = self.stderr.read_exact_at(&mut tail, start);
        String::from_utf8_lossy(&tail).trim().to_owned()
    }

    /// Sends the child a signal, if it is still there.
    pub fn signal(&mut self, number: i32) {
        if let (Ok(None), Ok(signal)) = (self.child.try_wait(), nix::sys::signal::Signal::try_from(number)) {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), signal);
        }
    }

    /// Ends the child without waiting for it.
    pub fn kill(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // Its whole group, for a QEMU behind a wrapper script that does not `exec`.
            let group = nix::unistd::Pid::from_raw(self.child.id() as i32);
            let _ = nix::sys::signal::killpg(group, nix::sys::signal::SIGKILL);
        }
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        self.kill();
        if let Ok(None) = self.child.try_wait() {
            // It runs no more code, but giving a guest's memory back takes the kernel a while.
            let pid = nix::unistd::Pid::from_raw(self.child.id() as i32);
            std::thread::spawn(move || nix::sys::wait::waitpid(pid, None));
        }
    }
}

/// How a tool has failed. It is the inside of the error that [`run`] gives.
#[derive(Debug)]
pub(crate) struct Failure {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Failure {
    /// `None` if the tool has not run at all.
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.stderr.is_empty() { self.status.fmt(out) } else { self.stderr.fmt(out) }
    }
}

impl std::error::Error for Failure {}

/// Runs a tool to its end, calling `tick` ten times a second. Returns its standard output, or
/// what it said as it failed.
pub fn run(command: Command, tick: impl FnMut()) -> io::Result<String> {
    run_on(command, "", tick)
}

/// The same with `input` on its standard input, which unlike an argument no other user can see.
pub fn run_on(mut command: Command, input: &str, mut tick: impl FnMut()) -> io::Result<String> {
    let (mut stdin, mut stdout) = (memory_file("stdin")?, memory_file("stdout")?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    command.stdin(stdin).stdout(stdout.try_clone()?).env("LC_ALL", "C");
    let mut child = Tethered::spawn(command, Vec::new(), libc::SIGKILL)?;
    let status = loop {
        match child.wait_for(Duration::from_millis(100)) {
            Some(status) => break status,
            None => tick(),
        }
    };
    if !status.success() {
        let stderr = child.stderr();
        let full = stderr.contains("No space left on device");
        let kind = if full { io::ErrorKind::StorageFull } else { io::ErrorKind::Other };
        return Err(io::Error::new(kind, Failure { status, stderr }));
    }
    let mut bytes = Vec::new();
    stdout.rewind().and_then(|()| stdout.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
