//! Standard input that is a pipe or a socket, which others may read after the command.
//!
//! Nothing can be put back there. So the command is sent a copy of what waits, and that is taken only as far as the
//! command has read it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc::Receiver;

use nix::errno::Errno;
use nix::fcntl::{SpliceFFlags, splice, tee};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};
use nix::sys::stat::fstat;

use crate::guest::Control;

/// What a pipe holds by default.
const CHUNK: usize = 64 << 10;

pub fn is_shared(fd: &OwnedFd) -> bool {
    fstat(fd).is_ok_and(|status| [libc::S_IFIFO, libc::S_IFSOCK].contains(&(status.st_mode & libc::S_IFMT)))
}

pub struct SharedInput {
    file: File,
    scratch: (PipeReader, PipeWriter),
    taken: u64,
}

impl SharedInput {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { file, scratch: io::pipe()?, taken: 0 })
    }

    /// Returns at the end of the input, or when `stopped` hangs up. `reads` tells how much the command has read.
    pub fn feed(&mut self, control: &Control, reads: &Receiver<u32>, stopped: &PipeReader) -> io::Result<()> {
        loop {
            let mut fds = [stopped.as_fd(), self.file.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut fds, PollTimeout::NONE);
            if fds[0].any().unwrap_or(true) {
                return Ok(());
            }
            let Some(bytes) = self.read(CHUNK, Taking::Copy)? else { continue };
            if bytes.is_empty() {
                return Ok(());
            }
            let (mut read, sent) = (self.taken, self.taken + bytes.len() as u64);
            control.write(bytes);
            while read < sent {
                let Ok(more) = reads.recv() else { return Ok(()) };
                read += u64::from(more);
            }
            self.take_up_to(sent)?;
        }
    }

    /// `total` counts from the start of the command.
    pub fn take_up_to(&mut self, total: u64) -> io::Result<()> {
        let len = total.saturating_sub(self.taken).min(CHUNK as u64) as usize;
        self.taken = total;
        if len > 0 { self.read(len, Taking::Away).map(drop) } else { Ok(()) }
    }

    /// Never waits, since another reader may have been quicker. `None` if nothing is there yet.
    fn read(&mut self, most: usize, taking: Taking) -> io::Result<Option<Vec<u8>>> {
        let (mut bytes, at_once) = (vec![0; most], SpliceFFlags::SPLICE_F_NONBLOCK);
        let flags = if taking == Taking::Copy { MsgFlags::MSG_PEEK } else { MsgFlags::empty() };
        let len = match recv(self.file.as_raw_fd(), &mut bytes, flags | MsgFlags::MSG_DONTWAIT) {
            Err(Errno::ENOTSOCK) => {
                let len = match taking {
                    Taking::Copy => tee(&self.file, &self.scratch.1, most, at_once),
                    Taking::Away => splice(&self.file, None, &self.scratch.1, None, most, at_once),
                };
                self.scratch.0.read_exact(&mut bytes[..len.unwrap_or(0)])?;
                len
            }
            len => len,
        };
        match len {
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
            len => Ok(Some(bytes[..len?].to_vec())),
        }
    }
}

#[derive(PartialEq)]
enum Taking {
    Copy,
    Away,
}
