//! Runs a program, passes its output on, and hands each line to a reader.
//!
//! To tell which of a program's tests a kernel fault came in, each line must be read before the
//! program goes on. So then every CPU has a real-time thread that waits for output, and the one on
//! the writer's CPU takes that from it until the line has been dealt with.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, ExitStatus};
use std::sync::{Barrier, Mutex, PoisonError, TryLockError};

use kernbed_vm::internal::Scanner;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{CpuPin, sys};

/// The rest of a longer line is passed on, and not read.
const LONGEST_LINE: usize = 4096;

/// Takes a line, and a way to get the titles of the kernel's faults since it last did.
pub type Take<'a> = &'a mut (dyn FnMut(&str, &mut dyn FnMut() -> Vec<String>) + Send);

struct Reading<'a> {
    line: Vec<u8>,
    log: Option<(File, Scanner)>,
    take: Take<'a>,
}

impl Reading<'_> {
    /// Reads all that there is. Returns whether there may be more.
    fn drain(&mut self, mut output: &PipeReader) -> bool {
        let mut chunk = [0; 16 << 10];
        loop {
            // Only while its line waits in the pipe is the writer held up, so the log is read before that.
            if let Some((log, scanner)) = &mut self.log {
                if poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0) {
                    return true;
                }
                scanner.read_from(log);
            }
            let len = match output.read(&mut chunk) {
                Ok(len @ 1..) => len,
                other => return other.is_err(),
            };
            for piece in chunk[..len].split_inclusive(|byte| *byte == b'\n') {
                let _ = io::stdout().write_all(piece);
                self.line.extend(piece.iter().take(LONGEST_LINE.saturating_sub(self.line.len())));
                if piece.ends_with(b"\n") {
                    self.end_line();
                }
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let mut faults = || {
            let Some((_, scanner)) = &mut self.log else { return Vec::new() };
            scanner.take().faults.iter().map(|fault| fault.title().to_owned()).collect()
        };
        (self.take)(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']), &mut faults);
    }
}

/// With `allowed_faults`, the kernel's log is watched for any others.
pub fn run(mut command: Command, allowed_faults: Option<&[String]>, take: Take) -> io::Result<ExitStatus> {
    let ((output, writer), (stopped, stop)) = (io::pipe()?, io::pipe()?);
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let log = allowed_faults.and_then(|allowed| {
        let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
        let mut scanner = Scanner::new(allowed);
        scanner.booted();
        log.seek(SeekFrom::End(0)).ok().map(|_| (log, scanner))
    });
    let (prompt, readers) =
        (log.is_some(), if log.is_some() { std::thread::available_parallelism()?.get() } else { 1 });
    let (reading, ready) = (Mutex::new(Reading { line: Vec::new(), log, take }), Barrier::new(readers + 1));

    let read = |cpu| {
        let _pin = prompt.then(|| CpuPin::to(cpu).inspect(|_| sys::run_before_others()));
        ready.wait();
        loop {
            let mut fds = [output.as_fd(), stopped.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut fds, PollTimeout::NONE);
            // Sleeping for the lock would give the CPU back to the writer.
            let mut reading = loop {
                match reading.try_lock() {
                    Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                    Err(TryLockError::Poisoned(_)) => return,
                    Ok(reading) => break reading,
                }
            };
            // What the program leaves running may keep the pipe open.
            if !reading.drain(&output) || fds[1].any().unwrap_or(true) {
                return;
            }
        }
    };
    let status = std::thread::scope(|scope| {
        (0..readers).for_each(|cpu| drop(scope.spawn(move || read(cpu))));
        ready.wait();
        let child = writer.try_clone().and_then(|copy| command.stdout(copy).stderr(writer).spawn());
        drop(command);
        let status = child.and_then(|mut child| child.wait());
        drop(stop);
        status
    });
    let mut reading = reading.into_inner().unwrap_or_else(PoisonError::into_inner);
    if !reading.line.is_empty() {
        reading.end_line();
    }
    status
}
