//! An open perf event, and its ioctls.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

use libbpf_rs::{Link, ProgramMut};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{PerfAttr, SampleBuffer};
use crate::plain::Plain;
use crate::sys;
use kernbed_agent::{During, Error, Result};

mod ioctl {
    use libbpf_rs::libbpf_sys::perf_event_attr;
    use nix::{request_code_none, request_code_read, request_code_readwrite, request_code_write};

    // The numbers of those that pass a structure hold the size of a pointer.
    const POINTER: usize = size_of::<usize>();

    nix::ioctl_write_int_bad!(enable, request_code_none!(b'$', 0));
    nix::ioctl_write_int_bad!(disable, request_code_none!(b'$', 1));
    nix::ioctl_write_int_bad!(refresh, request_code_none!(b'$', 2));
    nix::ioctl_write_int_bad!(reset, request_code_none!(b'$', 3));
    nix::ioctl_write_ptr!(period, b'$', 4, u64);
    nix::ioctl_read_bad!(id, request_code_read!(b'$', 7, POINTER), u64);
    nix::ioctl_write_int_bad!(set_bpf, request_code_write!(b'$', 8, 4));
    nix::ioctl_write_int_bad!(pause_output, request_code_write!(b'$', 9, 4));
    nix::ioctl_readwrite_bad!(query_bpf, request_code_readwrite!(b'$', 10, POINTER), u32);
    nix::ioctl_write_ptr_bad!(modify_attributes, request_code_write!(b'$', 11, POINTER), perf_event_attr);
}

/// An open perf event, which is closed when this is dropped.
#[derive(Debug)]
pub struct PerfEvent(pub(crate) OwnedFd);

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl PerfAttr {
    /// Opens the event for the calling thread, on any CPU.
    #[track_caller]
    pub fn open(&self) -> Result<PerfEvent> {
        self.open_for(0, -1)
    }

    /// Opens the event with the `pid` and `cpu` of `perf_event_open`, where -1 means any.
    #[track_caller]
    pub fn open_for(&self, pid: i32, cpu: i32) -> Result<PerfEvent> {
        sys::perf_event_open(&self.0, pid, cpu).map(PerfEvent).during("perf_event_open")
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
        self.by_value("ENABLE", ioctl::enable, 0)
    }

    /// Switches the event off.
    #[track_caller]
    pub fn disable(&self) -> Result<()> {
        self.by_value("DISABLE", ioctl::disable, 0)
    }

    /// Switches the event on for `samples` more samples, after which it switches itself off.
    #[track_caller]
    pub fn refresh(&self, samples: i32) -> Result<()> {
        self.by_value("REFRESH", ioctl::refresh, samples)
    }

    /// Sets the count to 0.
    #[track_caller]
    pub fn reset(&self) -> Result<()> {
        self.by_value("RESET", ioctl::reset, 0)
    }

    /// From now on, takes a sample at every `period`th event.
    #[track_caller]
    pub fn set_period(&self, period: u64) -> Result<()> {
        // SAFETY: the request reads one number.
        unsafe { ioctl::period(self.0.as_raw_fd(), &raw const period) }
            .map(drop)
            .during("PERF_EVENT_IOC_PERIOD")
    }

    /// The number that tells this event from every other.
    #[track_caller]
    pub fn id(&self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the request writes one number.
        unsafe { ioctl::id(self.0.as_raw_fd(), &raw mut id) }.map(|_| id).during("PERF_EVENT_IOC_ID")
    }

    /// Attaches `program` with no link, so that it runs until the event is closed.
    #[track_caller]
    pub fn set_bpf(&self, program: &impl AsFd) -> Result<()> {
        self.by_value("SET_BPF", ioctl::set_bpf, program.as_fd().as_raw_fd())
    }

    /// The ids of the programs on this event's tracepoint or probe, whichever event attached them.
    /// If there are more than `room`, the error's `errno` is `ENOSPC`.
    #[track_caller]
    pub fn query_bpf(&self, room: u16) -> Result<Vec<u32>> {
        // The room, then the count, then the ids.
        let mut query = vec![0u32; 2 + usize::from(room)];
        query[0] = room.into();
        // SAFETY: the request writes the count, and no more ids than there is room for.
        unsafe { ioctl::query_bpf(self.0.as_raw_fd(), query.as_mut_ptr()) }
            .during("PERF_EVENT_IOC_QUERY_BPF")?;
        // With no room at all, the kernel only counts.
        let ids = query.get(2..2 + query[1] as usize).ok_or(Errno::ENOSPC);
        ids.map(<[u32]>::to_vec).during("PERF_EVENT_IOC_QUERY_BPF")
    }

    /// Stops or resumes the writing of samples to its [buffer](Self::map_samples).
    #[track_caller]
    pub fn pause_output(&self, paused: bool) -> Result<()> {
        self.by_value("PAUSE_OUTPUT", ioctl::pause_output, paused.into())
    }

    /// Makes a breakpoint or a watchpoint the one that `attr` describes.
    #[track_caller]
    pub fn modify_attributes(&self, attr: &PerfAttr) -> Result<()> {
        // The kernel writes its own size back on E2BIG.
        let mut attr = attr.0;
        // SAFETY: the structure gives its own size.
        unsafe { ioctl::modify_attributes(self.0.as_raw_fd(), &raw mut attr) }
            .map(drop)
            .during("PERF_EVENT_IOC_MODIFY_ATTRIBUTES")
    }

    /// How many events it has counted.
    #[track_caller]
    pub fn count(&self) -> Result<u64> {
        // Whatever else `read_format` asks for follows the count, unless it asks for a group.
        let mut words = [0; 64];
        match nix::unistd::read(self, &mut words).during("reading a perf event")? {
            0 => Err(Error::msg("the perf event is pinned, and the kernel could not schedule it")),
            _ => Ok(u64::from_bytes(&words[..8])),
        }
    }

    /// Gives the event a buffer of `pages` pages, a power of two, to write its samples to.
    #[track_caller]
    pub fn map_samples(&self, pages: usize) -> Result<SampleBuffer> {
        SampleBuffer::map(self.as_fd(), pages).during("mapping a perf event's buffer")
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
