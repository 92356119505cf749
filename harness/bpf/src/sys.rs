//! The system and C library calls that neither `std`, nix nor rustix offers.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

pub use kernbed_agent::sys::{await_grace_period, exit_now, flush_deferred_work, kernel_release, time_left};
use libbpf_rs::libbpf_sys::{self, bpf_func_info, bpf_line_info, bpf_prog_info, perf_event_attr};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

/// What a function of libbpf has returned, which is a negative `errno` if it has failed.
pub fn check(result: i32) -> nix::Result<i32> {
    if result < 0 { Err(Errno::from_raw(-result)) } else { Ok(result) }
}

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
    check(result).map(|_| len as usize)
}

/// The records of lines that the kernel has of a program.
pub fn line_records(program: BorrowedFd) -> nix::Result<Vec<bpf_line_info>> {
    let mut counts = bpf_prog_info::default();
    bpf_info(program, &mut counts)?;
    let mut records = vec![bpf_line_info::default(); counts.nr_line_info as usize];
    let mut info = bpf_prog_info {
        nr_line_info: counts.nr_line_info,
        line_info_rec_size: size_of::<bpf_line_info>() as u32,
        line_info: records.as_mut_ptr().expose_provenance() as u64,
        ..Default::default()
    };
    bpf_info(program, &mut info).map(|_| records)
}

/// The same of its functions.
pub fn function_records(program: BorrowedFd) -> nix::Result<Vec<bpf_func_info>> {
    let mut counts = bpf_prog_info::default();
    bpf_info(program, &mut counts)?;
    let mut records = vec![bpf_func_info::default(); counts.nr_func_info as usize];
    let mut info = bpf_prog_info {
        nr_func_info: counts.nr_func_info,
        func_info_rec_size: size_of::<bpf_func_info>() as u32,
        func_info: records.as_mut_ptr().expose_provenance() as u64,
        ..Default::default()
    };
    bpf_info(program, &mut info).map(|_| records)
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

/// The process id and a count, with `separator` between them: the end of a name that no other object has.
pub fn unique_suffix(separator: char) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{}{separator}{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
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
