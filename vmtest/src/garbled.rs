//! A fault of QEMU that looks like one of the kernel's.
//!
//! Before 8.0, an emulated `cmpxchg16b` between two interrupts can leave part of a pointer in the flags, and the kernel then
//! warns or dies. The instruction cannot be hidden: programs for x86-64-v2 need it, and `clearcpuid` taints the kernel.

use kernbed_messages::Error;

/// No CPU can set these flags.
const RESERVED: u32 = !0 << 22;

/// Whether `text` has a report with flags that no CPU can have.
pub fn shows_in(text: &str) -> bool {
    let flags_in = |rest: &str| u32::from_str_radix(rest.split_whitespace().next()?, 16).ok();
    text.split("EFLAGS: ").skip(1).filter_map(flags_in).any(|flags| flags & RESERVED != 0)
}

/// What is said of a guest that has had it.
pub fn error() -> Error {
    Error::infrastructure("QEMU has garbled the guest's flags, so the kernel's fault may not be its own")
        .help("run it again, or use QEMU 8.0 or newer, which does not do that")
}
