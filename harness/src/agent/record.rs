//! Sends records to the runner, with no allocation and no lock.

use std::fmt::{self, Display, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::errno::Errno;

use crate::protocol::{HEADER_LEN, Kind, MARKER_LEN, MAX_RECORD};

/// What decides a verdict. It is in memory that the agent and all of a test's processes share, so
/// it holds even if a test closes every descriptor.
#[repr(C)]
pub struct Tally {
    pub failures: AtomicU32,
    /// An [`Ending`](crate::protocol::Ending).
    pub ending: AtomicU32,
}

pub struct Channel {
    pub fd: i32,
    pub marker: [u8; MARKER_LEN],
    pub tally: &'static Tally,
}

/// Set in the agent before it forks any test. Reading it takes no lock.
pub static CHANNEL: OnceLock<Channel> = OnceLock::new();

/// Outside a selftest a failure would go unheard, so it must not be possible to go on.
pub fn channel() -> &'static Channel {
    CHANNEL.get().expect("kernbed's assertions and subtests work only in a #[selftest]")
}

/// A record in the making, on the stack. Text that does not fit is cut, and ends in `...`.
pub struct Record {
    bytes: [u8; MAX_RECORD],
    len: usize,
    fields: u32,
}

impl Record {
    pub fn new(kind: Kind) -> Self {
        let mut bytes = [0; MAX_RECORD];
        bytes[..MARKER_LEN].copy_from_slice(&channel().marker);
        bytes[MARKER_LEN] = kind as u8;
        Self { bytes, len: HEADER_LEN, fields: 0 }
    }

    pub fn field(&mut self, value: impl Display) -> &mut Self {
        if self.fields > 0 {
            self.raw(&[0]);
        }
        self.fields += 1;
        if write!(self, "{value}").is_err() && self.len == MAX_RECORD {
            self.bytes[MAX_RECORD - 3..].fill(b'.');
        }
        self
    }

    /// Adds as many of `bytes` as fit.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        let len = bytes.len().min(MAX_RECORD - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&bytes[..len]);
        self.len += len;
        self
    }

    /// Leaves `errno` as it was.
    pub fn send(&mut self) {
        let errno = Errno::last_raw();
        let fields = (self.len - HEADER_LEN) as u16;
        self.bytes[MARKER_LEN + 1..HEADER_LEN].copy_from_slice(&fields.to_le_bytes());
        let fd = channel().fd;
        // SAFETY: the pointer and length lie within `bytes`. A test may have closed `fd`, which is an error and no more.
        while unsafe { libc::write(fd, self.bytes.as_ptr().cast(), self.len) } < 0
            && matches!(Errno::last(), Errno::EINTR | Errno::EAGAIN)
        {
            // SAFETY: one `pollfd`, which outlives the call.
            unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }, 1, -1) };
        }
        Errno::set_raw(errno);
    }
}

impl Write for Record {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (index, part) in text.split('\0').enumerate() {
            self.raw(if index > 0 { b"\\0" } else { b"" }).raw(part.as_bytes());
        }
        if self.len < MAX_RECORD { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Fails the test that is running.
pub fn fail(file: &str, line: u32, message: fmt::Arguments) {
    let errno = Errno::last_raw();
    if CHANNEL.get().is_none() {
        panic!("{message} at {file}:{line}, outside a #[selftest]");
    }
    channel().tally.failures.fetch_add(1, Ordering::SeqCst);
    Record::new(Kind::Failure).field(file).field(line).field(message).send();
    Errno::set_raw(errno);
}

pub fn failures() -> u32 {
    channel().tally.failures.load(Ordering::SeqCst)
}
