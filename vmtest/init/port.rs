//! The line to the host, which also carries the kernel's log.
//!
//! One thread owns the port and never blocks on it: a poll beside a blocking write can lose
//! the wake-up.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::error::{Context, Result};
use crate::health::{self, Health};
use crate::leaks::Kmemleak;
use crate::pending_work::PendingWork;
use crate::sys::{self, POLLHUP, POLLIN, POLLOUT, PollFd};
use crate::visits::Visits;
use crate::watcher::{self, Watcher};
use crate::wire::{self, Bytes, FromGuest, ToGuest};
use crate::writes::Writes;
use crate::{codec, counters, device, processes};

/// With this much unsent, the kernel's log is left in the kernel's buffer.
const BACKLOG: usize = 4 << 20;

pub struct Port {
    device: File,
    /// Only the init has these. The port of a visit leaves the kernel's health to that.
    log: Option<File>,
    pending_work: Option<Rc<PendingWork>>,
    health: Health,
    kmemleak: Option<Kmemleak>,
    visits: Visits,
    /// What the guest's writes must reach before it ends.
    pub writes: Writes,
    pub watcher: Option<Watcher>,
    opened: Instant,
    inbox: Vec<u8>,
    outbox: VecDeque<u8>,
    messages: VecDeque<ToGuest>,
    scratch: Vec<u8>,
    /// The sequence number of the last record that was read from the log.
    newest_record: u64,
    /// While output must keep its exact order: the records, and the messages behind them, that wait for
    /// the output that came first. Each has the number of the newest record at the time.
    held: Option<VecDeque<(u64, FromGuest)>>,
}

impl Port {
    pub fn open() -> Result<Self> {
        let log = File::options().read(true).custom_flags(sys::O_NONBLOCK).open("/dev/kmsg");
        Ok(Self {
            log: Some(log.cannot("open /dev/kmsg")?),
            kmemleak: Kmemleak::prepare(),
            pending_work: Some(PendingWork::watch().into()),
            watcher: Watcher::start()?,
            ..Self::on(device::open()?)
        })
    }

    /// The port of a visit.
    pub fn on(device: File) -> Self {
        Self {
            device,
            log: None,
            pending_work: None,
            health: Health::watch(),
            kmemleak: None,
            visits: Visits::default(),
            writes: Writes::default(),
            watcher: None,
            opened: Instant::now(),
            inbox: Vec::new(),
            outbox: VecDeque::new(),
            messages: VecDeque::new(),
            scratch: vec![0; 64 << 10],
            newest_record: 0,
            held: None,
        }
    }

    pub fn send(&mut self, message: &FromGuest) {
        let mut frame = Vec::new();
        codec::encode(message, &mut frame);
        self.outbox.extend(&frame);
    }

    /// Sends `message` behind all that the kernel has logged, so the host can tell what came first.
    pub fn send_after_log(&mut self, message: FromGuest) {
        let signs = self.health.new_taints();
        self.send_after_log_and(signs, message);
    }

    /// The same, with the look at the kernel's health that costs too much for every message.
    pub fn send_after_checkup(&mut self, message: FromGuest) {
        let signs = self.health.new_signs();
        self.send_after_log_and(signs, message);
    }

    /// The same, after the writes that are on their way, the kernel's pending work, and a scan for leaks if it can make one.
    pub fn send_after_scan(&mut self, for_leaks: bool, message: FromGuest) {
        if self.writes.may_be_pending() {
            self.send(&FromGuest::StillChecking);
            self.flush();
            self.writes.finish().iter().for_each(|loss| self.send(loss));
        }
        if let Some(pending_work) = self.pending_work.clone() {
            pending_work.wait(|| {
                self.send(&FromGuest::StillChecking);
                self.flush();
            });
        }
        let mut signs = Vec::new();
        if let Some(kmemleak) = self.kmemleak.take_if(|_| for_leaks) {
            self.send(&FromGuest::Log { record: Bytes(health::own_record(&kmemleak.end_of_boot)) });
            self.send(&FromGuest::StillChecking);
            self.flush();
            match kmemleak.scan() {
                Ok(()) => self.kmemleak = Some(kmemleak),
                Err(_) => signs.push(health::own_record(wire::LOG_NO_SCAN)),
            }
        }
        signs.extend(self.health.new_signs());
        self.send_after_log_and(signs, message);
    }

    /// The kernel reports a bug before it shows these `signs`. As they have been read before the log is,
    /// none is sent ahead of its report.
    fn send_after_log_and(&mut self, signs: Vec<Vec<u8>>, message: FromGuest) {
        // A kernel that logs faster than we read must not keep us here for good.
        self.forward_log(4 * BACKLOG, u64::MAX);
        for record in signs {
            self.send_or_hold(FromGuest::Log { record: Bytes(record) });
        }
        self.send_or_hold(message);
    }

    fn send_or_hold(&mut self, message: FromGuest) {
        match &mut self.held {
            Some(held) => held.push_back((self.newest_record, message)),
            None => self.send(&message),
        }
    }

    /// Queues log records until none is left, `most_bytes` have been read, or the record `last` has.
    fn forward_log(&mut self, most_bytes: usize, last: u64) {
        let mut bytes = 0;
        while bytes < most_bytes && self.newest_record < last {
            let Some(log) = &mut self.log else { return };
            let record = match log.read(&mut self.scratch) {
                Ok(len) => self.scratch[..len].to_vec(),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => health::own_record(wire::LOG_OVERRUN),
                Err(_) => return,
            };
            bytes += record.len();
            self.newest_record = self.newest_record.max(sequence_number(&record).unwrap_or(0));
            self.send_or_hold(FromGuest::Log { record: Bytes(record) });
        }
    }

    /// From now on, log records are sent only when they are released.
    pub fn hold_log(&mut self) {
        self.held = Some(VecDeque::new());
    }

    /// Sends the log up to the record `last`.
    pub fn release_log_up_to(&mut self, last: u64) {
        self.forward_log(4 * BACKLOG, last);
        self.send_held(last);
    }

    /// Sends what has been read of the log, and reads no more.
    pub fn release_held(&mut self) {
        self.send_held(u64::MAX);
    }

    pub fn stop_holding_log(&mut self) {
        self.release_held();
        self.held = None;
    }

    fn send_held(&mut self, last: u64) {
        let is_due = |(number, _): &(u64, FromGuest)| *number <= last;
        let next =
            |held: &mut VecDeque<_>| if held.front().is_some_and(is_due) { held.pop_front() } else { None };
        while let Some((_, message)) = self.held.as_mut().and_then(next) {
            self.send(&message);
        }
    }

    /// Waits for the next message that the port does not answer itself.
    pub fn receive(&mut self) -> Result<ToGuest> {
        loop {
            match self.next_message() {
                Some(message) => return Ok(message),
                None => self.wait(&mut Vec::new(), None)?,
            }
        }
    }

    /// Waits for `Go`. Other messages are kept.
    pub fn await_go(&mut self) -> Result<()> {
        while !self.messages.contains(&ToGuest::Go) {
            self.wait(&mut Vec::new(), None)?;
        }
        Ok(())
    }

    pub fn next_message(&mut self) -> Option<ToGuest> {
        self.messages.pop_front()
    }

    /// Serves the port until it, or one of `others`, has something to do, or `limit` has passed.
    pub fn wait(&mut self, others: &mut Vec<PollFd>, limit: Option<Duration>) -> Result<()> {
        self.flush();
        let watch = |file: &File, events| PollFd { fd: file.as_raw_fd(), events, revents: 0 };
        others.push(watch(&self.device, if self.outbox.is_empty() { POLLIN } else { POLLIN | POLLOUT }));
        if self.outbox.len() < BACKLOG {
            others.extend(self.log.iter().map(|log| watch(log, POLLIN)).chain(self.visits.awaited()));
        }
        sys::poll(others, limit.map_or(-1, |limit| limit.as_millis() as i32 + 1)).cannot("wait")?;
        let ready =
            |file: &File| others.iter().find(|fd| fd.fd == file.as_raw_fd()).map_or(0, |fd| fd.revents);
        let (device, log) = (ready(&self.device), self.log.as_ref().map_or(0, ready));
        if log != 0 {
            self.forward_log(BACKLOG.saturating_sub(self.outbox.len()), u64::MAX);
        }
        self.visits.carry(&mut self.scratch).iter().for_each(|message| self.send(message));
        if device & POLLHUP != 0 && self.log.is_none() {
            return Err("the visitor has left".into());
        } else if device & POLLIN != 0 {
            self.read_messages()?;
        } else if device & POLLHUP != 0 {
            // The host's end is not open yet, and a hang-up cannot be waited out with poll.
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            match self.device.write(self.outbox.as_slices().0) {
                Ok(len @ 1..) => drop(self.outbox.drain(..len)),
                _ => return,
            }
        }
    }

    fn read_messages(&mut self) -> Result<()> {
        while let Ok(len @ 1..) = self.device.read(&mut self.scratch) {
            self.inbox.extend_from_slice(&self.scratch[..len]);
        }
        let inbox = std::mem::take(&mut self.inbox);
        let mut rest = &inbox[..];
        while let Some(message) = codec::decode(&mut rest).map_err(|_| "the host sent a garbled message")? {
            match message {
                ToGuest::Ping => self.send_after_checkup(FromGuest::Pong),
                ToGuest::CheckUp { for_leaks } => self.send_after_scan(for_leaks, FromGuest::Pong),
                ToGuest::ReadClock => {
                    self.send(&FromGuest::Clock { nanos: self.opened.elapsed().as_nanos() as u64 });
                }
                ToGuest::TakeCounts { files } => {
                    counters::take(&files).iter().for_each(|answer| self.send(answer));
                }
                ToGuest::TakeChanges => {
                    self.watcher
                        .as_ref()
                        .map(Watcher::take_changes)
                        .iter()
                        .flatten()
                        .for_each(|answer| self.send(answer));
                }
                ToGuest::Visit { id, data } => {
                    self.visits.take(id, &data.0).iter().for_each(|answer| self.send(answer))
                }
                ToGuest::FindKernelText => self.send(&watcher::kernel_text()),
                ToGuest::ListProcesses => {
                    self.send_after_log(FromGuest::Processes { listing: processes::list() });
                }
                // The 4 keeps the kernel from logging it.
                ToGuest::ForgetFiles => {
                    ["4", "2"].iter().for_each(|bits| drop(fs::write("/proc/sys/vm/drop_caches", bits)))
                }
                other => self.messages.push_back(other),
            }
        }
        self.inbox = rest.to_vec();
        Ok(())
    }
}

/// The second field of a record of `/dev/kmsg`.
pub fn sequence_number(record: &[u8]) -> Option<u64> {
    std::str::from_utf8(record.split(|byte| *byte == b',').nth(1)?).ok()?.parse().ok()
}
