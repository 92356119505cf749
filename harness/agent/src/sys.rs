//! The system and C library calls that neither `std` nor nix offers.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollTimeout;
use nix::unistd::Pid;

/// A child that has exited and its wait status, or `None` if all are running. nix would lose a
/// child that a real-time signal killed.
pub(crate) fn reap() -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: the call writes one integer.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) })?;
    Ok((pid > 0).then(|| (Pid::from_raw(pid), status)))
}

/// The time from now to `deadline`, as `poll` takes it, or `None` if it has passed.
pub fn time_left(deadline: Option<Instant>) -> Option<PollTimeout> {
    let Some(deadline) = deadline else { return Some(PollTimeout::NONE) };
    let left = deadline.checked_duration_since(Instant::now())?;
    Some(PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX))
}

/// Ends this process without the exit handlers that it inherited from the agent.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: flushes every C stream, then never returns.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

/// Raises `signal` with its default action. nix has no name for a real-time signal.
pub(crate) fn die_by(signal: i32) {
    // SAFETY: both calls take only numbers, and the default action runs no code of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// What C code prints to a pipe would otherwise be lost in a crash, and out of order.
pub(crate) fn unbuffer_c_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the C library's own stream, before anything has used it.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0) };
}

/// The loaded object, and symbol, that `address` lies in.
pub(crate) fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` fills `info` whenever it succeeds, and does not follow `address`.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// Gives `visit` the address in each frame of this thread, from the innermost, for as long as it returns `true`. It
/// allocates nothing, so a signal's handler may call it.
pub(crate) fn walk_stack(mut visit: &mut dyn FnMut(*const c_void) -> bool) {
    type Callback = extern "C" fn(frame: *mut c_void, data: *mut c_void) -> i32;
    // The unwinder that every Rust program links.
    unsafe extern "C" {
        fn _Unwind_Backtrace(callback: Callback, data: *mut c_void) -> i32;
        fn _Unwind_GetIP(frame: *mut c_void) -> *const c_void;
    }
    extern "C" fn on_frame(frame: *mut c_void, data: *mut c_void) -> i32 {
        // SAFETY: `frame` is the unwinder's own, and `data` is `visit`, which outlives the walk.
        let goes_on =
            unsafe { (*data.cast::<&mut dyn FnMut(*const c_void) -> bool>())(_Unwind_GetIP(frame)) };
        // Any answer but 0 ends the walk.
        i32::from(!goes_on)
    }
    // SAFETY: the callback is given the data that it expects.
    unsafe { _Unwind_Backtrace(on_frame, (&raw mut visit).cast()) };
}

/// Where this binary is loaded.
pub(crate) fn own_base() -> usize {
    object_at(own_base as *const c_void).map_or(0, |object| object.dli_fbase as usize)
}

/// Waits for an RCU grace period, or where the kernel will not, for a moment.
pub fn await_grace_period() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) };
    std::thread::sleep(Duration::from_millis(1));
}

/// Lets RCU callbacks that are queued run, and the work that they queue in turn.
pub fn flush_deferred_work() {
    await_grace_period();
    // From Linux 6.7. Unlike a grace period, it also hurries the callbacks that are lazy.
    let _ = std::fs::write("/sys/module/rcutree/parameters/do_rcu_barrier", "1");
    await_grace_period();
}

/// What `uname -r` prints.
pub fn kernel_release() -> String {
    nix::sys::utsname::uname().map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default()
}

/// The id that the kernel has last given to a thread or a process, or 0 if it will not say.
pub(crate) fn newest_thread() -> u32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    load.split_whitespace().nth(4).and_then(|id| id.parse().ok()).unwrap_or(0)
}
