//! The buffer that a perf event writes its samples to.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use libbpf_rs::libbpf_sys::{self, perf_event_mmap_page};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use crate::plain::Plain;
use crate::sys;
use kernbed_agent::{Error, Result};

/// A perf event's own buffer, which is unmapped when this is dropped.
#[derive(Debug)]
pub struct SampleBuffer {
    /// The page of counters, and then `size` bytes of records.
    start: NonNull<c_void>,
    size: usize,
    lost: u64,
}

impl SampleBuffer {
    pub(super) fn map(event: BorrowedFd, pages: usize) -> nix::Result<Self> {
        let size = pages.checked_mul(sys::page_size()).filter(|size| *size > 0).ok_or(Errno::EINVAL)?;
        let len = size.checked_add(sys::page_size()).and_then(NonZeroUsize::new).ok_or(Errno::EINVAL)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, which only this value uses.
        Ok(Self { start: unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, event, 0) }?, size, lost: 0 })
    }

    /// The samples that have come since the last call, each as the words of its `sample_type`, in
    /// the kernel's order. It cannot read an event that writes backward.
    #[track_caller]
    pub fn drain(&mut self) -> Result<Vec<Vec<u64>>> {
        let page = self.start.cast::<perf_event_mmap_page>().as_ptr();
        // SAFETY: the counters are aligned words in the mapping, which the kernel treats as atomics too.
        let (head, tail) = unsafe {
            (AtomicU64::from_ptr(&raw mut (*page).data_head), AtomicU64::from_ptr(&raw mut (*page).data_tail))
        };
        let (end, mut at, mut samples) =
            (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed), Vec::new());
        if end.wrapping_sub(at) > self.size as u64 {
            return Err(Error::msg("this event's buffer is written backward, or overwritten"));
        }
        while at < end {
            // A record's first word holds its type, two bytes of flags, and its size.
            let header = self.word(at).to_ne_bytes();
            let len = u64::from(u16::from_bytes(&header[6..])).max(8);
            match u32::from_bytes(&header[..4]) {
                libbpf_sys::PERF_RECORD_SAMPLE => {
                    samples.push((at + 8..at + len).step_by(8).map(|at| self.word(at)).collect())
                }
                libbpf_sys::PERF_RECORD_LOST => self.lost += self.word(at + 16),
                _ => {}
            }
            at += len;
        }
        tail.store(at, Ordering::Release);
        Ok(samples)
    }

    /// How many samples had no room or came during a pause. The kernel says so with the next one that
    /// it writes.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    fn word(&self, position: u64) -> u64 {
        let offset = sys::page_size() + ((position as usize % self.size) & !7);
        // SAFETY: an aligned word within the mapping.
        unsafe { self.start.byte_add(offset).cast::<u64>().read_volatile() }
    }
}

impl Drop for SampleBuffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows from it.
        let _ = unsafe { munmap(self.start, self.size + sys::page_size()) };
    }
}
