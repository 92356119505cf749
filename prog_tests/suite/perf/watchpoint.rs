//! A watchpoint counts the accesses to its own bytes, and a thread can have only so many.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernbed::prelude::*;

// Plain stores, as the emulator of QEMU 7.2 lets a locked instruction past a watchpoint.
static WORDS: [AtomicU32; 3] = [const { AtomicU32::new(0) }; 3];

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn watchpoint() -> Result<()> {
    let [watched, also_watched, _neighbour] = &WORDS;
    let on_writes = PerfAttr::watch_writes(watched.as_ptr()).exclude_kernel();
    let (writes, accesses) =
        (on_writes.open()?, PerfAttr::watch_accesses(also_watched.as_ptr()).exclude_kernel().open()?);
    for word in &WORDS {
        (0..3).for_each(|value| word.store(value, Relaxed));
        (0..5).for_each(|_| _ = ASSERT_EQ!(word.load(Relaxed), 2));
    }
    ASSERT_EQ!(writes.count()?, 3, "writes");
    ASSERT_EQ!(accesses.count()?, 8, "reads and writes");

    let nine_bytes = PerfAttr::watch_writes(watched.as_ptr().cast::<[u8; 9]>());
    ASSERT_ERRNO!(nine_bytes.open(), libc::EINVAL, "nine bytes");
    let further: Vec<_> = (0..16).map_while(|_| on_writes.open().ok()).collect();
    ASSERT_ERRNO!(on_writes.open(), libc::ENOSPC, "one more than the CPU has registers for");

    // arm64 can watch any run of bytes within a word, and has 2 to 16 registers.
    if cfg!(target_arch = "x86_64") {
        ASSERT_EQ!(2 + further.len(), 4, "registers");
        drop(further);
        let unaligned = PerfAttr::watch_writes(watched.as_ptr().wrapping_byte_add(1));
        ASSERT_ERRNO!(unaligned.open(), libc::EINVAL, "an address that is not aligned");
        let three_bytes = PerfAttr::watch_writes(watched.as_ptr().cast::<[u8; 3]>());
        ASSERT_ERRNO!(three_bytes.open(), libc::EINVAL, "three bytes");
    }
    Ok(())
}
