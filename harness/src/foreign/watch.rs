//! Runs a program, passes its output on, and hands each line to a reader.
//!
//! To tell which of a program's tests a kernel fault came in, its output and the kernel's log must be
//! put in order. So then every CPU has a real-time thread that waits for output, and the one on the
//! writer's CPU takes that from it until the log has been read. These threads do nothing else: one that
//! slept, if only for a page of its code, would let the writer run ahead.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, ExitStatus};
use std::sync::{Barrier, Mutex, TryLockError};

use kernbed_vm::internal::{Line, Scanner};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{CpuPin, sys};

/// The rest of a longer line is passed on, and not read.
const LONGEST_LINE: usize = 4096;

/// Takes a line, and a way to get the titles of the kernel's faults since it last did.
pub type Take<'a> = &'a mut dyn FnMut(&str, &mut dyn FnMut() -> Vec<String>);

/// The first byte of each message from those threads: a record of the log, output, or the end.
const RECORD: u8 = 0;
const OUTPUT: u8 = 1;
const END: u8 = 2;
const LONGEST_MESSAGE: usize = 16 << 10;

struct Sources {
    output: PipeReader,
    log: Option<File>,
    /// A socket, as sending to it takes no lock that its reader could hold.
    messages: UnixDatagram,
    buffer: Vec<u8>,
}

impl Sources {
    /// Passes on all that there is. Returns whether there may be more.
    fn drain(&mut self) -> bool {
        while poll(&mut [PollFd::new(self.output.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0) {
            if self.read_once() == Some(0) {
                return false;
            }
        }
        true
    }

    /// The writer is held up only while its output waits in the pipe, so the log comes first.
    fn read_once(&mut self) -> Option<usize> {
        while let Some(Ok(len @ 1..)) = self.log.as_mut().map(|log| log.read(&mut self.buffer[1..])) {
            self.send(RECORD, len);
        }
        let len = self.output.read(&mut self.buffer[1..]).ok();
        self.send(OUTPUT, len.unwrap_or(0));
        len
    }

    fn send(&mut self, kind: u8, len: usize) {
        self.buffer[0] = kind;
        let _ = self.messages.send(&self.buffer[..=len]);
    }
}

/// Waits for one of `awaited`, of which the second says to stop, and drains. Returns whether to go on.
fn serve(sources: &Mutex<Sources>, awaited: [BorrowedFd; 2], timeout: PollTimeout) -> bool {
    let mut fds = awaited.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let _ = poll(&mut fds, timeout);
    // Sleeping for the lock would give the CPU back to the writer.
    loop {
        std::thread::yield_now();
        match sources.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            // What the program leaves running may keep the pipe open.
            locked => {
                return locked.is_ok_and(|mut sources| sources.drain()) && !fds[1].any().unwrap_or(true);
            }
        }
    }
}

/// With `allowed_faults`, the kernel's log is watched for any others.
pub fn run(mut command: Command, allowed_faults: Option<&[String]>, take: Take) -> io::Result<ExitStatus> {
    let ((output, writer), (stopped, stop)) = (io::pipe()?, io::pipe()?);
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let log = allowed_faults.and_then(|_| {
        let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
        log.seek(SeekFrom::End(0)).ok().map(|_| log)
    });
    let (prompt, readers) =
        (log.is_some(), if log.is_some() { std::thread::available_parallelism()?.get() } else { 1 });
    let ((messages, arrived), ready) = (UnixDatagram::pair()?, &Barrier::new(readers + 1));
    let ending = messages.try_clone()?;
    let mut sources =
        Sources { output: output.try_clone()?, log, messages, buffer: vec![1; LONGEST_MESSAGE] };
    // Each step is taken once beforehand, which pages its code in.
    sources.read_once();
    let (sources, awaited) = (&Mutex::new(sources), [output.as_fd(), stopped.as_fd()]);
    let read = move |cpu| {
        let _pin = prompt.then(|| CpuPin::to(cpu).inspect(|_| sys::run_before_others()));
        serve(sources, awaited, PollTimeout::ZERO);
        ready.wait();
        while serve(sources, awaited, PollTimeout::NONE) {}
    };
    std::thread::scope(|scope| {
        let running = scope.spawn(move || {
            let status = std::thread::scope(|scope| {
                (0..readers).for_each(|cpu| drop(scope.spawn(move || read(cpu))));
                ready.wait();
                let child = writer.try_clone().and_then(|copy| command.stdout(copy).stderr(writer).spawn());
                drop(command);
                let status = child.and_then(|mut child| child.wait());
                drop(stop);
                status
            });
            ending.send(&[END]).and(status)
        });
        interpret(arrived, allowed_faults.unwrap_or_default(), take);
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn interpret(messages: UnixDatagram, allowed_faults: &[String], take: Take) {
    let (mut scanner, mut line) = (Scanner::new(allowed_faults), Vec::new());
    scanner.booted();
    let mut end_line = |line: Vec<u8>, scanner: &mut Scanner| {
        let mut faults = || scanner.take().faults.iter().map(|fault| fault.title().to_owned()).collect();
        take(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']), &mut faults);
    };
    let mut buffer = vec![0; LONGEST_MESSAGE];
    loop {
        match messages.recv(&mut buffer).map(|len| &buffer[..len]) {
            Ok([RECORD, record @ ..]) => scanner.push_all(Line::from_record(record)),
            Ok([OUTPUT, bytes @ ..]) => {
                for part in bytes.split_inclusive(|byte| *byte == b'\n') {
                    let _ = io::stdout().write_all(part);
                    line.extend(part.iter().take(LONGEST_LINE.saturating_sub(line.len())));
                    if part.ends_with(b"\n") {
                        end_line(std::mem::take(&mut line), &mut scanner);
                    }
                }
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => break,
        }
    }
    if !line.is_empty() {
        end_line(line, &mut scanner);
    }
}
