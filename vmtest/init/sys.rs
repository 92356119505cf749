//! The system calls that `std` lacks. The init is built without Cargo, so without the libc crate.
//!
//! The numbers here are Linux's generic ones, the same on x86-64 and arm64, but for those of system calls.

use std::ffi::{CString, OsStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use crate::wire::WindowSize;

pub const MS_RDONLY: c_ulong = 1;
pub const MS_REMOUNT: c_ulong = 0x20;
pub const MS_BIND: c_ulong = 0x1000;
pub const MS_MOVE: c_ulong = 0x2000;
pub const MS_REC: c_ulong = 0x4000;
pub const O_NOCTTY: c_int = 0o400;
pub const O_NONBLOCK: c_int = 0o4000;
pub const POLLIN: i16 = 1;
pub const POLLOUT: i16 = 4;
pub const POLLHUP: i16 = 0x10;
pub const ENOENT: i32 = 2;
pub const ENODEV: i32 = 19;
const O_CLOEXEC: c_int = 0o2_000_000;

#[cfg(target_arch = "x86_64")]
mod number {
    pub const DELETE_MODULE: super::c_long = 176;
    pub const FINIT_MODULE: super::c_long = 313;
    pub const MEMBARRIER: super::c_long = 324;
}

/// Linux's generic table, which every architecture since 2012 has.
#[cfg(target_arch = "aarch64")]
mod number {
    pub const DELETE_MODULE: super::c_long = 106;
    pub const FINIT_MODULE: super::c_long = 273;
    pub const MEMBARRIER: super::c_long = 283;
}

#[repr(C)]
pub struct PollFd {
    pub fd: RawFd,
    pub events: i16,
    pub revents: i16,
}

/// The C library's `sigset_t`.
type SignalSet = [u64; 16];
type CpuSet = [u64; 16];

mod c {
    use super::{CpuSet, PollFd, SignalSet, c_char, c_int, c_long, c_uint, c_ulong, c_void};

    unsafe extern "C" {
        pub static mut environ: *const *const c_char;
        pub fn clock_getres(clock: c_int, resolution: *mut [i64; 2]) -> c_int;
        pub fn clock_settime(clock: c_int, time: *const [i64; 2]) -> c_int;
        pub fn execvp(file: *const c_char, argv: *const *const c_char) -> c_int;
        pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
        pub fn fork() -> c_int;
        pub fn fstatvfs(fd: c_int, status: *mut [c_ulong; 14]) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn mknod(path: *const c_char, mode: c_uint, device: u64) -> c_int;
        pub fn mount(
            source: *const c_char,
            target: *const c_char,
            kind: *const c_char,
            flags: c_ulong,
            data: *const c_void,
        ) -> c_int;
        pub fn pipe2(fds: *mut [c_int; 2], flags: c_int) -> c_int;
        pub fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
        pub fn sched_getaffinity(thread: c_int, size: usize, set: *mut CpuSet) -> c_int;
        pub fn sched_setaffinity(pid: c_int, size: usize, set: *const CpuSet) -> c_int;
        pub fn sched_setscheduler(pid: c_int, policy: c_int, priority: *const c_int) -> c_int;
        pub fn setrlimit(resource: c_int, limits: *const [u64; 2]) -> c_int;
        pub fn signal(number: c_int, handler: usize) -> usize;
        pub fn signalfd(fd: c_int, set: *const SignalSet, flags: c_int) -> c_int;
        pub fn sigprocmask(how: c_int, set: *const SignalSet, old: *mut SignalSet) -> c_int;
        pub fn splice(
            from: c_int,
            from_offset: *mut i64,
            to: c_int,
            to_offset: *mut i64,
            len: usize,
            flags: c_uint,
        ) -> isize;
        pub fn syscall(number: c_long, ...) -> c_long;
        pub fn umount(target: *const c_char) -> c_int;
        pub fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;

        pub safe fn _exit(status: c_int) -> !;
        pub safe fn dup2(old: c_int, new: c_int) -> c_int;
        pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        pub safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
        pub safe fn sync();
        pub safe fn syncfs(fd: c_int) -> c_int;
        pub safe fn tcdrain(fd: c_int) -> c_int;
        pub safe fn umask(mask: c_uint) -> c_uint;
    }
}
pub use c::{_exit as exit_now, dup2, kill, setsid, sync, tcdrain as drain_terminal, umask};

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn new_file(result: c_int) -> io::Result<File> {
    // SAFETY: every caller passes what a call that creates a descriptor has just returned.
    check(result).map(|fd| unsafe { File::from_raw_fd(fd) })
}

pub fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

pub fn mount(
    source: impl AsRef<OsStr>,
    target: impl AsRef<OsStr>,
    kind: &str,
    flags: c_ulong,
    options: &str,
) -> io::Result<()> {
    let (source, target) = (c_string(source)?, c_string(target)?);
    let (kind, options) = (c_string(kind)?, c_string(options)?);
    // SAFETY: four C strings that outlive the call.
    check(unsafe {
        c::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast())
    })
    .map(drop)
}

fn file_system_status(file: &File) -> io::Result<[c_ulong; 14]> {
    let mut status = [0; 14];
    // SAFETY: the array has the size of a `struct statvfs`.
    check(unsafe { c::fstatvfs(file.as_raw_fd(), &raw mut status) }).map(|_| status)
}

/// Whether the mount that `file` lies on is read-only, `nosuid`, `nodev` or `noexec`, as flags for [`mount`].
pub fn mount_flags(file: &File) -> io::Result<c_ulong> {
    const FLAGS: usize = 9;
    file_system_status(file).map(|status| status[FLAGS] & 0xf)
}

/// How many bytes an ordinary user can still write to the file system that `file` lies on.
pub fn room_left(file: &File) -> io::Result<u64> {
    const BLOCK_BYTES: usize = 1;
    const AVAILABLE_BLOCKS: usize = 4;
    file_system_status(file).map(|status| status[BLOCK_BYTES].saturating_mul(status[AVAILABLE_BLOCKS]))
}

pub fn unmount(target: impl AsRef<OsStr>) -> io::Result<()> {
    let target = c_string(target)?;
    // SAFETY: a C string that outlives the call.
    check(unsafe { c::umount(target.as_ptr()) }).map(drop)
}

pub fn make_device(path: &str, block: bool, major: u64, minor: u64) -> io::Result<()> {
    let kind = if block { 0o60_000 } else { 0o20_000 };
    let device = (major << 8) | (minor & 0xff) | ((minor & !0xff) << 12);
    let path = c_string(path)?;
    // SAFETY: a C string that outlives the call.
    check(unsafe { c::mknod(path.as_ptr(), kind | 0o600, device) }).map(drop)
}

pub fn load_module(file: &File, parameters: &str, compressed: bool) -> io::Result<()> {
    let parameters = c_string(parameters)?;
    let flags: c_int = if compressed { 4 } else { 0 };
    // SAFETY: an open descriptor, and a C string that outlives the call.
    check(unsafe { c::syscall(number::FINIT_MODULE, file.as_raw_fd(), parameters.as_ptr(), flags) } as c_int)
        .map(drop)
}

pub fn unload_module(name: &str) -> io::Result<()> {
    let name = c_string(name)?;
    // SAFETY: a C string that outlives the call.
    check(unsafe { c::syscall(number::DELETE_MODULE, name.as_ptr(), O_NONBLOCK) } as c_int).map(drop)
}

/// Waits for an RCU grace period, where the kernel offers that.
pub fn await_grace_period() {
    // SAFETY: MEMBARRIER_CMD_GLOBAL takes only numbers.
    unsafe { c::syscall(number::MEMBARRIER, 1, 0, 0) };
}

/// The time from one of the kernel's ticks to the next.
pub fn tick() -> std::time::Duration {
    const CLOCK_MONOTONIC_COARSE: c_int = 6;
    let mut resolution = [0, 1_000_000];
    // SAFETY: `resolution` is laid out as a 64-bit `timespec`.
    unsafe { c::clock_getres(CLOCK_MONOTONIC_COARSE, &mut resolution) };
    std::time::Duration::from_nanos(resolution[1] as u64)
}

pub fn set_clock(unix_nanos: u64) -> io::Result<()> {
    let time = [(unix_nanos / 1_000_000_000) as i64, (unix_nanos % 1_000_000_000) as i64];
    // SAFETY: `time` is laid out as a 64-bit `timespec`.
    check(unsafe { c::clock_settime(0, &time) }).map(drop)
}

/// Credits `entropy` to the kernel and makes it draw a new key, which a restored kernel
/// would otherwise share with every other run of its snapshot.
pub fn reseed(entropy: &[u8]) -> io::Result<()> {
    const RNDADDENTROPY: c_ulong = 0x4008_5203;
    const RNDRESEEDCRNG: c_ulong = 0x5207;
    let random = File::open("/dev/urandom")?;
    let len = entropy.len() as u32;
    let request = [&(len * 8).to_ne_bytes()[..], &len.to_ne_bytes(), entropy].concat();
    // SAFETY: `request` is a `rand_pool_info`, followed by as many bytes as it names.
    check(unsafe { c::ioctl(random.as_raw_fd(), RNDADDENTROPY, request.as_ptr()) })?;
    // SAFETY: this request takes no argument.
    check(unsafe { c::ioctl(random.as_raw_fd(), RNDRESEEDCRNG, 0) }).map(drop)
}

/// Sets the limits on open files that a systemd machine has.
pub fn raise_file_limit() -> io::Result<()> {
    // SAFETY: the array is laid out as a 64-bit `rlimit`.
    check(unsafe { c::setrlimit(7, &[1024, 524_288]) }).map(drop)
}

pub fn poll(fds: &mut [PollFd], timeout_ms: c_int) -> io::Result<()> {
    // SAFETY: the pointer and length are those of one slice.
    match check(unsafe { c::poll(fds.as_mut_ptr(), fds.len() as c_ulong, timeout_ms) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(()),
    }
}

/// The end to read from, and the end to write to.
pub fn pipe() -> io::Result<(File, File)> {
    let mut fds = [0; 2];
    // SAFETY: the call writes two descriptors.
    check(unsafe { c::pipe2(&raw mut fds, O_CLOEXEC) })?;
    Ok((new_file(fds[0])?, new_file(fds[1])?))
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    // SAFETY: F_SETFL takes an integer.
    check(unsafe { c::fcntl(file.as_raw_fd(), 4, O_NONBLOCK) }).map(drop)
}

/// How many bytes wait in a pipe. Either end can be asked.
pub fn unread_bytes(pipe: &File) -> usize {
    let mut count: c_int = 0;
    // SAFETY: FIONREAD writes one integer.
    unsafe { c::ioctl(pipe.as_raw_fd(), 0x541b, &raw mut count) };
    count as usize
}

fn mask_signals(set: &SignalSet) -> io::Result<()> {
    // SAFETY: `set` is as large as a `sigset_t`, and the old mask is not asked for.
    check(unsafe { c::sigprocmask(2, set, ptr::null_mut()) }).map(drop)
}

/// A descriptor that becomes readable when a child has exited.
pub fn child_exits() -> io::Result<File> {
    let mut sigchld: SignalSet = [0; 16];
    sigchld[0] = 1 << 16;
    mask_signals(&sigchld)?;
    // SAFETY: `sigchld` is as large as a `sigset_t`.
    new_file(unsafe { c::signalfd(-1, &sigchld, O_NONBLOCK | O_CLOEXEC) })
}

/// Undoes what `child_exits` and Rust's start-up did to signals, for a child about to `exec`.
pub fn reset_signals() -> io::Result<()> {
    // SAFETY: gives SIGPIPE its default action, which runs none of our code.
    unsafe { c::signal(13, 0) };
    mask_signals(&[0; 16])
}

/// The id and wait status of a child that has exited, if there is one.
pub fn reap() -> Option<(i32, i32)> {
    let mut status = 0;
    // SAFETY: `status` is one writable integer.
    let pid = unsafe { c::waitpid(-1, &raw mut status, 1) };
    (pid > 0).then_some((pid, status))
}

pub fn fork() -> io::Result<i32> {
    // SAFETY: the init has one thread, so the child inherits no lock that is held.
    check(unsafe { c::fork() })
}

/// Runs `program`, looked up in the `PATH` of `env` as a shell would. Returns only on failure.
pub fn exec(program: &CString, argv: &[CString], env: &[CString]) -> io::Error {
    let pointers = |strings: &[CString]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
    };
    let (argv, env) = (pointers(argv), pointers(env));
    // SAFETY: both arrays end in a null pointer and outlive the call. There is one thread, and
    // `environ` is put back before `env` is gone.
    unsafe {
        let ours = c::environ;
        c::environ = env.as_ptr();
        c::execvp(program.as_ptr(), argv.as_ptr());
        c::environ = ours;
    }
    io::Error::last_os_error()
}

/// Unlocks and opens the other end of a new pseudo-terminal.
pub fn terminal_peer(master: &File) -> io::Result<File> {
    let unlocked: c_int = 0;
    // SAFETY: TIOCSPTLCK reads one integer.
    check(unsafe { c::ioctl(master.as_raw_fd(), 0x4004_5431, &raw const unlocked) })?;
    // SAFETY: TIOCGPTPEER takes the flags to open with.
    new_file(unsafe { c::ioctl(master.as_raw_fd(), 0x5441, 2 | O_NOCTTY | O_CLOEXEC) })
}

pub fn set_terminal_modes(terminal: &File, modes: &[u8]) -> io::Result<()> {
    let mut termios = [0u8; 64];
    termios.iter_mut().zip(modes).for_each(|(to, from)| *to = *from);
    // SAFETY: TCSETS reads a `termios`, which is shorter than the array.
    check(unsafe { c::ioctl(terminal.as_raw_fd(), 0x5402, termios.as_ptr()) }).map(drop)
}

/// Has a serial port pass every byte as it is, as fast as it can.
pub fn make_raw(port: &File) -> io::Result<()> {
    const B115200_CS8_CREAD_CLOCAL: u32 = 0o10_002 | 0o60 | 0o200 | 0o4000;
    const VMIN: usize = 17 + 6;
    let mut termios = [0; 36];
    termios[8..12].copy_from_slice(&B115200_CS8_CREAD_CLOCAL.to_ne_bytes());
    termios[VMIN] = 1;
    set_terminal_modes(port, &termios)
}

/// Fails, from Linux 5.8, if any write to the file system has failed since `file` was opened.
pub fn sync_file_system(file: &File) -> io::Result<()> {
    check(c::syncfs(file.as_raw_fd())).map(drop)
}

pub fn resize_terminal(terminal: &File, size: WindowSize) -> io::Result<()> {
    let winsize = [size.rows, size.columns, 0, 0];
    // SAFETY: TIOCSWINSZ reads four 16-bit numbers.
    check(unsafe { c::ioctl(terminal.as_raw_fd(), 0x5414, winsize.as_ptr()) }).map(drop)
}

pub fn take_control_of(terminal: &File) -> io::Result<()> {
    // SAFETY: TIOCSCTTY takes an integer.
    check(unsafe { c::ioctl(terminal.as_raw_fd(), 0x540e, 0) }).map(drop)
}

/// The requests that configure an IPv4 interface.
#[derive(Clone, Copy)]
pub enum NetRequest {
    AddRoute = 0x890b,
    SetFlags = 0x8914,
    SetAddress = 0x8916,
    SetNetmask = 0x891c,
}

/// Issues `request`. `argument` is its `ifreq` or `rtentry`, with every pointer in it null.
pub fn configure_network(request: NetRequest, argument: &mut [u8; 128]) -> io::Result<()> {
    let socket = new_file(c::socket(2, 2 | O_CLOEXEC, 0))?;
    // SAFETY: both structures are shorter than the array, and the kernel checks what they hold.
    check(unsafe { c::ioctl(socket.as_raw_fd(), request as c_ulong, argument.as_mut_ptr()) }).map(drop)
}

/// Sleeps until `file` has one of `events`, or has hung up.
pub fn await_event(file: &File, events: i16) -> io::Result<()> {
    poll(&mut [PollFd { fd: file.as_raw_fd(), events, revents: 0 }], -1)
}

pub fn set_pipe_size(pipe: &File, bytes: usize) -> io::Result<()> {
    const F_SETPIPE_SZ: c_int = 1031;
    // SAFETY: this command takes a number.
    check(unsafe { c::fcntl(pipe.as_raw_fd(), F_SETPIPE_SZ, bytes as c_int) }).map(drop)
}

/// Moves up to `most` bytes from one pipe to another. Returns how much, which is 0 at the end of the first.
pub fn splice_without_waiting(from: &File, to: &File, most: usize) -> io::Result<usize> {
    const SPLICE_F_NONBLOCK: c_uint = 2;
    let (from, to, no_offset) = (from.as_raw_fd(), to.as_raw_fd(), ptr::null_mut());
    // SAFETY: a pipe has no offset, so the call is given no memory.
    let moved = unsafe { c::splice(from, no_offset, to, no_offset, most, SPLICE_F_NONBLOCK) };
    check(moved as c_int).map(|moved| moved as usize)
}

/// Keeps the calling thread on one CPU.
pub fn pin_to_cpu(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::default();
    set[cpu / 64] = 1 << (cpu % 64);
    // SAFETY: the call reads the set, whose size it is given.
    check(unsafe { c::sched_setaffinity(0, size_of::<CpuSet>(), &set) }).map(drop)
}

/// Runs the calling thread for a moment on each CPU that it may run on.
pub fn visit_each_cpu() -> io::Result<()> {
    let mut allowed = CpuSet::default();
    // SAFETY: the call writes the set, whose size it is given.
    check(unsafe { c::sched_getaffinity(0, size_of::<CpuSet>(), &mut allowed) })?;
    for cpu in (0..64 * allowed.len()).filter(|cpu| allowed[cpu / 64] >> (cpu % 64) & 1 == 1) {
        let _ = pin_to_cpu(cpu);
    }
    // SAFETY: the call reads the set, whose size it is given.
    check(unsafe { c::sched_setaffinity(0, size_of::<CpuSet>(), &allowed) }).map(drop)
}

/// Gives the calling thread a real-time `priority`, from 1 to 99.
pub fn run_before_others(priority: c_int) -> io::Result<()> {
    const SCHED_FIFO: c_int = 1;
    // SAFETY: the call reads a `sched_param`, which is one number.
    check(unsafe { c::sched_setscheduler(0, SCHED_FIFO, &priority) }).map(drop)
}
