//! Recognises the line with which the kernel starts a report.

use kernbed_kernels::arch::ReportWording;

use super::unmarked;
use crate::kmsg::Line;
use crate::wire::{LOG_NO_SCAN, LOG_OVERRUN};

const LEAKS: &str = "kmemleak: suspected memory leaks";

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

/// The reports that are treated in a way of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// That of the macro `WARN` and its like.
    Warn,
    /// Any other that starts with `WARNING:`. Without a stack it is only a notice.
    WordedWarning,
    /// One whose title starts with `BUG`.
    Bug,
    RcuStall,
    Leak,
    Other,
}

pub struct Headline {
    pub class: Class,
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
    /// One whose title is to name a function after `label`.
    fn placed(label: impl Into<String>, severity: Severity) -> Self {
        Self { has_place: true, ..Self::whole(label, severity) }
    }

    /// One whose title is `label` alone.
    fn whole(label: impl Into<String>, severity: Severity) -> Self {
        let label = label.into();
        Self {
            class: Class::Other,
            label,
            function: None,
            has_place: false,
            severity,
            is_unmarked: false,
            sequel: false,
        }
    }

    pub fn of(line: &Line, wording: &ReportWording, booted: bool) -> Option<Self> {
        use Severity::{Fatal, LockUp, Oops, Warning};
        let text = line.text.trim_start();
        let equivalent = wording.equivalents.iter().find(|(start, _)| text.starts_with(start));
        let text = equivalent.map_or(text, |(_, of_x86)| of_x86);
        let level = line.kernel_level()?;
        if booted && level == 5 && text.starts_with("Linux version ") {
            return Some(Self::whole("the kernel booted a second time", Fatal));
        }
        if text.starts_with("kmemleak: ") && text.contains(" new suspected memory leaks") {
            return Some(Self { class: Class::Leak, sequel: true, ..Self::whole(LEAKS, Warning) });
        }
        if text.starts_with("kmemleak: unreferenced object ") {
            return Some(Self { class: Class::Leak, ..Self::placed(LEAKS, Warning) });
        }
        if text.starts_with("BUG: MAX_") && text.ends_with(" too low!") {
            return Some(Self::whole("lockdep has run out of room, and is off", Warning));
        }
        if text.starts_with("Attempt to release alive unix socket: ") && !text.contains('[') {
            return Some(Self::whole("a live socket was released", Warning));
        }
        // Other mild lines can start with a name that a process chose, as a segfault's does.
        if level > 4 {
            return None;
        }
        let watchdog =
            text.strip_prefix("watchdog: ").or(text.strip_prefix("NMI watchdog: ")).unwrap_or_default();
        let info = text.trim_start_matches("rcu: ").strip_prefix("INFO: ").unwrap_or_default();
        Some(if let Some(reason) = text.strip_prefix("Kernel panic - not syncing: ") {
            // arm64 puts the kind of oops first.
            let sequel = reason.starts_with("Fatal exception") || reason.contains(": Fatal exception");
            let reason = &reason[reason.find("Fatal exception").unwrap_or(0)..];
            Self { sequel, ..Self::whole(format!("kernel panic: {}", stable(reason)), Fatal) }
        } else if watchdog.starts_with("BUG: soft lockup") {
            Self::placed("soft lockup", LockUp)
        } else if watchdog.contains("hard LOCKUP") {
            Self::placed("hard lockup", LockUp)
        } else if info.starts_with("rcu_") && info.contains("stall") {
            let severity = if info.starts_with("rcu_tasks") { Warning } else { LockUp };
            Self { class: Class::RcuStall, ..Self::placed("RCU stall", severity) }
        } else if info.starts_with("task ")
            && (info.contains(" blocked for more than") || info.contains(" blocked in I/O wait"))
        {
            Self::placed("hung task", Warning)
        } else if info.starts_with("trying to register non-static key") {
            Self::placed("lockdep: non-static key", Warning)
        } else if let Some(rest) = text.strip_prefix("WARNING: ") {
            // `CPU: 0 PID: 1 at FILE:LINE FUNCTION+…` until Linux 6.18, then `FILE:LINE at FUNCTION+…, CPU#0: …`.
            let (class, label) = match rest.starts_with("CPU: ") || rest.contains(", CPU#") {
                true => (Class::Warn, "WARNING".into()),
                false => (Class::WordedWarning, format!("WARNING: {}", stable(rest))),
            };
            Self { class, function: symbol_in(rest), ..Self::placed(label, Warning) }
        } else if let Some(rest) = text.strip_prefix("BUG: ") {
            let oopses = ["kernel NULL pointer", "unable to handle", "TASK stack guard"];
            let severity = if oopses.iter().any(|start| rest.starts_with(start)) { Oops } else { Warning };
            let label = format!("BUG: {}", stable(rest));
            Self { class: Class::Bug, function: symbol_in(rest), ..Self::placed(label, severity) }
        } else if let Some((_, problem)) = text.strip_prefix("BUG ").and_then(|rest| rest.split_once("): ")) {
            Self { class: Class::Bug, ..Self::placed(format!("BUG: slab: {}", stable(problem)), Warning) }
        } else if text.starts_with("BUG ") && text.contains(" qlen ") {
            let label = "BUG: a driver gave an unknown answer to a packet";
            Self { class: Class::Bug, ..Self::whole(label, Warning) }
        } else if text.starts_with("kernel BUG at ") || text.starts_with("Kernel BUG at ") {
            Self::placed("kernel BUG", Oops)
        } else if let Some(rest) = text.strip_prefix("UBSAN: ") {
            Self::placed(format!("UBSAN: {}", stable(rest)), Warning)
        } else if text.starts_with("unregister_netdevice: waiting for ") {
            Self::whole("leaked net device", Warning)
        } else if text.contains("[ BUG: Invalid wait context ]") {
            Self {
                class: Class::Bug,
                is_unmarked: true,
                ..Self::placed("BUG: Invalid wait context", Warning)
            }
        } else if let Some(label) = unmarked::label_of(text) {
            Self { is_unmarked: true, ..Self::placed(label, Warning) }
        } else if text == "reboot: System halted" {
            Self::whole("the guest halted", Fatal)
        } else if text == LOG_NO_SCAN {
            Self::whole("kmemleak is off or out of reach, so a leak may have been missed", Warning)
        } else if text == LOG_OVERRUN {
            Self::whole("the kernel log overflowed, so a fault may have been lost", Warning)
        } else {
            let cause = text.strip_prefix("Oops: ").unwrap_or(text);
            let trap = wording.traps.iter().copied().find(|trap| cause.starts_with(trap));
            let label = trap.or(text.starts_with("Oops").then_some("Oops"));
            // Every oops counts itself, as in `[#1]`.
            Self { sequel: true, ..Self::placed(label.filter(|_| text.contains(" [#"))?, Oops) }
        })
    }

    /// Whether this is more of the report that `first` started.
    pub fn continues(&self, first: &Self, first_has_ended: bool) -> bool {
        if self.class == Class::Leak {
            return self.sequel && first.class == Class::Leak;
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
