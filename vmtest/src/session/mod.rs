//! One command in one guest, as a stream of events, with a watch kept on the kernel's health.

mod arrivals;
mod start;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernbed_kernels::Symbols;
use kernbed_kernels::cache::Staging;
use kernbed_messages::{Context, Error, Result, notice};
use serde_json::json;

use crate::counts::{CounterFiles, Gathering};
use crate::coverage::{Coverage, Covered, forget_translations};
use crate::debugger;
use crate::door::Door;
use crate::dump::DumpFile;
use crate::fault::{Fault, Findings, ReportId, Scanner, Severity};
use crate::garbled;
use crate::guest::{Arrival, Control, Guest, Note};
use crate::wire::{Stream, ToGuest};

/// How long an init that is alive may take to answer, on a busy host.
const ANSWER: Duration = Duration::from_secs(5);
/// A report is over when the kernel has been silent this long.
const QUIET: Duration = Duration::from_millis(300);

/// What happens in a session.
#[derive(Debug)]
pub enum SessionEvent {
    /// Answer with [`Control::consumed`], or the command will come to a stop.
    Output(Stream, Vec<u8>),
    /// This many more bytes of input have reached the command's pipe.
    StdinConsumed(u32),
    /// The command has ended, and all its output has arrived.
    Exited {
        /// How it ended.
        status: ExitStatus,
        /// How much of its input it read.
        stdin_read: u64,
    },
    /// The kernel has begun a report. [`Session::findings`] has it, unless it is allowed.
    Fault(ReportId, Severity),
    /// For a command with an exact order: while that is not known, a report may have begun anywhere in the output.
    OrderIsKnown(bool),
    /// The kernel has panicked, locked up, restarted or powered off. The findings say which.
    Died,
    /// The caller's deadline has passed.
    Deadline,
    /// The VM was killed, or did not answer after this signal.
    Abandoned(i32),
    /// One of the host's outputs has been written to its end.
    Flushed,
}

/// A command that runs in a guest. Dropping this ends the VM.
pub struct Session {
    guest: Guest,
    scanner: Scanner,
    /// Events that arrived while we were waiting for something else.
    backlog: VecDeque<SessionEvent>,
    /// Pings that have not been answered.
    pings: u32,
    /// When to give the init up unless it answers, and the signal that made us ask, if one did.
    answer_due: Option<(Instant, Option<i32>)>,
    /// When the report of a lock-up or a panic will be whole.
    locked_up: Option<Instant>,
    has_panicked: bool,
    processes: Option<String>,
    started: bool,
    dead: bool,
    /// While the init waits for late faults or has the kernel look for leaks, no deadline comes before this.
    scan_due: Option<Instant>,
    symbols: Arc<Symbols>,
    working_dir: PathBuf,
    /// The folder of gdb's socket.
    gdb: Option<Staging>,
    /// Whether the init has said where the modules are, and so is ready for gdb.
    has_sections: bool,
    dump: Option<Arc<DumpFile>>,
    /// Counts that have been asked for, and have not all come.
    gathering: Option<Gathering>,
    coverage: Option<Coverage>,
    /// `None` until the command has started.
    door: Option<Door>,
    has_disks: bool,
    lost_writes: Option<Error>,
    /// Whether its QEMU has the fault that [`garbled`] describes.
    may_garble: bool,
}

impl Session {
    /// What `kernbed exec` calls this guest.
    pub fn name(&self) -> Option<&str> {
        self.door.as_ref().map(|door| &door.name[..])
    }

    /// Has it listed with these words, in the place of its command.
    pub fn set_activity(&self, activity: &str) {
        self.door.iter().for_each(|door| door.set_activity(activity));
    }

    /// A handle for other threads.
    pub fn control(&self) -> Control {
        self.guest.control.clone()
    }

    /// The next event. An error means that QEMU or a file server failed, which is no fault of the kernel's.
    pub fn next(&mut self, deadline: Option<Instant>) -> Result<SessionEvent> {
        self.wait_until(deadline, |session| !session.backlog.is_empty())?;
        Ok(self.backlog.pop_front().unwrap_or(if self.dead {
            SessionEvent::Died
        } else {
            SessionEvent::Deadline
        }))
    }

    /// For how long since `start` and the last call the guest was ready to run, and the host did not run it.
    pub fn stolen_time(&mut self, start: Instant) -> Option<Duration> {
        self.guest.stolen_time.take(start)
    }

    /// The kernel's log and faults since the last call. A report in progress is waited for.
    /// If the kernel has died, this is also when it is dumped, or held for gdb.
    pub fn findings(&mut self) -> Findings {
        self.findings_by(None)
    }

    /// The same, where gdb has only until `deadline`.
    pub(crate) fn findings_by(&mut self, deadline: Option<Instant>) -> Findings {
        // The console may have told of a panic that has yet to be confirmed.
        let _ =
            self.wait_until(None, |session| session.answer_due.is_none_or(|(_, signal)| signal.is_some()));
        self.await_end_of_report();
        let mut findings = self.scanner.take();
        self.annotate(&mut findings.faults);
        if !self.dead || self.dump.is_none() && self.gdb.is_none() {
            return findings;
        }
        let (dump, gdb) = (self.dump.take(), self.gdb.take());
        if self.guest.qmp.execute("query-status", json!({})).is_err() {
            notice::say("the machine has gone, so nothing is left for a dump or for gdb");
            return findings;
        }
        if let Some(dump) = dump {
            dump.write(&mut self.guest.qmp, &self.symbols).unwrap_or_else(notice::say);
        }
        if gdb.is_some() {
            debugger::hold(&mut self.guest, &findings.faults, deadline);
        }
        findings
    }

    /// The faults since the last call, repeated ones too. They still count among the findings.
    pub(crate) fn fresh_faults(&mut self) -> Vec<Fault> {
        self.await_end_of_report();
        let mut faults = self.scanner.take_fresh();
        self.annotate(&mut faults);
        faults
    }

    fn await_end_of_report(&mut self) {
        let give_up = Instant::now() + ANSWER;
        while self.scanner.mid_report() && !self.dead && Instant::now() < give_up {
            let before = self.scanner.last_micros();
            let _ = self.wait_until(Some(Instant::now() + QUIET), |session| !session.scanner.mid_report());
            if self.scanner.last_micros() == before {
                break;
            }
        }
    }

    fn annotate(&self, faults: &mut [Fault]) {
        for fault in faults {
            fault.rewrite_report(|report| self.symbols.annotate(report, &self.working_dir));
        }
    }

    /// Has the init look for every sign of the kernel's ill health, as it does when the command ends.
    /// Returns whether it has done so by `deadline`.
    pub fn check_up(&mut self, for_leaks: bool, deadline: Instant) -> bool {
        self.guest.control.send(ToGuest::CheckUp { for_leaks });
        self.pings += 1;
        self.wait_until(Some(deadline), |session| session.pings == 0).unwrap_or(false)
    }

    /// Fails if a report has shown that QEMU has garbled the guest's flags.
    pub fn check_flags(&self) -> Result<()> {
        garbled::check(self.scanner.first_fault().filter(|_| self.may_garble))
    }

    /// Fails if the host has not taken all of the guest's writes. Nothing need have told their writer.
    pub fn check_writes(&mut self) -> Result<()> {
        if self.has_disks && self.guest.has_failed_to_write_to_a_disk() {
            return Err(writes_lost("a disk"));
        }
        self.lost_writes.take().map_or(Ok(()), Err)
    }

    /// Reads these `files` of gcov, and clears the kernel's counters. `None` if the guest gives none by `deadline`.
    pub fn take_counts(&mut self, files: &[PathBuf], deadline: Instant) -> Option<CounterFiles> {
        // A late answer to an earlier request would be taken for this one's.
        if self.gathering.is_some() {
            return None;
        }
        self.gathering = Some(Gathering::begin(&self.guest.control, files));
        let is_whole = |session: &Self| session.gathering.as_ref().is_some_and(Gathering::is_whole);
        self.wait_until(Some(deadline), is_whole).ok()?;
        self.gathering.take_if(|gathering| gathering.is_whole())?.finish()
    }

    /// The lines that have come or run since the last call. `None` if they are not covered, or if the guest does not
    /// answer by `deadline`.
    pub fn take_coverage(&mut self, deadline: Instant) -> Option<Covered> {
        self.coverage.as_ref()?;
        self.guest.control.send(ToGuest::TakeChanges);
        let is_up_to_date = |session: &Self| session.coverage.as_ref().is_some_and(Coverage::is_up_to_date);
        if !self.wait_until(Some(deadline), is_up_to_date).unwrap_or(false) {
            // A late answer would be taken for that to the next request.
            self.coverage = None;
        }
        let (mut covered, blocks) = self.coverage.as_mut()?.take();
        if forget_translations(&mut self.guest, &blocks).is_err() {
            covered.gaps.insert("For some lines, not every test that has run them is named.".into());
        }
        Some(covered)
    }

    /// Stops the CPUs, until gdb continues them.
    pub fn pause(&mut self) -> Result<()> {
        self.guest.qmp.execute("stop", json!({})).map(drop).cannot("stop the guest")
    }

    /// After the command's end, waits for an output to be flushed, and watches the kernel meanwhile.
    /// Returns `false` if the deadline, a signal or a kill came first.
    pub(crate) fn await_flush(&mut self, deadline: Option<Instant>) -> bool {
        if let Some(place) = self.backlog.iter().position(|event| matches!(event, SessionEvent::Flushed)) {
            return self.backlog.remove(place).is_some();
        }
        while let Some(arrival) = self.guest.receive(deadline) {
            match arrival {
                Arrival::Note(note) => return note == Note::Flushed,
                // The command has had its end, so QEMU's changes nothing.
                other if !self.dead => drop(self.take(other)),
                _ => {}
            }
        }
        false
    }

    /// Says what a guest that makes no progress is doing. The kernel may not survive being asked.
    pub fn diagnose(&mut self) -> String {
        self.guest.control.send(ToGuest::ListProcesses);
        let _ = self.wait_until(Some(Instant::now() + ANSWER), |session| session.processes.is_some());
        if let Some(listing) = self.processes.take() {
            return listing;
        }
        if self.dead {
            return String::new();
        }
        // What follows is of our making, so it is no fault, and the scanner must not see it.
        self.read_console();
        self.dead = true;
        for key in *b"lw" {
            let _ = self.guest.qmp.execute("chardev-send-break", json!({ "id": "console" }));
            self.guest.console.type_key(key);
            self.guest.console.settle(QUIET * 2);
        }
        let mut lines = self.guest.console.take_log();
        if !lines.iter().any(|line| line.text.contains("+0x")) {
            let _ = self.guest.qmp.execute("inject-nmi", json!({}));
            self.guest.console.settle(QUIET * 2);
            lines = self.guest.console.take_log();
        }
        let stacks = lines.iter().map(|line| format!("{line}\n"));
        format!("the guest's init does not answer\n{}", stacks.collect::<String>())
    }
}

fn writes_lost(place: impl std::fmt::Display) -> Error {
    Error::infrastructure(format_args!("not all that the guest wrote to {place} has been kept"))
        .help("see that the host's disk has room, and run it again")
}
