//! Tests that are other people's programs: each is run, and its verdicts are read from what it prints.

mod dialect;
mod tap;
mod watch;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use kernbed_results::Status;
use serde::{Deserialize, Serialize};

pub use self::dialect::Dialect;
use crate::agent::process::order;
use crate::agent::record;
use crate::error::During;
use crate::{Error, Result, skip, subtest};

/// How a failure begins that a kernel fault, and not the program, has brought on a subtest.
pub const FAULT_PREFIX: &str = "kernel fault: ";

/// A command to run as a test.
#[doc(hidden)]
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Program {
    /// Without what selects the test.
    pub command: Vec<String>,
    pub dir: PathBuf,
    pub dialect: Dialect,
    pub allowed_faults: Vec<String>,
}

/// A verdict that a program has printed.
#[derive(Debug, Default, PartialEq)]
struct Reported {
    name: String,
    /// `Pass`, `Fail` or `Skip`.
    status: Status,
    reason: String,
    inner: Vec<Reported>,
}

impl Reported {
    fn new(name: &str, status: Status, reason: &str) -> Self {
        Self { name: name.into(), status, reason: reason.into(), inner: Vec::new() }
    }

    /// Makes it a verdict of ours. `faults` are the titles of those that came while it ran.
    fn replay(self, faults: Vec<String>) -> Result<()> {
        // So kselftest's runner tells of a time limit, and of a signal.
        let was_cut_short = self.reason.contains("TIMEOUT")
            || self
                .reason
                .split_once("exit=")
                .is_some_and(|(_, code)| code.parse().is_ok_and(|code: u32| code > 128));
        let explained = !was_cut_short && self.inner.iter().any(|inner| inner.status == Status::Fail);
        for inner in self.inner {
            subtest(format!("{:.200}", inner.name), || inner.replay(Vec::new()));
        }
        if self.status == Status::Fail && !explained {
            record::fail("", 0, format_args!("{}", self.reason));
        }
        faults.iter().for_each(|title| record::fail("", 0, format_args!("{FAULT_PREFIX}{title}")));
        if self.status == Status::Skip {
            skip!("{}", self.reason);
        }
        Ok(())
    }
}

impl Program {
    /// In a test's process.
    pub(crate) fn run(&self) -> Result<()> {
        let (test, filter) =
            order().map(|order| (&order.test[..], order.subtests.clone())).unwrap_or_default();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).current_dir(&self.dir);
        let _lists = self.dialect.select(&mut command, test, &filter)?;
        let mut reader = self.dialect.reader(test);
        let watched = Some(&self.allowed_faults[..]).filter(|_| self.dialect == Dialect::Tap);
        let status = watch::run(command, watched, &mut |line, faults| {
            if let Some(reported) = reader.take(line) {
                subtest(format!("{:.200}", reported.name), || reported.replay(faults()));
            }
        });
        let status = status.during(format_args!("running {}", self.command[0])).map_err(Error::nowhere)?;
        reader.finish(status, record::failures() > 0).replay(Vec::new())
    }
}

/// The verdict that an exit status gives by itself.
fn by_status(status: ExitStatus) -> Reported {
    match (status.code(), status.signal().and_then(|signal| nix::sys::signal::Signal::try_from(signal).ok()))
    {
        (Some(0), _) => Reported::new("", Status::Pass, ""),
        (Some(code), _) => Reported::new("", Status::Fail, &format!("it exited with status {code}")),
        (None, signal) => Reported::new(
            "",
            Status::Fail,
            &format!("killed by {}", signal.map_or("a signal", |signal| signal.as_str())),
        ),
    }
}
