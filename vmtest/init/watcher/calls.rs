//! The system calls that only the watcher makes.

use std::ffi::{c_int, c_long, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

#[cfg(target_arch = "x86_64")]
const NUMBERS: (c_long, c_long) = (321, 298);
#[cfg(target_arch = "aarch64")]
const NUMBERS: (c_long, c_long) = (280, 241);
const BPF: c_long = NUMBERS.0;
const PERF_EVENT_OPEN: c_long = NUMBERS.1;

pub const READ: c_int = 1;
pub const READ_WRITE: c_int = 3;

unsafe extern "C" {
    fn ioctl(fd: c_int, request: std::ffi::c_ulong, ...) -> c_int;
    fn mmap(
        address: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn sigprocmask(how: c_int, set: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    pub safe fn getpagesize() -> c_int;
}

fn check(result: c_long) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as c_int) }
}

pub fn block_signals() {
    const SIG_BLOCK: c_int = 0;
    // SAFETY: the call reads the set.
    unsafe { sigprocmask(SIG_BLOCK, &[u64::MAX; 16], std::ptr::null_mut()) };
}

/// Opens a BPF object by its id, with the `command` for its kind.
pub fn open_by_id(command: c_long, id: u32) -> io::Result<File> {
    // SAFETY: the kernel reads three numbers, and gives a new descriptor.
    unsafe { Ok(File::from_raw_fd(check(syscall(BPF, command, &[id, 0, 0], 12usize))?)) }
}

/// Has the kernel fill in `info`.
///
/// # Safety
/// It is the kernel's structure for that kind of `object`, and each pointer in it has the room that it says.
pub unsafe fn describe<T>(object: &File, info: &mut T) -> io::Result<()> {
    const OBJ_GET_INFO_BY_FD: c_long = 15;
    let mut attributes =
        [object.as_raw_fd() as u64 | (size_of::<T>() as u64) << 32, std::ptr::from_mut(info) as u64];
    // SAFETY: as the caller promises.
    check(unsafe { syscall(BPF, OBJ_GET_INFO_BY_FD, &raw mut attributes, 16usize) }).map(drop)
}

/// For all that happens on `cpu`. The kernel checks any pointer in the `attributes`.
pub fn open_event(mut attributes: [u64; 16], cpu: usize) -> io::Result<File> {
    const FD_CLOEXEC: c_long = 8;
    attributes[0] |= (size_of_val(&attributes) as u64) << 32;
    // SAFETY: the attributes have their size, and the descriptor is new.
    unsafe {
        Ok(File::from_raw_fd(check(syscall(PERF_EVENT_OPEN, &raw mut attributes, -1, cpu, -1, FD_CLOEXEC))?))
    }
}

/// Has `event` write to the ring of `other`.
pub fn share_ring(event: &File, other: &File) -> io::Result<()> {
    const SET_OUTPUT: std::ffi::c_ulong = 0x2405;
    // SAFETY: the request takes a number.
    check(unsafe { ioctl(event.as_raw_fd(), SET_OUTPUT, other.as_raw_fd()) }.into()).map(drop)
}

fn mapped(address: *mut c_void) -> io::Result<*mut u8> {
    if address as isize == -1 { Err(io::Error::last_os_error()) } else { Ok(address.cast()) }
}

/// It is never unmapped, and neither is the next.
pub fn map_ring(event: &File, bytes: usize, access: c_int) -> io::Result<*mut u8> {
    const SHARED: c_int = 1;
    // SAFETY: the kernel chooses an address at which nothing is.
    mapped(unsafe { mmap(std::ptr::null_mut(), bytes, access, SHARED, event.as_raw_fd(), 0) })
}

/// Memory at `address` that can be written and run, and that no access has to wait for.
pub fn map_code(address: u64, bytes: usize) -> io::Result<*mut u8> {
    const ANY_ACCESS: c_int = 7;
    const SHARED_ANONYMOUS_POPULATED_AND_NOWHERE_ELSE: c_int = 0x1 | 0x20 | 0x8000 | 0x10_0000;
    // SAFETY: the call fails if anything is there already.
    mapped(unsafe {
        mmap(address as *mut c_void, bytes, ANY_ACCESS, SHARED_ANONYMOUS_POPULATED_AND_NOWHERE_ELSE, -1, 0)
    })
}
