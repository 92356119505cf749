//! The half of a test binary that stays on the host, where no crash of the guest can lose a result.
//!
//! `plan` selects, `schedule` runs each test on a `bed` and emits events, and `front` and
//! `reports` only read them.

mod args;
mod backtrace;
mod bed;
mod blame;
mod front;
mod link;
mod locks;
mod nextest;
mod plan;
mod reports;
mod rerun;
mod schedule;
mod transcript;

use std::process::ExitCode;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use kernbed_results::{Event, Recorder, Run};
use kernbed_vm::internal::Context;
use kernbed_vm::{Error, ErrorKind, Result};
use nix::sys::signal::{self, SigHandler, Signal};
use signal_hook::low_level::emulate_default_handler;

pub use self::args::Args;
use self::front::Feed;
use self::plan::Plan;
use self::reports::Reports;
use crate::protocol::AGENT_FLAG;
use crate::registry::Suite;
use crate::settings::Settings;

/// What libtest exits with for a failure of any kind.
const FAILED: u8 = 101;

static INTERRUPTED_BY: AtomicI32 = AtomicI32::new(0);

/// The `main` of a test binary.
#[doc(hidden)]
pub fn main(suite: Suite) -> ExitCode {
    if let Some(status) = serve_if_agent() {
        return status;
    }
    let passed = match Args::from_environment() {
        Ok(args) => run(suite, args)
            .inspect_err(|error| eprintln!("error: {error}"))
            .is_ok_and(|ending| ending == Ending::Passed),
        Err(error) => error.print().is_ok() && !error.use_stderr(),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::from(FAILED) }
}

/// If this process was started as the runner's agent, does that work and gives its exit status.
#[doc(hidden)]
pub fn serve_if_agent() -> Option<ExitCode> {
    let first = std::env::args_os().nth(1)?;
    let served =
        crate::agent::serve(first.to_str()?.strip_prefix(AGENT_FLAG)?).cannot("serve as the runner's agent");
    Some(
        served
            .inspect_err(|error| eprintln!("error: {error}"))
            .map_or(ExitCode::from(FAILED), |()| ExitCode::SUCCESS),
    )
}

/// How a run ended, all of which has been shown.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Passed,
    Failed,
    CutShort(ErrorKind),
}

/// Lists or runs `suite`.
#[doc(hidden)]
pub fn run(suite: Suite, args: Args) -> Result<Ending> {
    // SAFETY: the default action runs none of our code. With it, `| head` ends us quietly.
    let _ = unsafe { signal::signal(Signal::SIGPIPE, SigHandler::SigDfl) };
    let folder = Settings::enter_callers_folder()?;
    if args.only_lists() {
        return front::list(&suite, &args).map(|()| Ending::Passed);
    }
    let reports = Reports::new(&args)?;
    let plan = Plan::new(suite, args, folder)
        .and_then(|plan| nextest::refuse_retry_after_fault(&plan.blank_run()).map(|()| plan));
    // Even a run that cannot begin must not leave the last one's reports standing.
    let unplanned =
        |error: &Error| drop(reports.write(&Run { error: Some(error.to_string()), ..suite.empty_run() }));
    let plan = Arc::new(plan.inspect_err(unplanned)?);
    let run = plan.blank_run();
    reports.begin(&suite, &run)?;

    // Bounded, so that uncaptured output waits for its reader.
    let (events, received) = mpsc::sync_channel(64);
    forward_interrupts(events.clone())?;
    let scheduled = plan.clone();
    thread::spawn(move || schedule::run(&scheduled, &events));
    let passed = front::show(Feed::new(plan.clone(), Recorder::new(run), received, reports));
    if let signal @ 1.. = INTERRUPTED_BY.load(Ordering::SeqCst) {
        let _ = emulate_default_handler(signal);
    }
    Ok(match (passed?, plan.cut_short.get()) {
        (_, Some(error)) => Ending::CutShort(error.kind()),
        (true, None) => Ending::Passed,
        (false, None) => Ending::Failed,
    })
}

/// Ends the run at the first signal, with its reports whole, and the process at the second.
fn forward_interrupts(events: mpsc::SyncSender<Event>) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGINT, libc::SIGTERM, libc::SIGHUP])
        .cannot("catch Ctrl-C")?;
    thread::spawn(move || {
        for signal in &mut signals {
            if INTERRUPTED_BY.swap(signal, Ordering::SeqCst) != 0 {
                let _ = emulate_default_handler(signal);
            }
            let error =
                format!("interrupted by {}", Signal::try_from(signal).map_or("a signal", Signal::as_str));
            let events = events.clone();
            thread::spawn(move || events.send(Event::Finished { error: Some(error) }));
        }
    });
    Ok(())
}
