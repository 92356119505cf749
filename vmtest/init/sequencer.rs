//! Finds out how each write of the command lies among the records of the kernel's log.
//!
//! A program that prints a line, makes the kernel warn and prints another is done before the init
//! has woken up. So each CPU gets a real-time thread that sleeps until there is output. The one on the
//! writer's CPU runs before the writer can go on. If the log has grown, it writes a mark that says how
//! far into a second pipe. Then it moves the output there, and the init reads that pipe at its leisure.
//!
//! The threads share no lock, since one that slept on a lock would let the writer run ahead.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, mpsc};
use std::thread;

use crate::port::sequence_number;
use crate::sys::{self, POLLIN, POLLOUT};

/// A mark is a random tag of this length, and the sequence number of the log's newest record.
const TAG_LEN: usize = 16;
const MARK_LEN: usize = TAG_LEN + 8;
/// The size of the second pipe. Each write takes a page of it, and a burst that fills it is not ordered.
pub const CAPACITY: usize = 1 << 20;

type Tag = [u8; TAG_LEN];

/// What the second pipe holds.
pub enum Part<'a> {
    Output(&'a [u8]),
    /// The records up to this one came before the output that follows.
    LogReached(u64),
}

pub struct Sequencer {
    tag: Tag,
}

impl Sequencer {
    /// Starts the threads on `output`, and returns the pipe to read in its place.
    pub fn start(output: File) -> io::Result<(Self, File)> {
        let random = || u128::from(RandomState::new().hash_one(0));
        let tag = (random() << 64 | random()).to_ne_bytes();
        let (reader, writer) = io::pipe()?;
        let (reader, writer) = (File::from(OwnedFd::from(reader)), File::from(OwnedFd::from(writer)));
        sys::set_nonblocking(&reader)?;
        sys::set_pipe_size(&reader, CAPACITY)?;
        let pipes = Arc::new((output, writer));
        let (ready, all_ready) = mpsc::channel::<()>();
        for cpu in 0..thread::available_parallelism()?.get() {
            let mut log = File::options().read(true).custom_flags(sys::O_NONBLOCK).open("/dev/kmsg")?;
            log.seek(SeekFrom::End(0))?;
            let (pipes, ready) = (pipes.clone(), ready.clone());
            thread::Builder::new().stack_size(64 << 10).spawn(move || {
                // Without either, the order is only less exact.
                let _ = sys::pin_to_cpu(cpu).and_then(|()| sys::run_before_others());
                drop(ready);
                pass_on(&pipes.0, &pipes.1, log, tag)
            })?;
        }
        drop(ready);
        let _ = all_ready.recv();
        Ok((Self { tag }, reader))
    }

    /// Parts all that one read has taken. A read of [`CAPACITY`] bytes never ends inside a mark.
    pub fn split<'a>(&self, mut bytes: &'a [u8]) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        let is_mark = |window: &[u8]| window[0] == self.tag[0] && window[..TAG_LEN] == self.tag;
        while let Some(start) = bytes.windows(MARK_LEN).position(is_mark) {
            let number = bytes[start + TAG_LEN..start + MARK_LEN].try_into().expect("a mark ends in 8 bytes");
            parts.extend([Part::Output(&bytes[..start]), Part::LogReached(u64::from_ne_bytes(number))]);
            bytes = &bytes[start + MARK_LEN..];
        }
        parts.push(Part::Output(bytes));
        parts.retain(|part| !matches!(part, Part::Output([])));
        parts
    }
}

/// One CPU's work. It ends with the command's output.
fn pass_on(output: &File, mut ordered: &File, mut log: File, tag: Tag) -> io::Result<()> {
    let mut record = [0; 8192];
    loop {
        sys::await_event(output, POLLIN)?;
        if let Some(number) = newest_record(&mut log, &mut record) {
            let mut mark = [0; MARK_LEN];
            mark[..TAG_LEN].copy_from_slice(&tag);
            mark[TAG_LEN..].copy_from_slice(&number.to_ne_bytes());
            ordered.write_all(&mark)?;
        }
        match sys::splice_without_waiting(output, ordered) {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            // Another CPU's thread has taken it, or the second pipe is full.
            Err(error) if error.kind() == ErrorKind::WouldBlock => sys::await_event(ordered, POLLOUT)?,
            Err(error) => return Err(error),
        }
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
