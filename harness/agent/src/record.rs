//! Sends records to the runner, with no allocation and no lock.

use std::cell::Cell;
use std::fmt::{self, Display, Write};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use kernbed_protocol::{HEADER_LEN, Kind, MARKER_LEN, MAX_RECORD, NO_SUBTEST};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

use crate::tally::Tally;

/// Out of the way of tests that count on their descriptors' being the lowest free ones.
const CHANNEL_FD: i32 = 200;

struct Channel {
    fd: i32,
    marker: [u8; MARKER_LEN],
    tally: &'static Tally,
}

/// Set in the agent before it forks any test. Reading it takes no lock.
static CHANNEL: OnceLock<Channel> = OnceLock::new();

thread_local! {
    /// The id of the innermost subtest that this thread has opened. A signal handler can read it.
    static CURRENT_SUBTEST: Cell<u32> = const { Cell::new(NO_SUBTEST) };
}

/// Makes standard output the line to the runner, which has given us `key`.
pub(crate) fn open_channel(key: &str) -> io::Result<()> {
    let size = NonZeroUsize::new(size_of::<Tally>()).expect("a tally has fields");
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping that is never unmapped. It is zeroed, which is a valid `Tally`.
    let tally = unsafe { mmap_anonymous(None, size, access, MapFlags::MAP_SHARED)?.cast::<Tally>().as_ref() };
    let marker = kernbed_protocol::marker(key).as_bytes().try_into().map_err(io::Error::other)?;
    let fd = fcntl(io::stdout(), FcntlArg::F_DUPFD_CLOEXEC(CHANNEL_FD))?;
    CHANNEL.get_or_init(|| Channel { fd, marker, tally });
    Ok(())
}

/// The pipe's flags are shared with the tests, and one may have changed them.
pub(crate) fn restore_channel() -> nix::Result<()> {
    // SAFETY: the agent never closes the channel's descriptor.
    fcntl(unsafe { BorrowedFd::borrow_raw(channel().fd) }, FcntlArg::F_SETFL(OFlag::empty())).map(drop)
}

/// Outside a selftest a failure would go unheard, so it must not be possible to go on.
fn channel() -> &'static Channel {
    CHANNEL.get().expect("kernbed's assertions and subtests work only in a #[selftest]")
}

pub(crate) fn tally() -> &'static Tally {
    channel().tally
}

pub(crate) fn current_subtest() -> u32 {
    CURRENT_SUBTEST.get()
}

pub(crate) fn set_current_subtest(id: u32) {
    CURRENT_SUBTEST.set(id);
}

/// A record in the making, on the stack. Text that does not fit is cut, and ends in `...`.
pub(crate) struct Record {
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

    /// A file, a number and a text, of which two fit in a record.
    fn source_line(&mut self, (file, number, text): (&str, u32, &str)) -> &mut Self {
        self.field(&file[..file.floor_char_boundary(600)])
            .field(number)
            .field(&text[..text.floor_char_boundary(300)])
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
    let subtest = current_subtest();
    tally().count_failure(subtest);
    let thread = nix::unistd::gettid();
    Record::new(Kind::Failure).field(subtest).field(thread).field(file).field(line).field(message).send();
    Errno::set_raw(errno);
}

/// How many failures the test that is running has had.
pub fn failures() -> u32 {
    tally().failures()
}

/// Says what the verifier went through for the subtest that is open.
pub fn verified(instructions: u64, states: u64, stack: Option<u32>) {
    let mut record = Record::new(Kind::Verified);
    record.field(current_subtest()).field(instructions).field(states);
    if let Some(bytes) = stack {
        record.field(bytes);
    }
    record.send();
}

/// Says that the subtest that is open is of a real program.
pub fn program(lines: usize, unattached: Option<&str>) {
    let mut record = Record::new(Kind::Program);
    record.field(current_subtest()).field(lines);
    if let Some(why) = unattached {
        record.field(why);
    }
    record.send();
}

/// Names a line of that program which the verifier has not seen, and then the condition that hides it, if there is one.
pub fn unseen<'a>(lines: impl IntoIterator<Item = (&'a str, u32, &'a str)>) {
    lines.into_iter().fold(Record::new(Kind::Unseen).field(current_subtest()), Record::source_line).send();
}

/// Names a line of that program on which the verifier has spent so many `instructions`, out of those that were `traced`.
pub fn costly(instructions: u64, traced: u64, line: (&str, u32, &str)) {
    Record::new(Kind::Costly)
        .field(current_subtest())
        .field(instructions)
        .field(traced)
        .source_line(line)
        .send();
}
