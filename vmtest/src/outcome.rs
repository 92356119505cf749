//! How a command ended, and what its kernel had to say.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kernbed_messages::{Error, ErrorKind};

use crate::coverage::Covered;
use crate::fault::Fault;

/// How a command ended, and what its kernel had to say.
#[derive(Clone, Debug)]
#[must_use = "the kernel may have had a fault, whatever the command's status"]
pub struct Outcome {
    pub(crate) status: Option<ExitStatus>,
    pub(crate) stuck: Option<String>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) kernel_log: String,
    /// The titles of the faults that were shown as they happened.
    pub(crate) shown: HashSet<String>,
    pub(crate) covered: Option<Covered>,
}

impl Outcome {
    /// Whether the command exited with 0 *and* the kernel had no fault.
    pub fn success(&self) -> bool {
        self.code() == 0
    }

    /// The status that `kernbed run` exits with: 123 after a kernel fault, else 124 after the
    /// time limit, else 128 + N after signal N, else the command's own.
    pub fn code(&self) -> u8 {
        match self.status {
            _ if !self.faults.is_empty() => 123,
            None => 124,
            Some(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255) as u8,
        }
    }

    /// The command's own status, unless the time limit or the kernel's death came first.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Whether the user has already seen such a report, on the terminal that the guest was handed.
    #[doc(hidden)]
    pub fn has_shown(&self, fault: &Fault) -> bool {
        self.shown.contains(fault.title())
    }

    /// The lines that have run, if they were covered and the guest has lived to tell.
    #[doc(hidden)]
    pub fn covered(&self) -> Option<&Covered> {
        self.covered.as_ref()
    }

    /// Whether the time limit passed.
    pub fn timed_out(&self) -> bool {
        self.stuck.is_some()
    }

    /// If so, what the guest was doing then.
    pub fn activity(&self) -> Option<&str> {
        self.stuck.as_deref()
    }

    /// The faults that the kernel reported, those of its boot included, less the allowed ones.
    /// Each title is there once, and only the first 32 are kept.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// What the kernel logged while the command ran: the first and last 128 KiB.
    pub fn kernel_log(&self) -> &str {
        &self.kernel_log
    }
}

/// The [`Outcome`] of a command, with what it wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub outcome: Outcome,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

/// The error for a command that the guest could not start.
pub(crate) fn exec_failure(errno: i32) -> Error {
    let kind = if errno == libc::ENOENT { ErrorKind::NotFound } else { ErrorKind::NotExecutable };
    Error::new(kind, std::io::Error::from_raw_os_error(errno))
}
