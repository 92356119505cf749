//! Further commands in a guest that runs one already.
//!
//! Each visit has a process of its own, which is this program again. That speaks to its visitor as the init does to the
//! host, and the init only carries the bytes.

use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::sys::{POLLIN, POLLOUT, PollFd};
use crate::wire::{Bytes, FromGuest};

/// The name under which this program serves a visit.
pub const NAME: &str = "kernbed-visit";

#[derive(Default)]
pub struct Visits {
    open: BTreeMap<u32, Visit>,
    /// Bytes may still be on their way to one that has ended.
    newest: u32,
}

struct Visit {
    line: UnixStream,
    unsent: VecDeque<u8>,
}

fn begin() -> std::io::Result<Visit> {
    let (line, theirs) = UnixStream::pair()?;
    [&line, &theirs].iter().try_for_each(|end| end.set_nonblocking(true))?;
    // The init reaps it, as it does any orphan.
    drop(Command::new("/proc/1/exe").arg0(NAME).stdin(OwnedFd::from(theirs)).spawn()?);
    Ok(Visit { line, unsent: VecDeque::new() })
}

impl Visits {
    /// Takes a `Visit` from the host. Returns the answer, if the visit cannot begin.
    pub fn take(&mut self, id: u32, data: &[u8]) -> Option<FromGuest> {
        if data.is_empty() {
            self.open.remove(&id);
        } else if id > self.newest {
            self.newest = id;
            let Ok(visit) = begin() else { return Some(FromGuest::Visit { id, data: Bytes::default() }) };
            self.open.insert(id, visit);
        }
        self.open.get_mut(&id)?.unsent.extend(data);
        None
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd> {
        self.open.values().map(|visit| {
            let events = if visit.unsent.is_empty() { POLLIN } else { POLLIN | POLLOUT };
            PollFd { fd: visit.line.as_raw_fd(), events, revents: 0 }
        })
    }

    /// Moves the bytes that can be moved now, and gives the messages for the host.
    pub fn carry(&mut self, buffer: &mut [u8]) -> Vec<FromGuest> {
        let mut messages = Vec::new();
        self.open.retain(|id, Visit { line, unsent }| {
            let written = line.write(unsent.as_slices().0).unwrap_or(0);
            unsent.drain(..written);
            let len = match line.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                result => result.unwrap_or(0),
            };
            messages.push(FromGuest::Visit { id: *id, data: Bytes(buffer[..len].to_vec()) });
            len > 0
        });
        messages
    }
}
