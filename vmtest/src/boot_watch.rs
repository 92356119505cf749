//! Follows a boot to its end, for the tests that a kernel runs before it starts its init.

use std::time::{Duration, Instant};

use kernbed_messages::Result;

use crate::accel::Accel;
use crate::counts::{CounterFiles, Gathering};
use crate::fault::{Fault, Scanner};
use crate::guest::{Arrival, Finish};
use crate::idle::Idle;
use crate::kmsg::Line;
use crate::launch::{Launcher, Purpose};
use crate::vm::Vm;
use crate::wire::FromGuest;

/// The console wakes nobody for an ordinary line.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// What a kernel did as it booted.
pub struct WatchedBoot {
    /// Its log, each line with its time in front.
    pub lines: Vec<String>,
    /// Each with the place in `lines` where it began.
    pub faults: Vec<(usize, Fault)>,
    /// How it ended.
    pub end: BootEnd,
    /// What gcov has counted during it, if that was asked for and the kernel has lived to say.
    pub counts: Option<CounterFiles>,
}

/// How a boot has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum BootEnd {
    /// The init has started.
    Ready,
    /// The kernel panicked, restarted or powered off.
    Died,
    /// It was given up.
    OutOfTime,
}

/// `limit_after` sees the text of each line of the console, and may start a new time limit with it.
pub fn watch(
    launcher: &Launcher,
    accel: Accel,
    limit_after: &mut dyn FnMut(&str) -> Option<Duration>,
) -> Result<WatchedBoot> {
    let mut idle = launcher.launch(accel, Purpose::ColdRun, launcher.kernel.arch().machine.no_hotplug)?;
    if idle.guest.qmp.greet().is_err() {
        return Err(launcher.explain(&mut idle, accel, "QEMU did not answer").error);
    }
    let mut since = Instant::now();
    let mut deadline = since.checked_add(launcher.vm.boot_timeout);
    let mut on_console = Vec::new();
    let end = loop {
        let arrival = idle.guest.receive(Some(Instant::now() + BETWEEN_LOOKS));
        for line in idle.guest.console.take_log() {
            if let Some(limit) = limit_after(&line.text) {
                (since, deadline) = (Instant::now(), Instant::now().checked_add(limit));
            }
            on_console.push(line);
        }
        match arrival {
            Some(Arrival::Message(FromGuest::Log { record })) => {
                idle.log.extend(Line::from_record(&record.0))
            }
            Some(Arrival::Message(_)) => break BootEnd::Ready,
            Some(Arrival::Closed) => break BootEnd::Died,
            _ if deadline.is_some_and(|deadline| deadline < Instant::now()) => {
                match idle.guest.stolen_time.take(since) {
                    Some(stolen) => deadline = deadline.map(|deadline| deadline + stolen),
                    None => break BootEnd::OutOfTime,
                }
            }
            _ => {}
        }
    };
    if end == BootEnd::Ready {
        launcher.check_flags(accel, idle.log.clone())?;
        let counts = take_counts(&mut idle, &launcher.vm);
        return Ok(WatchedBoot { counts, ..scan(launcher, idle.log, end) });
    }
    let has_qemu_failed = end == BootEnd::Died && matches!(idle.guest.finish(), Finish::Qemu { .. });
    if has_qemu_failed || on_console.is_empty() {
        return Err(launcher.explain(&mut idle, accel, "it stopped before its init answered").error);
    }
    on_console.extend(idle.guest.console.take_log());
    launcher.check_flags(accel, on_console.clone())?;
    Ok(scan(launcher, on_console, end))
}

fn take_counts(idle: &mut Idle, vm: &Vm) -> Option<CounterFiles> {
    if vm.counter_files.is_empty() {
        return None;
    }
    let mut gathering = Gathering::begin(&idle.guest.control, &vm.counter_files);
    while !gathering.is_whole() {
        gathering.take(idle.await_answer(vm.boot_timeout).ok()?);
    }
    gathering.finish()
}

fn scan(launcher: &Launcher, log: Vec<Line>, end: BootEnd) -> WatchedBoot {
    let mut scanner = Scanner::new(launcher.kernel.arch(), &launcher.vm.allowed_faults);
    let lines = log.iter().map(Line::to_string).collect();
    let mut reports = Vec::new();
    for (place, line) in log.into_iter().enumerate() {
        if scanner.push(line).is_some() {
            reports.push((place, scanner.newest_report()));
        }
    }
    reports.dedup_by_key(|(_, report)| *report);
    let findings = scanner.take();
    let fault_of = |(place, report)| {
        let title = findings.titles.get(&report)?;
        Some((place, findings.faults.iter().rfind(|fault| fault.title() == title)?.clone()))
    };
    WatchedBoot { lines, faults: reports.into_iter().filter_map(fault_of).collect(), end, counts: None }
}
