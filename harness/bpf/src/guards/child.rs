//! A child process that does nothing until it is told to.

use std::cell::Cell;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, ForkResult, Pid};
use rustix::process::{WaitOptions, waitpid};

use crate::sys;
use kernbed_agent::{During, Error, Result, attempt, record};

/// A forked child that waits for its cue, so that a test can first set things up for its process id.
/// Dropping it kills a child that has had no cue, and waits for one that has.
///
/// The child holds copies of the descriptors that are open when it is forked, so a link or a perf
/// event made before then stays in the kernel until the child has ended.
///
/// ```no_run
/// let child = kernbed::CuedChild::fork(|| Ok(drop(std::fs::File::open("/")?)))?;
/// println!("{} has not opened anything yet", child.id());
/// child.run()?;
/// # Ok::<(), kernbed::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping this kills the child"]
pub struct CuedChild {
    pid: Pid,
    cue: UnixStream,
    cued: Cell<bool>,
    reaped: bool,
}

impl CuedChild {
    /// Forks a child that runs `body` on its cue, and then exits. An assertion that fails there, an
    /// error or a panic fails the test, and makes the child's status 1.
    ///
    /// Only the calling thread is copied, so fork before you start others, which may hold locks.
    #[track_caller]
    pub fn fork(body: impl FnOnce() -> Result<()>) -> Result<Self> {
        // A socket, as writing to the pipe of a child that has died would raise SIGPIPE.
        let (cue, mut awaited) = UnixStream::pair()?;
        let _ = std::io::stdout().flush();
        // SAFETY: the C library keeps its allocator usable across a fork. A lock of another thread's
        // can make the child hang, which the time limit catches, but nothing worse.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }.during("fork")? {
            return Ok(Self { pid: child, cue, cued: false.into(), reaped: false });
        }
        drop(cue);
        if awaited.read_exact(&mut [0]).is_err() {
            sys::exit_now(1);
        }
        let before = record::failures();
        if let Some(reason) = attempt(body) {
            record::fail("", 0, format_args!("only the test itself can skip, and its child did: {reason}"));
        }
        sys::exit_now((record::failures() > before).into())
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Lets it start.
    #[track_caller]
    pub fn cue(&self) -> Result<()> {
        self.cued.set(true);
        (&self.cue).write_all(&[1]).during("giving a child its cue")
    }

    /// Lets it start, if it has not, and waits for its end. Any status but 0 is an error.
    #[track_caller]
    pub fn run(mut self) -> Result<()> {
        self.succeed()
    }

    /// The same, for a child that may end in any way.
    #[track_caller]
    pub fn status(mut self) -> Result<ExitStatus> {
        self.wait()
    }

    /// Ends it, wherever it is.
    pub fn kill(self) {
        self.cued.set(false);
    }

    #[track_caller]
    fn succeed(&mut self) -> Result<()> {
        match self.wait()? {
            status if status.success() => Ok(()),
            status => Err(Error::msg(format_args!("a child failed ({status})"))),
        }
    }

    #[track_caller]
    fn wait(&mut self) -> Result<ExitStatus> {
        // A child that has already ended has its status all the same.
        let _ = self.cue();
        self.reaped = true;
        // nix would lose a child that a real-time signal has killed.
        let pid = rustix::process::Pid::from_raw(self.pid.as_raw());
        let ended =
            rustix::io::retry_on_intr(|| waitpid(pid, WaitOptions::empty())).map_err(std::io::Error::from);
        let (_, status) = ended.during("waiting for a child")?.expect("the call waits");
        Ok(ExitStatus::from_raw(status.as_raw()))
    }
}

impl Drop for CuedChild {
    fn drop(&mut self) {
        if self.reaped {
            return;
        }
        // A test that is already failing may never give the child what that waits for.
        if !self.cued.get() || std::thread::panicking() {
            let _ = kill(self.pid, Signal::SIGKILL).map(|()| self.wait());
        } else if let Err(error) = self.succeed() {
            record::fail("", 0, format_args!("{error}"));
        }
    }
}
