//! What the tests call to make something happen an exact number of times.

use std::hint::black_box;
use std::time::Duration;

use kernbed::PerfAttr;
use nix::errno::Errno;
use nix::unistd::Pid;

/// Far longer than anything takes that is going to happen at all.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Above any process's id.
pub const NO_PROCESS: i32 = 5_000_000;

/// A function for breakpoints and uprobes.
#[inline(never)]
pub extern "C" fn marked(first: u64, second: u64) -> u64 {
    black_box(first * 1000 + second)
}

/// Calls [`marked`].
pub fn call_marked(times: usize) {
    (0..times).for_each(|_| _ = black_box(marked)(1, 2));
}

/// A breakpoint on [`marked`].
pub fn on_marked() -> PerfAttr {
    PerfAttr::breakpoint(marked as *const ()).exclude_kernel()
}

/// A system call that nothing else in a guest makes. It returns the group, or a negative `errno`.
pub fn getpgid(pid: i32) -> i64 {
    nix::unistd::getpgid(Some(Pid::from_raw(pid)))
        .map_or_else(|errno: Errno| -(errno as i64), |group| group.as_raw().into())
}
