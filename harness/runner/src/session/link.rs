//! The line to an agent: in a guest, or under `--no-vm` in a child process.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_vm::internal::{CounterFiles, Covered, Findings, ReportId, Session, SessionEvent, Severity};

/// What a link has to say.
pub enum LinkEvent {
    Bytes(Vec<u8>),
    /// The kernel has begun a report.
    Report(ReportId, Severity),
    /// While it is not, a report may have begun anywhere among the bytes.
    OrderIsKnown(bool),
    /// The agent has ended, in this way.
    AgentGone(String),
    KernelDied,
    Deadline,
}

pub trait Link {
    fn send(&mut self, bytes: Vec<u8>);
    fn next(&mut self, deadline: Option<Instant>) -> Result<LinkEvent>;
    /// The kernel's log and faults since the last call.
    fn findings(&mut self) -> Findings;
    /// Adds to those the faults that cost too much to look for after each test. Returns whether it could.
    fn check_up(&mut self, _for_leaks: bool, _deadline: Instant) -> bool {
        true
    }
    /// Fails if QEMU has garbled the guest's flags.
    fn check_flags(&self) -> Result<()> {
        Ok(())
    }
    /// Fails if the host has not taken all of the guest's writes.
    fn check_writes(&mut self) -> Result<()> {
        Ok(())
    }
    /// Reads these `files` of gcov, and clears the kernel's counters.
    fn take_counts(&mut self, _files: &[PathBuf], _deadline: Instant) -> Option<CounterFiles> {
        None
    }
    /// The lines that have come or run since the last call.
    fn take_coverage(&mut self, _deadline: Instant) -> Option<Covered> {
        None
    }
    /// For how long since `start` and the last call the kernel was ready to run, and the host did not run it.
    fn stolen_time(&mut self, _start: Instant) -> Option<Duration> {
        None
    }
    /// What `kernbed exec` calls its guest.
    fn name(&self) -> Option<&str> {
        None
    }
    /// Has that list it with these words.
    fn set_activity(&self, _activity: &str) {}
    /// What a guest that does not answer is doing.
    fn diagnose(&mut self) -> String {
        String::new()
    }
    /// Stops the kernel until a debugger continues it.
    fn await_debugger(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Link for Session {
    fn send(&mut self, bytes: Vec<u8>) {
        self.control().write(bytes);
    }

    fn next(&mut self, deadline: Option<Instant>) -> Result<LinkEvent> {
        loop {
            return Ok(match Session::next(self, deadline)? {
                SessionEvent::Output(stream, bytes) => {
                    self.control().consumed(stream, bytes.len());
                    LinkEvent::Bytes(bytes)
                }
                SessionEvent::Fault(report, severity) => LinkEvent::Report(report, severity),
                SessionEvent::Exited { status, .. } => LinkEvent::AgentGone(status.to_string()),
                SessionEvent::OrderIsKnown(is_known) => LinkEvent::OrderIsKnown(is_known),
                SessionEvent::Died => LinkEvent::KernelDied,
                SessionEvent::Deadline => LinkEvent::Deadline,
                SessionEvent::StdinConsumed(_) | SessionEvent::Abandoned(_) | SessionEvent::Flushed => {
                    continue;
                }
            });
        }
    }

    fn findings(&mut self) -> Findings {
        Session::findings(self)
    }

    fn check_up(&mut self, for_leaks: bool, deadline: Instant) -> bool {
        Session::check_up(self, for_leaks, deadline)
    }

    fn check_flags(&self) -> Result<()> {
        Session::check_flags(self)
    }

    fn check_writes(&mut self) -> Result<()> {
        Session::check_writes(self)
    }

    fn take_counts(&mut self, files: &[PathBuf], deadline: Instant) -> Option<CounterFiles> {
        Session::take_counts(self, files, deadline)
    }

    fn take_coverage(&mut self, deadline: Instant) -> Option<Covered> {
        Session::take_coverage(self, deadline)
    }

    fn stolen_time(&mut self, start: Instant) -> Option<Duration> {
        Session::stolen_time(self, start)
    }

    fn name(&self) -> Option<&str> {
        Session::name(self)
    }

    fn set_activity(&self, activity: &str) {
        Session::set_activity(self, activity);
    }

    fn diagnose(&mut self) -> String {
        Session::diagnose(self)
    }

    fn await_debugger(&mut self) -> Result<()> {
        self.pause()?;
        say("the kernel is stopped; the test starts when gdb continues it");
        Ok(())
    }
}
