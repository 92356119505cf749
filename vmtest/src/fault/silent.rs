//! The signs of trouble that come with no report that we know: a taint, the end of lockdep, or a stack by itself.

use std::collections::VecDeque;

use super::headline::{Class, Headline, Severity};
use super::unmarked;
use crate::kmsg::Line;
use crate::wire::{LOG_LOCKDEP_OFF, LOG_TAINT};

/// A dump's own heading takes about six lines, and what it is for comes before those.
const LINES_BEFORE_A_DUMP: usize = 16;
const MAX_NOTES: usize = 8;

/// What a look at the kernel's health has found. The kernel shows each only once.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Sign {
    /// By its letter.
    Taint(char),
    LockdepOff,
}

impl Sign {
    pub const ALL: [Self; 5] =
        [Self::Taint('W'), Self::Taint('B'), Self::Taint('D'), Self::Taint('L'), Self::LockdepOff];

    /// If `line` is one of those that we add to the log.
    pub fn of(line: &Line) -> Option<Self> {
        line.kernel_level()?;
        if line.text == LOG_LOCKDEP_OFF {
            return Some(Self::LockdepOff);
        }
        line.text.strip_prefix(LOG_TAINT)?.chars().next().map(Self::Taint)
    }

    /// Whether the kernel shows this sign after such a report.
    pub fn comes_with(self, headline: &Headline, lines: &[Line]) -> bool {
        match self {
            Self::Taint('W') => !headline.is_unmarked,
            Self::Taint('B') => headline.class == Class::Bug,
            Self::Taint('D') => headline.severity >= Severity::Oops,
            Self::Taint(_) => headline.severity >= Severity::LockUp,
            Self::LockdepOff if headline.class == Class::Warn => {
                lines.iter().any(|line| line.text.starts_with("DEBUG_") && line.text.contains("_WARN_ON("))
            }
            Self::LockdepOff => !headline.is_unmarked || headline.class == Class::Bug,
        }
    }

    /// The title of the fault that it is, unless a report has told of it.
    pub fn title(self) -> String {
        let (meaning, letter) = match self {
            Self::LockdepOff => return "lockdep has turned itself off".into(),
            Self::Taint(letter @ 'W') => ("a warning", letter),
            Self::Taint(letter @ 'B') => ("bad memory", letter),
            Self::Taint(letter @ 'D') => ("an oops", letter),
            Self::Taint(letter) => ("a lock-up", letter),
        };
        format!("the kernel is tainted by {meaning} ({letter})")
    }
}

/// Looks for stacks among the lines that belong to no report.
#[derive(Default)]
pub struct StrayDumps {
    recent: VecDeque<String>,
    notes: Vec<String>,
}

impl StrayDumps {
    /// After a pause in the log, what came before explains nothing.
    pub fn forget_recent(&mut self) {
        self.recent.clear();
    }

    pub fn push(&mut self, line: &Line) {
        if !line.text.trim().eq_ignore_ascii_case("Call Trace:") {
            if self.recent.len() == LINES_BEFORE_A_DUMP {
                self.recent.pop_front();
            }
            return self.recent.push_back(line.text.clone());
        }
        let recent = Vec::from(std::mem::take(&mut self.recent));
        if recent.iter().any(|line| unmarked::explains_a_dump(line)) || self.notes.len() == MAX_NOTES {
            return;
        }
        let heading = recent.iter().rposition(|line| line.starts_with("CPU: ")).unwrap_or(recent.len());
        let after = recent[..heading].last().map(|line| format!(", after {line:?}")).unwrap_or_default();
        self.notes.push(format!("the kernel printed a stack that is no fault that kernbed knows{after}"));
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
