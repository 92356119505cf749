//! An open perf event, and its ioctls.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

use libbpf_rs::{Link, ProgramMut};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::request_code_none;

use crate::Result;
use crate::error::During;

nix::ioctl_write_int_bad!(enable, request_code_none!(b'$', 0));
nix::ioctl_write_int_bad!(disable, request_code_none!(b'$', 1));
nix::ioctl_write_int_bad!(refresh, request_code_none!(b'$', 2));

/// An open perf event, which is closed when this is dropped.
#[derive(Debug)]
pub struct PerfEvent(pub(crate) OwnedFd);

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl PerfEvent {
    #[track_caller]
    fn by_value(&self, name: &str, ioctl: unsafe fn(i32, i32) -> nix::Result<i32>, value: i32) -> Result<()> {
        // SAFETY: each request that comes here takes a number, not a pointer.
        unsafe { ioctl(self.0.as_raw_fd(), value) }.map(drop).during(format_args!("PERF_EVENT_IOC_{name}"))
    }

    /// Switches the event on.
    #[track_caller]
    pub fn enable(&self) -> Result<()> {
        self.by_value("ENABLE", enable, 0)
    }

    /// Switches the event off.
    #[track_caller]
    pub fn disable(&self) -> Result<()> {
        self.by_value("DISABLE", disable, 0)
    }

    /// Switches the event on for `samples` more samples, after which it switches itself off.
    #[track_caller]
    pub fn refresh(&self, samples: i32) -> Result<()> {
        self.by_value("REFRESH", refresh, samples)
    }

    /// Has each sample send `SIGIO` to the calling thread (`O_ASYNC`, and `F_SETOWN_EX` with `F_OWNER_TID`).
    #[track_caller]
    pub fn signal_this_thread(&self) -> Result<()> {
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        fcntl(self, FcntlArg::F_SETFL(OFlag::O_ASYNC)).during("F_SETFL")?;
        let owner = [F_OWNER_TID, nix::unistd::gettid().as_raw()];
        // SAFETY: the array is laid out as a `struct f_owner_ex`.
        Errno::result(unsafe { libc::fcntl(self.0.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()) })
            .map(drop)
            .during("F_SETOWN_EX")
    }

    /// Runs `program` for each sample, and switches the event on. Dropping the link switches it off.
    #[track_caller]
    pub fn attach(&self, program: &ProgramMut) -> Result<Link> {
        // The link closes the descriptor that it is given, but only if it was made.
        let duplicate = self.0.try_clone()?;
        let link = program
            .attach_perf_event(duplicate.as_raw_fd())
            .during(format_args!("attaching {}", program.name().display()))?;
        let _ = duplicate.into_raw_fd();
        Ok(link)
    }
}
