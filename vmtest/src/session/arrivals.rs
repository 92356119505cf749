//! Takes what comes from a guest, and notices when nothing does.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use kernbed_messages::{Error, Result, notice};
use serde_json::json;

use super::{ANSWER, QUIET, Session, SessionEvent, writes_lost};
use crate::debugger;
use crate::fault::Severity;
use crate::guest::{Arrival, Finish, Note};
use crate::kmsg::Line;
use crate::outcome::exec_failure;
use crate::wire::{FromGuest, ToGuest};

/// How long kmemleak may take, in a large and emulated guest.
const LONGEST_SCAN: Duration = Duration::from_secs(600);
/// How often the file servers are looked at while nothing arrives.
const PULSE: Duration = Duration::from_secs(2);

impl Session {
    /// Takes arrivals until `done` holds, the deadline passes or the kernel dies. Returns `done`.
    pub(super) fn wait_until(
        &mut self,
        deadline: Option<Instant>,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        while !done(self) && !self.dead {
            let (now, deadline) = (Instant::now(), deadline.and(deadline.max(self.scan_due)));
            if deadline.is_some_and(|deadline| deadline <= now) {
                break;
            }
            let timers = [deadline, self.answer_due.map(|(when, _)| when), self.locked_up, Some(now + PULSE)];
            match self.guest.receive(timers.into_iter().flatten().min()) {
                Some(arrival) => self.take(arrival)?,
                None => self.check_timers()?,
            }
        }
        Ok(done(self))
    }

    pub(super) fn take(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::Message(message) => return self.take_message(message),
            Arrival::Closed => return self.explain_disconnect(),
            Arrival::Stopped if self.guest.is_broken() => return self.explain_disconnect(),
            Arrival::Alarm { .. } => self.check_init_answers(None),
            Arrival::Note(Note::Signalled(signal)) => self.check_init_answers(Some(signal)),
            Arrival::Note(Note::Kill) => self.backlog.push_back(SessionEvent::Abandoned(libc::SIGKILL)),
            Arrival::Note(Note::Flushed) => self.backlog.push_back(SessionEvent::Flushed),
            Arrival::Stopped | Arrival::Migration(_) => {}
        }
        Ok(())
    }

    fn take_message(&mut self, message: FromGuest) -> Result<()> {
        match message {
            FromGuest::Log { record } => {
                Line::from_record(&record.0).into_iter().for_each(|line| self.take_line(line))
            }
            FromGuest::Output { stream, data } => {
                self.backlog.push_back(SessionEvent::Output(stream, data.0))
            }
            FromGuest::StdinConsumed { bytes } => self.backlog.push_back(SessionEvent::StdinConsumed(bytes)),
            FromGuest::Order { is_known } => self.backlog.push_back(SessionEvent::OrderIsKnown(is_known)),
            FromGuest::StillChecking => self.scan_due = Some(Instant::now() + LONGEST_SCAN),
            FromGuest::Sections { all } => {
                self.has_sections = true;
                if let Some(dir) = &self.gdb {
                    debugger::write_gdb_script(dir.path(), &all, &self.symbols, &self.working_dir);
                }
            }
            FromGuest::Exited { status, stdin_read } => {
                self.scan_due = None;
                self.backlog
                    .push_back(SessionEvent::Exited { status: ExitStatus::from_raw(status), stdin_read });
            }
            FromGuest::Pong => {
                self.scan_due = None;
                self.pings = self.pings.saturating_sub(1);
                self.answer_due = self.answer_due.filter(|_| self.pings > 0);
            }
            FromGuest::Counts { .. } | FromGuest::Counted { .. } => {
                if let Some(gathering) = &mut self.gathering {
                    gathering.take(message);
                }
            }
            FromGuest::WritesLost { folder, reason } => {
                self.lost_writes = Some(writes_lost(folder.display()).detail(reason));
            }
            FromGuest::Changed { change } => {
                if let Some(coverage) = &mut self.coverage {
                    coverage.add(*change);
                }
            }
            FromGuest::HostMounted
            | FromGuest::Clock { .. }
            | FromGuest::KernelText { .. }
            | FromGuest::Visit { .. } => {}
            FromGuest::Processes { listing } => self.processes = Some(listing),
            FromGuest::Started { overlay } => {
                static ONCE: std::sync::Once = std::sync::Once::new();
                if !overlay {
                    ONCE.call_once(|| notice::say("this kernel has no overlayfs (CONFIG_OVERLAY_FS, or its module), so only new files in /tmp and the --rw folders can be written"));
                }
                self.started = true;
            }
            FromGuest::ExecFailed { errno } => return Err(exec_failure(errno)),
            FromGuest::Failed { reason } => {
                return Err(Error::infrastructure("cannot set the guest up").detail(reason));
            }
            FromGuest::Ready { .. } => {
                self.scanner.add("the kernel booted a second time".into(), String::new(), Severity::Fatal);
                self.dead = true;
            }
        }
        Ok(())
    }

    fn take_line(&mut self, line: Line) {
        if let Some(severity) = self.scanner.push(line) {
            self.backlog.push_back(SessionEvent::Fault(self.scanner.newest_report(), severity));
            self.coverage.iter_mut().for_each(|coverage| coverage.has_oopsed |= severity >= Severity::Oops);
            // A lock-up is left to gdb. A panic is not, as the init may still answer while it is reported.
            self.has_panicked |= severity == Severity::Fatal;
            if self.has_panicked || severity >= Severity::LockUp && self.gdb.is_none() {
                self.locked_up.get_or_insert(Instant::now() + QUIET * 4);
            }
        }
    }

    fn check_init_answers(&mut self, signal: Option<i32>) {
        self.guest.control.send(ToGuest::Ping);
        self.pings += 1;
        let (when, earlier) = self.answer_due.unwrap_or((Instant::now() + ANSWER, None));
        self.answer_due = Some((when, signal.or(earlier)));
    }

    fn check_timers(&mut self) -> Result<()> {
        let now = Instant::now();
        if let Some(said) =
            self.guest.dead_server().filter(|_| self.guest.qmp.execute("query-status", json!({})).is_ok())
        {
            return Err(Error::infrastructure("the guest has lost the host's files").detail(said));
        }
        if self.locked_up.take_if(|when| *when <= now).is_some() {
            if self.has_panicked {
                self.read_console();
            }
            self.scanner.close();
            self.dead = self.scanner.worst() >= Some(Severity::LockUp);
        }
        if let Some((_, signal)) = self.answer_due.take_if(|(when, _)| *when <= now) {
            self.read_console();
            self.scanner.close();
            match signal {
                Some(signal) => self.backlog.push_back(SessionEvent::Abandoned(signal)),
                // gdb may have stopped it.
                None if self.gdb.is_some() => self.dead = self.scanner.worst() == Some(Severity::Fatal),
                None => self.dead = self.scanner.worst() >= Some(Severity::Oops),
            }
        }
        Ok(())
    }

    /// Gives the scanner what the console has, and the init did not live to send.
    pub(super) fn read_console(&mut self) {
        let known = self.scanner.last_micros();
        self.scanner.push_all(self.guest.console.take_log().into_iter().filter(|line| line.micros > known));
    }

    fn explain_disconnect(&mut self) -> Result<()> {
        let finish = self.guest.finish();
        self.dead = true;
        self.read_console();
        self.scanner.close();
        let title = match finish {
            _ if self.scanner.worst() == Some(Severity::Fatal) => return Ok(()),
            Finish::PoweredOff => "the guest powered off",
            Finish::Reset => "the guest restarted",
            Finish::Qemu { status, said } => {
                let how = status.map_or("it stopped, or the guest garbled its line to us".into(), |status| {
                    status.to_string()
                });
                return Err(Error::infrastructure(format_args!("QEMU ended while the command ran ({how})"))
                    .detail(said));
            }
        };
        self.scanner.add(title.into(), String::new(), Severity::Fatal);
        Ok(())
    }
}
