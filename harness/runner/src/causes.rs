//! Turns what the system and the kernel have said into the causes that verdicts are made of.

use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kernbed_results::{Cause, Harm};
use kernbed_vm::Fault;
use kernbed_vm::internal::Severity;
use nix::sys::signal::Signal;

/// With these a wrapper says that its child ran out of time, could not start, or died of a signal.
const NO_FAILED_TEST: RangeInclusive<i32> = 124..=192;

/// What a program's end says. With `is_explained`, it has reported the failure that its exit status tells of.
pub fn end_causes(status: Option<ExitStatus>, is_explained: bool) -> Vec<Cause> {
    let Some(status) = status else { return Vec::new() };
    match (status.code(), status.signal()) {
        (Some(0), _) => vec![Cause::Finished],
        (Some(code), _) if is_explained && !NO_FAILED_TEST.contains(&code) => vec![Cause::Finished],
        (Some(code), _) => {
            vec![Cause::ReportedFailure(format!("it exited with status {code}")), Cause::Finished]
        }
        (None, signal) => vec![killed_by(signal.unwrap_or_default())],
    }
}

/// The cause for a process that died of `signal`.
pub fn killed_by(signal: i32) -> Cause {
    Cause::Signal(Signal::try_from(signal).map_or(format!("signal {signal}"), |name| name.to_string()))
}

/// The cause for a test that has brought `fault` about. `late` says that the test had ended by then.
pub fn caused(fault: &Fault, late: bool) -> Cause {
    let harm = match fault.severity() {
        Severity::Warning => Harm::Warned,
        Severity::Oops => Harm::KilledProcess,
        Severity::LockUp | Severity::Fatal => Harm::StoppedKernel,
    };
    Cause::Fault { fault: to_reported_fault(fault), harm, late }
}

/// A fault as results have it, with no owner.
pub fn to_reported_fault(fault: &Fault) -> kernbed_results::Fault {
    kernbed_results::Fault {
        title: fault.title().into(),
        former_title: fault.former_title().map(Into::into),
        report: fault.report().into(),
        owner: None,
    }
}
