//! Puts marks into QEMU's log of the code that it translates. An address is used again by one program after another,
//! and only the order of the log tells whose code it was.

use std::io;

use super::calls;
use crate::wire::{FIRST_MARK, MARK_BYTES, MARKS};

/// An instruction that returns.
#[cfg(target_arch = "x86_64")]
const RETURN: u32 = 0xc3;
#[cfg(target_arch = "aarch64")]
const RETURN: u32 = 0xd65f_03c0;

pub struct Marks {
    count: u64,
}

impl Marks {
    pub fn new() -> io::Result<Self> {
        calls::map_code(FIRST_MARK, (MARKS * MARK_BYTES) as usize).map(|_| Self { count: 0 })
    }

    pub fn run_the_next(&mut self) {
        let mark = (FIRST_MARK + self.count % MARKS * MARK_BYTES) as *mut u32;
        self.count += 1;
        // SAFETY: the mark lies in the memory that was mapped for it. The write makes QEMU translate it anew, and an
        // emulated CPU has no cache that could hold something else.
        unsafe {
            mark.write_volatile(RETURN);
            std::mem::transmute::<*mut u32, extern "C" fn()>(mark)();
        }
    }
}
