//! Feeds the command's standard input, and tells the host how far that has come.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};

use crate::port::Port;
use crate::sys;
use crate::wire::FromGuest;

pub struct Input {
    file: Option<File>,
    pending: VecDeque<u8>,
    has_ended: bool,
    written: u64,
    reported: u64,
    /// Bytes count only once the command has read them.
    reports_reads: bool,
}

impl Input {
    pub fn new(file: Option<File>, reports_reads: bool) -> io::Result<Self> {
        // Only a pipe of one page wakes its writer just when it has become empty.
        file.iter().filter(|_| reports_reads).try_for_each(|pipe| sys::set_pipe_size(pipe, 1))?;
        Ok(Self { file, pending: VecDeque::new(), has_ended: false, written: 0, reported: 0, reports_reads })
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// The file, if there is something to do once it can be written.
    pub fn awaited(&self) -> Option<&File> {
        self.file.as_ref().filter(|_| !self.pending.is_empty() || self.reported < self.written)
    }

    pub fn deliver(&mut self, port: &mut Port) {
        let Some(file) = &mut self.file else { return };
        while !self.pending.is_empty() {
            let Ok(len) = file.write(self.pending.as_slices().0) else { break };
            self.pending.drain(..len);
            self.written += len as u64;
        }
        let is_due = || !self.reports_reads || self.pending.is_empty() && sys::unread_bytes(file) == 0;
        if self.reported < self.written && is_due() {
            port.send(&FromGuest::StdinConsumed { bytes: (self.written - self.reported) as u32 });
            self.reported = self.written;
        }
        if self.has_ended && self.pending.is_empty() {
            self.file = None;
        }
    }
}
