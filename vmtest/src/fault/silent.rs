//! The signs of trouble that come with no report that we know: a taint, or a stack by itself.

use std::collections::VecDeque;

use super::headline::{Headline, Severity};
use super::unmarked;
use crate::kmsg::Line;

/// A dump's own heading takes about six lines, and what it is for comes before those.
const LINES_BEFORE_A_DUMP: usize = 16;
const MAX_NOTES: usize = 8;

/// The taints that the reports so far account for. The kernel sets each only once.
#[derive(Default)]
pub struct Taints {
    explained: Vec<char>,
}

impl Taints {
    pub fn note_report(&mut self, headline: &Headline) {
        let explains = [
            ('W', true),
            ('B', headline.label.starts_with("BUG")),
            ('D', headline.severity >= Severity::Oops),
            ('L', headline.severity >= Severity::LockUp),
        ];
        for (letter, is_explained) in explains {
            if is_explained && !self.explained.contains(&letter) {
                self.explained.push(letter);
            }
        }
    }

    /// The title of the fault that a taint with this letter is, unless a report has told of it.
    pub fn title_for(&self, letter: char) -> Option<String> {
        let meaning = match letter {
            _ if self.explained.contains(&letter) => return None,
            'W' => "a warning",
            'B' => "bad memory",
            'D' => "an oops",
            _ => "a lock-up",
        };
        Some(format!("the kernel is tainted by {meaning} ({letter})"))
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
