//! The test binary's other half: in the guest it takes orders, and forks once for each test.

mod crash;
mod leaks;
pub mod process;
pub mod record;
mod strays;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, ForkResult, Pid};

use self::leaks::Inventory;
use self::record::{CHANNEL, Channel, Record, Tally, channel};
use crate::protocol::{self, Ending, Kind, Order, Request};
use crate::registry::{self, Selftest, Work};
use crate::{snapshots, sys};

/// Out of the way of tests that count on their descriptors' being the lowest free ones.
const CHANNEL_FD: i32 = 200;

/// Serves requests from standard input until it ends.
pub fn serve(key: &str) -> io::Result<()> {
    let requests = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    unistd::dup2_stdin(File::options().read(true).custom_flags(libc::O_NOCTTY).open("/dev/null")?)?;
    unistd::dup2_stderr(io::stdout())?;
    open_channel(key)?;
    // So that whatever a test leaves running becomes our child.
    nix::sys::prctl::set_child_subreaper(true)?;
    let exits = Exits::new()?;
    let own_fds = [requests.get_ref().as_raw_fd(), exits.0.as_raw_fd()];
    Record::new(Kind::Hello).field(protocol::binary_identity()).send();

    for request in requests.lines() {
        match serde_json::from_str(&request?)? {
            Request::Run(order) => run(&order, &exits, own_fds)?,
            Request::Settle { millis } => {
                sys::flush_deferred_work();
                std::thread::sleep(Duration::from_millis(millis));
                Record::new(Kind::Settled).send();
            }
        }
    }
    Ok(())
}

fn open_channel(key: &str) -> io::Result<()> {
    let size = NonZeroUsize::new(size_of::<Tally>()).expect("a tally has fields");
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping that is never unmapped. It is zeroed, which is a valid `Tally`.
    let tally = unsafe { mmap_anonymous(None, size, access, MapFlags::MAP_SHARED)?.cast::<Tally>().as_ref() };
    let marker = protocol::marker(key).as_bytes().try_into().map_err(io::Error::other)?;
    let fd = fcntl(io::stdout(), FcntlArg::F_DUPFD_CLOEXEC(CHANNEL_FD))?;
    CHANNEL.get_or_init(|| Channel { fd, marker, tally });
    Ok(())
}

fn run(order: &Order, exits: &Exits, own_fds: [i32; 2]) -> io::Result<()> {
    let test = match &order.work {
        Some(work) => Selftest::given(order.test.clone(), work.clone()),
        None => order
            .place
            .and_then(|place| registry::TESTS.get(place))
            .or_else(|| registry::linked().iter().copied().find(|test| test.name == order.test))
            .filter(|test| test.name == order.test)
            .ok_or_else(|| io::Error::other("no such test"))?,
    };
    let tally = channel().tally;
    tally.failures.store(0, Ordering::SeqCst);
    tally.ending.store(Ending::Unfinished as u32, Ordering::SeqCst);
    let before = order.check_leaks.then(Inventory::take);
    let start = Instant::now();
    // SAFETY: the agent has one thread, so the child inherits no lock that is held.
    let pid = match unsafe { unistd::fork() }? {
        ForkResult::Child => process::run(test, order, own_fds),
        ForkResult::Parent { child } => child,
    };
    let deadline = order.timeout_millis.and_then(|millis| start.checked_add(Duration::from_millis(millis)));
    let status = exits.wait_for(pid, deadline);
    let duration = start.elapsed();
    if status.is_none() {
        abort(pid, exits);
    }
    // Another project's program is judged by its own rules.
    let must_tidy_up = status.is_some() && !matches!(order.work, Some(Work::Program(_)));
    for stray in strays::end_all(exits).iter().filter(|_| must_tidy_up) {
        Record::new(Kind::Stray).field(stray).send();
    }
    // The pipe's flags are shared with the tests, and one may have changed them.
    // SAFETY: the channel's descriptor is never closed in this process.
    fcntl(unsafe { BorrowedFd::borrow_raw(channel().fd) }, FcntlArg::F_SETFL(OFlag::empty()))?;
    for leak in before.iter().flat_map(Inventory::leaks) {
        Record::new(Kind::Leak).field(leak).send();
    }
    snapshots::send_pending();
    Record::new(Kind::End)
        .field(status.map_or("timeout".into(), |status| status.to_string()))
        .field(record::failures())
        .field(tally.ending.load(Ordering::SeqCst))
        .field(duration.as_micros())
        .send();
    Ok(())
}

/// Shows where a test that is out of time has got to, in the kernel and in its own code.
fn abort(pid: Pid, exits: &Exits) {
    for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().take(16) {
        let stack = fs::read_to_string(task.path().join("stack")).unwrap_or_default();
        let frames: String =
            stack.lines().filter_map(|line| Some(format!("  {}\n", line.split_once("] ")?.1))).collect();
        if !frames.is_empty() {
            let text = format!("thread {} waits in the kernel:\n{frames}", task.file_name().display());
            let _ = unistd::write(io::stdout(), text.as_bytes());
        }
    }
    let _ = kill(pid, crash::SHOW_STACK);
    exits.wait_for(pid, Some(Instant::now() + Duration::from_secs(2)));
}

/// Becomes readable when a child has exited.
struct Exits(SignalFd);

impl Exits {
    fn new() -> nix::Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
        signals.thread_block()?;
        SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).map(Self)
    }

    /// Waits for any child to exit. Returns `false` if the deadline came first.
    fn wait(&self, deadline: Option<Instant>) -> bool {
        if sys::await_readable(self.0.as_fd(), deadline) == Ok(false) {
            return false;
        }
        if self
            .0
            .read_signal()
            .is_ok_and(|info| info.is_some_and(|info| info.ssi_signo == Signal::SIGTERM as u32))
        {
            // The runner has gone. Without a VM to end, it is for us to end what the test started.
            strays::end_all(self);
            sys::exit_now(1);
        }
        true
    }

    /// The wait status of `pid`, unless the deadline comes first. Orphans are reaped on the way.
    fn wait_for(&self, pid: Pid, deadline: Option<Instant>) -> Option<i32> {
        loop {
            match sys::reap() {
                Ok(Some((child, status))) if child == pid => return Some(status),
                Ok(Some(_)) => {}
                _ if self.wait(deadline) => {}
                _ => return None,
            }
        }
    }
}
