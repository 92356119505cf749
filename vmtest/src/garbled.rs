//! A fault of QEMU that looks like one of the kernel's.
//!
//! Before 8.0, an emulated `cmpxchg16b` between two interrupts can leave part of a pointer in the flags, and the kernel then
//! warns or dies. The instruction cannot be hidden: programs for x86-64-v2 need it, and `clearcpuid` taints the kernel.

use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};

use crate::fault::Fault;

/// No CPU can set these flags.
const RESERVED: u32 = !0 << 22;

/// Fails if the `first` fault of a kernel has flags that no CPU can have. A later one is never excused, as the first
/// may have caused it.
pub fn check(first: Option<&Fault>) -> Result<()> {
    let flags_in = |rest: &str| u32::from_str_radix(rest.split_whitespace().next()?, 16).ok();
    let is_garbled = |fault: &&Fault| {
        fault.report().split("EFLAGS: ").skip(1).filter_map(flags_in).any(|flags| flags & RESERVED != 0)
    };
    let Some(fault) = first.filter(is_garbled) else { return Ok(()) };
    Err(Error::infrastructure("QEMU has garbled the guest's flags")
        .of_the_emulator()
        .detail(fault)
        .help("run it again, or use QEMU 8.0 or newer, which does not do that"))
}

/// Calls `start`, and once more if its guest was garbled. It must not have tested or changed anything by then.
pub fn again_if_garbled<T>(mut start: impl FnMut() -> Result<T>) -> Result<T> {
    match start() {
        Err(error) if error.is_of_the_emulator() => {
            say("starting again, as QEMU has garbled the guest's flags; from 8.0 on it does not");
            start()
        }
        result => result,
    }
}
