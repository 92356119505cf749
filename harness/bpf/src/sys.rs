//! The system and C library calls that neither `std` nor nix offers.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

pub use kernbed_agent::sys::{await_grace_period, exit_now, flush_deferred_work, kernel_release, time_left};
use libbpf_rs::libbpf_sys::{self, perf_event_attr};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;

/// Takes the descriptor that a call has just returned.
///
/// # Safety
/// Unless it is negative, `result` is a descriptor that nothing else owns.
pub unsafe fn new_fd(result: i32) -> nix::Result<OwnedFd> {
    // SAFETY: as the caller promises.
    if result < 0 { Err(Errno::last()) } else { Ok(unsafe { OwnedFd::from_raw_fd(result) }) }
}

pub fn perf_event_open(attr: &perf_event_attr, pid: i32, cpu: i32) -> nix::Result<OwnedFd> {
    // The kernel writes its own size back on E2BIG.
    let mut attr = *attr;
    // SAFETY: `attr` gives its own size, the kernel checks any pointer in it, and the descriptor is new.
    unsafe {
        new_fd(libc::syscall(
            libc::SYS_perf_event_open,
            &raw mut attr,
            pid,
            cpu,
            -1,
            libbpf_sys::PERF_FLAG_FD_CLOEXEC,
        ) as i32)
    }
}

/// Has the kernel fill in `info`, a `bpf_*_info` whose pointers are null or to as much room as it says. Returns the length that it knows.
pub fn bpf_info<T>(fd: BorrowedFd, info: &mut T) -> nix::Result<usize> {
    let mut len = size_of::<T>() as u32;
    // SAFETY: the kernel writes at most `len` bytes, and callers pass structures of plain numbers.
    let result = unsafe {
        libbpf_sys::bpf_obj_get_info_by_fd(fd.as_raw_fd(), std::ptr::from_mut(info).cast(), &raw mut len)
    };
    if result < 0 { Err(Errno::from_raw(-result)) } else { Ok(len as usize) }
}

/// Waits for one child to exit, and gives its wait status.
pub fn wait_for_child(pid: Pid) -> nix::Result<i32> {
    let mut status = 0;
    loop {
        // SAFETY: the call writes one integer.
        match Errno::result(unsafe { libc::waitpid(pid.as_raw(), &raw mut status, 0) }) {
            Err(Errno::EINTR) => {}
            result => return result.map(|_| status),
        }
    }
}

/// Waits until `fd` is readable. Returns `false` if the deadline came first.
pub fn await_readable(fd: BorrowedFd, deadline: Option<Instant>) -> nix::Result<bool> {
    while let Some(left) = time_left(deadline) {
        match poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], left) {
            Ok(0) | Err(Errno::EINTR) => {}
            result => return result.map(|_| true),
        }
    }
    Ok(false)
}

/// Sleeps until `word` is woken, unless it no longer holds `value`, or for `limit` at most.
pub fn futex_wait(word: &AtomicU32, value: u32, limit: Duration) {
    let limit = TimeSpec::from_duration(limit);
    // SAFETY: the call reads the word and the time, which both outlive it.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG,
            value,
            limit.as_ref() as *const libc::timespec,
        )
    };
}

/// Wakes all who wait on `word`. It is async-signal-safe.
pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the call uses only the word's address.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, i32::MAX)
    };
}

/// Changes the calling thread's effective capabilities, a bit for each, and returns what they were.
pub fn change_capabilities(change: impl FnOnce(u64) -> u64) -> nix::Result<u64> {
    // Version 3, and this thread. Then effective, permitted and inheritable, for each half of the bits.
    let (mut header, mut sets) = ([0x2008_0522u32, 0], [[0u32; 3]; 2]);
    // SAFETY: the arrays are laid out as the structures of that version.
    Errno::result(unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) })?;
    let before = u64::from(sets[0][0]) | u64::from(sets[1][0]) << 32;
    let after = change(before);
    (sets[0][0], sets[1][0]) = (after as u32, (after >> 32) as u32);
    // SAFETY: as above.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets) })
        .map(|_| before)
}

/// Where tracefs is mounted.
pub fn tracefs() -> Option<&'static Path> {
    ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"]
        .map(Path::new)
        .into_iter()
        .find(|dir| dir.join("events").exists())
}

pub fn page_size() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}
