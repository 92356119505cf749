//! The lines on which the verifier spends most, counted in its full trace.

use std::collections::BTreeMap;
use std::time::Duration;

use kernbed_agent::{Assignment, During, Result, record};
use nix::sys::signal::{SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use super::loader::Loader;
use crate::annotated::complaint::{instruction_in, line_of};
use crate::annotated::load::FULL_TRACE;

/// So many lines are named.
const MOST_LINES: usize = 5;
/// Under emulation, the trace of a million instructions would take most of a test's time. A signal makes the verifier
/// give up, and libbpf tries five times.
const LONGEST_TRACE: Duration = Duration::from_millis(1500);

/// Interrupts this process for as long as it lives.
fn alarm_clock() -> nix::Result<Timer> {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe {
        sigaction(
            Signal::SIGALRM,
            &SigAction::new(SigHandler::Handler(ignore), SaFlags::SA_RESTART, SigSet::empty()),
        )
    }?;
    let alarm = SigevNotify::SigevSignal { signal: Signal::SIGALRM, si_value: 0 };
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(alarm))?;
    timer.set(Expiration::Interval(LONGEST_TRACE.into()), TimerSetTimeFlags::empty()).map(|()| timer)
}

pub fn record(loader: &mut Loader, program: &str, assignments: &[Assignment]) -> Result<()> {
    let alarms = alarm_clock().during("limiting the time of a trace")?;
    let load = loader.alone(program, assignments, FULL_TRACE)?;
    drop(alarms);

    let mut steps: Vec<u64> = Vec::new();
    for at in load.log.split('\n').filter_map(instruction_in).map(|at| at as usize) {
        steps.resize(steps.len().max(at + 1), 0);
        steps[at] += 1;
    }
    let mut counts = BTreeMap::new();
    for (at, count) in (0..).zip(&steps).filter(|(_, count)| **count > 0) {
        if let Some(line) = line_of(at, &load.source) {
            *counts.entry(line.fields()).or_insert(0) += count;
        }
    }
    let mut lines = Vec::from_iter(counts);
    lines.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (line, count) in lines.into_iter().take(MOST_LINES) {
        record::costly(count, steps.iter().sum(), line);
    }
    Ok(())
}
