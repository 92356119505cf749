//! The host's terminal, as far as a guest's must copy it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::termios::{self, SetArg, Termios};

use crate::wire::{Bytes, Terminal, WindowSize};

pub fn size(fd: impl AsFd) -> Option<WindowSize> {
    let size = rustix::termios::tcgetwinsize(fd).ok()?;
    Some(WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// A terminal like the one at `fd`. Unless ours goes `raw`, it still does the output processing,
/// so the guest's must not.
pub fn describe(fd: &OwnedFd, raw: bool) -> Option<Terminal> {
    let mut modes = libc::termios::from(termios::tcgetattr(fd).ok()?);
    if !raw {
        modes.c_oflag &= !libc::OPOST;
    }
    let flags = [modes.c_iflag, modes.c_oflag, modes.c_cflag, modes.c_lflag].map(u32::to_ne_bytes);
    let bytes = [flags.as_flattened(), &[modes.c_line], &modes.c_cc].concat();
    Some(Terminal { size: size(fd)?, modes: Bytes(bytes) })
}

/// Whether `fd` is a terminal that another job has, so that reading it would stop us.
pub fn in_background(fd: impl AsFd) -> bool {
    nix::unistd::tcgetpgrp(fd).is_ok_and(|group| group != nix::unistd::getpgrp())
}

/// Passes every key through to the guest until it is dropped.
pub struct RawMode {
    fd: OwnedFd,
    before: Termios,
}

impl RawMode {
    pub fn enter(fd: OwnedFd) -> io::Result<Self> {
        let before = termios::tcgetattr(&fd)?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(&fd, SetArg::TCSADRAIN, &raw)?;
        Ok(Self { fd, before })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.fd, SetArg::TCSADRAIN, &self.before);
    }
}
