//! Reads the records of a ring buffer or a perf buffer, with a deadline.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use libbpf_rs::{MapCore, MapType, PerfBuffer, PerfBufferBuilder, RingBuffer, RingBufferBuilder};
use nix::errno::Errno;

use crate::plain::{Plain, check_size};
use crate::sys;
use kernbed_agent::{During, Error, Result};

/// For each CPU. libbpf-rs takes the same.
const PERF_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Arrived {
    records: VecDeque<Vec<u8>>,
    lost: u64,
}

enum Buffer {
    Ring(RingBuffer<'static>),
    Perf(PerfBuffer<'static>),
}

/// Gives what programs send through a `RINGBUF` or a `PERF_EVENT_ARRAY`, as values of `T`.
///
/// Its descriptor is readable when the kernel holds records that have not been fetched. From a perf
/// buffer, a call that gives one record may have fetched more, so [`drain`](Self::drain) before you poll.
pub struct BufferReader<T> {
    buffer: Buffer,
    name: String,
    /// How many records a ring can hold at most.
    room: usize,
    arrived: Rc<RefCell<Arrived>>,
    record: PhantomData<T>,
}

impl<T> AsFd for BufferReader<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let fd = match &self.buffer {
            Buffer::Ring(ring) => ring.epoll_fd(),
            Buffer::Perf(perf) => perf.epoll_fd(),
        };
        // SAFETY: the buffer keeps its descriptor open for as long as it lives.
        unsafe { BorrowedFd::borrow_raw(fd) }
    }
}

impl<T: Plain> BufferReader<T> {
    /// A reader of `map`. A perf event array gets a buffer of 256 KiB for each CPU, and takes
    /// records only while it has a reader.
    #[track_caller]
    pub fn new(map: &impl MapCore) -> Result<Self> {
        let (name, arrived) = (map.name().display().to_string(), Rc::<RefCell<Arrived>>::default());
        let (records, losses) = (arrived.clone(), arrived.clone());
        let keep = move |bytes: &[u8]| records.borrow_mut().records.push_back(bytes.to_vec());
        let buffer = match map.map_type() {
            MapType::RingBuf => {
                let mut ring = RingBufferBuilder::new();
                ring.add(map, move |bytes| {
                    keep(bytes);
                    0
                })?;
                ring.build().map(Buffer::Ring)
            }
            MapType::PerfEventArray => PerfBufferBuilder::new(map)
                .pages(PERF_BYTES / crate::sys::page_size())
                .sample_cb(move |_cpu, bytes: &[u8]| keep(bytes))
                .lost_cb(move |_cpu, count| losses.borrow_mut().lost += count)
                .build()
                .map(Buffer::Perf),
            other => {
                return Err(Error::msg(format_args!("{name} is a {other:?} map, not a ring or perf buffer")));
            }
        };
        Ok(Self {
            buffer: buffer.during(format_args!("reading {name}"))?,
            name,
            room: map.max_entries() as usize / 8,
            arrived,
            record: PhantomData,
        })
    }

    /// The next record. If none comes `within` that time, the error's `errno` is `ETIMEDOUT`.
    #[track_caller]
    pub fn next_within(&mut self, within: Duration) -> Result<T> {
        let deadline = Instant::now().checked_add(within);
        loop {
            if self.arrived.borrow().records.is_empty() {
                self.fetch(1)?;
            }
            if let Some(bytes) = self.arrived.borrow_mut().records.pop_front() {
                return self.decode(&bytes);
            }
            if !sys::await_readable(self.as_fd(), deadline)? {
                return Err(Errno::ETIMEDOUT)
                    .during(format_args!("waiting {within:?} for a record in {}", self.name));
            }
        }
    }

    /// Every record that has been sent and not yet read. It does not wait.
    #[track_caller]
    pub fn drain(&mut self) -> Result<Vec<T>> {
        // With no limit, a sender that stays ahead would keep us here for ever.
        self.fetch(self.room)?;
        let mut values = Vec::new();
        for bytes in std::mem::take(&mut self.arrived.borrow_mut().records) {
            values.push(self.decode(&bytes)?);
        }
        Ok(values)
    }

    /// How many records a perf buffer has reported lost, which it does with the next one that fits.
    /// A full ring buffer tells the program instead.
    pub fn lost(&self) -> u64 {
        self.arrived.borrow().lost
    }

    #[track_caller]
    fn fetch(&self, most: usize) -> Result<()> {
        // Polling first clears a perf buffer's readiness, and consuming then takes what woke nobody.
        match &self.buffer {
            Buffer::Ring(ring) => match ring.consume_raw_n(most) {
                error @ ..0 => Err(libbpf_rs::Error::from_raw_os_error(-error)),
                _ => Ok(()),
            },
            Buffer::Perf(perf) => perf.poll(Duration::ZERO).and_then(|()| perf.consume()),
        }
        .during(format_args!("reading {}", self.name))
    }

    #[track_caller]
    fn decode(&self, bytes: &[u8]) -> Result<T> {
        let padding = if matches!(self.buffer, Buffer::Perf(_)) { 7 } else { 0 };
        check_size::<T>(&format!("a record in {}", self.name), bytes.len(), padding)?;
        Ok(T::from_bytes(&bytes[..size_of::<T>()]))
    }
}
