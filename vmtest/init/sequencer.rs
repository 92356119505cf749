//! Finds out how each write of the command lies among the records of the kernel's log.
//!
//! A program that prints a line, makes the kernel warn and prints another is done before the init
//! has woken up. So each CPU gets a real-time thread that sleeps until there is output. The one on the
//! writer's CPU runs before the writer can go on. If the log has grown, it writes a mark that says how
//! far into a second pipe. Then it moves the output there, and the init reads that pipe at its leisure.
//!
//! That makes each write some twenty times as slow. So in a flood of writes one thread takes over, and moves the
//! output in batches until it pauses. If the log has grown during a batch, marks say that its order is not known.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::port::sequence_number;
use crate::sys::{self, POLLIN, POLLOUT};

/// A mark is a random tag of this length, and the sequence number of the log's newest record or one of the next two.
const TAG_LEN: usize = 16;
const MARK_LEN: usize = TAG_LEN + 8;
const ORDER_LOST: u64 = u64::MAX;
const ORDER_KNOWN: u64 = u64::MAX - 1;
/// The size of the second pipe. Each write takes a page of it, and a burst that fills it is not ordered.
pub const CAPACITY: usize = 1 << 20;

/// So many writes within so long are a flood.
const FLOOD_WRITES: usize = 1000;
const FLOOD_WITHIN: Duration = Duration::from_secs(1);
/// The time between two batches.
const BATCH: Duration = Duration::from_millis(5);

type Tag = [u8; TAG_LEN];

/// What the second pipe holds.
pub enum Part<'a> {
    Output(&'a [u8]),
    /// The records up to this one came before the output that follows.
    LogReached(u64),
    /// While it is not known, a record may have come anywhere in the output.
    Order {
        is_known: bool,
    },
}

pub struct Sequencer {
    tag: Tag,
    output: File,
    ordered: File,
    /// Held for writing by the thread that takes a flood. No thread waits for it at any other time, since
    /// that would let the writer run ahead.
    turn: RwLock<()>,
    is_flooded: AtomicBool,
    /// The writes since `counted_from`, which is in microseconds after `began`.
    writes: AtomicUsize,
    counted_from: AtomicUsize,
    began: Instant,
}

impl Sequencer {
    /// Starts the threads on `output`, and returns the pipe to read in its place.
    pub fn start(output: File) -> io::Result<(Arc<Self>, File)> {
        let random = || u128::from(RandomState::new().hash_one(0));
        let (reader, writer) = sys::pipe()?;
        sys::set_nonblocking(&reader)?;
        sys::set_pipe_size(&reader, CAPACITY)?;
        let sequencer = Arc::new(Self {
            tag: (random() << 64 | random()).to_ne_bytes(),
            output,
            ordered: writer,
            turn: RwLock::default(),
            is_flooded: AtomicBool::default(),
            writes: AtomicUsize::default(),
            counted_from: AtomicUsize::default(),
            began: Instant::now(),
        });
        let (ready, all_ready) = mpsc::channel::<()>();
        for cpu in 0..thread::available_parallelism()?.get() {
            let mut log = File::options().read(true).custom_flags(sys::O_NONBLOCK).open("/dev/kmsg")?;
            log.seek(SeekFrom::End(0))?;
            let (sequencer, ready) = (sequencer.clone(), ready.clone());
            thread::Builder::new().stack_size(64 << 10).spawn(move || {
                // Without either, the order is only less exact.
                let _ = sys::pin_to_cpu(cpu).and_then(|()| sys::run_before_others(1));
                drop(ready);
                sequencer.pass_on(log)
            })?;
        }
        drop(ready);
        let _ = all_ready.recv();
        Ok((sequencer, reader))
    }

    /// Whether output may be waiting for its batch. A mark follows when that changes back.
    pub fn is_flooded(&self) -> bool {
        self.is_flooded.load(SeqCst)
    }

    /// Parts all that one read has taken. A read of [`CAPACITY`] bytes never ends inside a mark.
    pub fn split<'a>(&self, mut bytes: &'a [u8]) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        let is_mark = |window: &[u8]| window[0] == self.tag[0] && window[..TAG_LEN] == self.tag;
        while let Some(start) = bytes.windows(MARK_LEN).position(is_mark) {
            let number = bytes[start + TAG_LEN..start + MARK_LEN].try_into().expect("a mark ends in 8 bytes");
            let mark = match u64::from_ne_bytes(number) {
                ORDER_LOST => Part::Order { is_known: false },
                ORDER_KNOWN => Part::Order { is_known: true },
                record => Part::LogReached(record),
            };
            parts.extend([Part::Output(&bytes[..start]), mark]);
            bytes = &bytes[start + MARK_LEN..];
        }
        parts.push(Part::Output(bytes));
        parts.retain(|part| !matches!(part, Part::Output([])));
        parts
    }

    /// One CPU's work. It ends with the command's output.
    fn pass_on(&self, mut log: File) -> io::Result<()> {
        let mut record = [0; 8192];
        loop {
            sys::await_event(&self.output, POLLIN)?;
            let turn = self.turn.read();
            if let Some(number) = newest_record(&mut log, &mut record) {
                self.mark(number)?;
            }
            let moved = sys::splice_without_waiting(&self.output, &self.ordered, CAPACITY);
            drop(turn);
            match moved {
                Ok(0) => return Ok(()),
                Ok(_) if self.completes_a_flood() => self.pass_on_in_batches(&mut log, &mut record)?,
                Ok(_) => {}
                // Another CPU's thread has taken it, or the second pipe is full.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    sys::await_event(&self.ordered, POLLOUT)?
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Counts one more write.
    fn completes_a_flood(&self) -> bool {
        if self.writes.fetch_add(1, SeqCst) % FLOOD_WRITES != FLOOD_WRITES - 1 {
            return false;
        }
        let now = self.began.elapsed().as_micros() as usize;
        let took = now.saturating_sub(self.counted_from.swap(now, SeqCst));
        took < FLOOD_WITHIN.as_micros() as usize
    }

    /// Returns when a batch is empty.
    fn pass_on_in_batches(&self, log: &mut File, record: &mut [u8]) -> io::Result<()> {
        let turn = self.turn.write();
        self.is_flooded.store(true, SeqCst);
        loop {
            thread::sleep(BATCH);
            // These bytes were written before any record that the log does not have yet.
            let waiting = sys::unread_bytes(&self.output);
            if let Some(number) = newest_record(log, record) {
                self.mark(ORDER_LOST)?;
                self.mark(number)?;
                self.move_exactly(sys::unread_bytes(&self.output))?;
                self.mark(ORDER_KNOWN)?;
            } else if waiting > 0 {
                self.move_exactly(waiting)?;
            } else {
                break;
            }
        }
        self.is_flooded.store(false, SeqCst);
        drop(turn);
        self.mark(ORDER_KNOWN)
    }

    fn move_exactly(&self, mut bytes: usize) -> io::Result<()> {
        while bytes > 0 {
            match sys::splice_without_waiting(&self.output, &self.ordered, bytes) {
                Ok(moved) => bytes -= moved,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    sys::await_event(&self.ordered, POLLOUT)?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn mark(&self, number: u64) -> io::Result<()> {
        (&self.ordered).write_all(&[&self.tag[..], &number.to_ne_bytes()].concat())
    }
}

/// Reads `log` to its end. Returns the number of the last record, if there were any.
fn newest_record(log: &mut File, record: &mut [u8]) -> Option<u64> {
    let mut newest = None;
    loop {
        match log.read(record) {
            Ok(len) => newest = sequence_number(&record[..len]).or(newest),
            // Records were overwritten. The next read gives the oldest that is left.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(_) => return newest,
        }
    }
}
