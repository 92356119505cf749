//! Recognises the line with which the kernel starts a report.

use kernbed_kernels::arch::ReportWording;

use super::unmarked;
use crate::kmsg::Line;
use crate::wire::{LOG_NO_SCAN, LOG_OVERRUN};

pub const LEAKS: &str = "kmemleak: suspected memory leaks";

/// What a fault means for the kernel that had it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Severity {
    /// It runs on.
    Warning,
    /// It has killed a task, which may have held locks.
    Oops,
    /// A CPU is stuck.
    LockUp,
    /// It is gone.
    Fatal,
}

pub struct Headline {
    /// The start of the title.
    pub label: String,
    /// The function at fault, if this line names it.
    pub function: Option<String>,
    /// Whether the title should name a function, found further down if need be.
    pub has_place: bool,
    pub severity: Severity,
    /// It is one of the reports that have neither `WARNING:` nor `BUG:`.
    pub is_unmarked: bool,
    /// This is the second headline that the kernel prints for one event, where there was a first.
    pub sequel: bool,
}

impl Headline {
    pub fn of(line: &Line, wording: &ReportWording, booted: bool) -> Option<Self> {
        use Severity::{Fatal, LockUp, Oops, Warning};
        let text = line.text.trim_start();
        let equivalent = wording.equivalents.iter().find(|(start, _)| text.starts_with(start));
        let text = equivalent.map_or(text, |(_, of_x86)| of_x86);
        let new = |label: &str, severity, has_place| {
            Some(Self {
                label: label.to_owned(),
                function: None,
                has_place,
                severity,
                is_unmarked: false,
                sequel: false,
            })
        };
        let level = line.kernel_level()?;
        if booted && level == 5 && text.starts_with("Linux version ") {
            return new("the kernel booted a second time", Fatal, false);
        }
        if text.starts_with("kmemleak: ") && text.contains(" new suspected memory leaks") {
            return Some(Self { sequel: true, ..new(LEAKS, Warning, false)? });
        }
        if text.starts_with("kmemleak: unreferenced object ") {
            return new(LEAKS, Warning, true);
        }
        if text.starts_with("BUG: MAX_") && text.ends_with(" too low!") {
            return new("lockdep has run out of room, and is off", Warning, false);
        }
        if text.starts_with("Attempt to release alive unix socket: ") && !text.contains('[') {
            return new("a live socket was released", Warning, false);
        }
        // Other mild lines can start with a name that a process chose, as a segfault's does.
        if level > 4 {
            return None;
        }
        let watchdog =
            text.strip_prefix("watchdog: ").or(text.strip_prefix("NMI watchdog: ")).unwrap_or_default();
        let info = text.trim_start_matches("rcu: ").strip_prefix("INFO: ").unwrap_or_default();
        if let Some(reason) = text.strip_prefix("Kernel panic - not syncing: ") {
            // arm64 puts the kind of oops first.
            let sequel = reason.starts_with("Fatal exception") || reason.contains(": Fatal exception");
            let reason = &reason[reason.find("Fatal exception").unwrap_or(0)..];
            Some(Self { sequel, ..new(&format!("kernel panic: {}", stable(reason)), Fatal, false)? })
        } else if watchdog.starts_with("BUG: soft lockup") {
            new("soft lockup", LockUp, true)
        } else if watchdog.contains("hard LOCKUP") {
            new("hard lockup", LockUp, true)
        } else if info.starts_with("rcu_") && info.contains("stall") {
            new("RCU stall", if info.starts_with("rcu_tasks") { Warning } else { LockUp }, true)
        } else if info.starts_with("task ")
            && (info.contains(" blocked for more than") || info.contains(" blocked in I/O wait"))
        {
            new("hung task", Warning, true)
        } else if info.starts_with("trying to register non-static key") {
            new("lockdep: non-static key", Warning, true)
        } else if let Some(rest) = text.strip_prefix("WARNING: ") {
            // `CPU: 0 PID: 1 at FILE:LINE FUNCTION+…` until Linux 6.18, then `FILE:LINE at FUNCTION+…, CPU#0: …`.
            let from_warn = rest.starts_with("CPU: ") || rest.contains(", CPU#");
            let label = if from_warn { "WARNING".to_owned() } else { format!("WARNING: {}", stable(rest)) };
            Some(Self { function: symbol_in(rest), ..new(&label, Warning, true)? })
        } else if let Some(rest) = text.strip_prefix("BUG: ") {
            let oops = ["kernel NULL pointer", "unable to handle", "TASK stack guard"]
                .iter()
                .any(|start| rest.starts_with(start));
            Some(Self {
                function: symbol_in(rest),
                ..new(&format!("BUG: {}", stable(rest)), if oops { Oops } else { Warning }, true)?
            })
        } else if let Some((_, problem)) = text.strip_prefix("BUG ").and_then(|rest| rest.split_once("): ")) {
            new(&format!("BUG: slab: {}", stable(problem)), Warning, true)
        } else if text.starts_with("BUG ") && text.contains(" qlen ") {
            new("BUG: a driver gave an unknown answer to a packet", Warning, false)
        } else if text.starts_with("kernel BUG at ") || text.starts_with("Kernel BUG at ") {
            new("kernel BUG", Oops, true)
        } else if let Some(rest) = text.strip_prefix("UBSAN: ") {
            new(&format!("UBSAN: {}", stable(rest)), Warning, true)
        } else if text.starts_with("unregister_netdevice: waiting for ") {
            new("leaked net device", Warning, false)
        } else if let Some(label) = unmarked::label_of(text) {
            Some(Self { is_unmarked: true, ..new(label, Warning, true)? })
        } else if text == "reboot: System halted" {
            new("the guest halted", Fatal, false)
        } else if text == LOG_NO_SCAN {
            new("kmemleak is off or out of reach, so a leak may have been missed", Warning, false)
        } else if text == LOG_OVERRUN {
            new("the kernel log overflowed, so a fault may have been lost", Warning, false)
        } else {
            let cause = text.strip_prefix("Oops: ").unwrap_or(text);
            let trap = wording.traps.iter().find(|trap| cause.starts_with(**trap));
            // Every oops counts itself, as in `[#1]`.
            let counted = text.contains(" [#") && (trap.is_some() || text.starts_with("Oops"));
            Some(Self { sequel: true, ..new(trap.unwrap_or(&"Oops"), Oops, true)? }).filter(|_| counted)
        }
    }

    /// Whether this is more of the report that `first` started.
    pub fn continues(&self, first: &Self, first_has_ended: bool) -> bool {
        if self.label == LEAKS {
            return self.sequel && first.label == LEAKS;
        }
        self.sequel
            && first.severity == Severity::Oops
            && (self.severity == Severity::Fatal || !first_has_ended)
    }
}

/// The first `name+0x…/0x…` in `text`, without the offsets or the compiler's suffixes.
pub fn symbol_in(text: &str) -> Option<String> {
    let name = text[..text.find("+0x")?].rsplit([' ', ':']).next()?;
    name.split('.').next().filter(|name| !name.is_empty()).map(str::to_owned)
}

/// The words of `text` that come before any place, address, count or name of a process.
fn stable(text: &str) -> String {
    let ends = [
        " at ",
        " for address",
        ", address",
        ": 0",
        " exitcode",
        "! ",
        " [",
        " (",
        " was hit",
        " on CPU",
        " in process",
    ];
    let mut text = &text[..ends.iter().filter_map(|end| text.find(end)).min().unwrap_or(text.len())];
    if let Some((what, place)) = text.rsplit_once(" in ")
        && (place.contains("+0x") || place.contains('/') || place.contains(" / "))
    {
        text = what;
    }
    let words = text.split(' ').take_while(|word| !word.contains('/') || word.ends_with("-free"));
    let words = words.take_while(|word| {
        !word.starts_with(|first: char| first.is_ascii_digit()) && !word.starts_with("ffff")
    });
    words.collect::<Vec<_>>().join(" ").trim_end_matches([':', ',', '!', '.', ' ']).to_owned()
}
