//! How often a report is rewritten while its run lasts.

use std::time::{Duration, Instant};

/// Writing may take one part in this many of the time, so that a large report does not slow its run.
const SHARE: u32 = 20;

/// Keeps a file close behind what it reports. A small one is written at once, after every change.
#[derive(Default)]
pub struct WritePace {
    has_changed: bool,
    not_before: Option<Instant>,
}

impl WritePace {
    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    /// How long it is until a write is due. That is for ever if nothing has changed.
    pub fn time_left(&self) -> Duration {
        match self.not_before {
            _ if !self.has_changed => Duration::MAX,
            Some(time) => time.saturating_duration_since(Instant::now()),
            None => Duration::ZERO,
        }
    }

    /// Calls `write` if a write is due.
    pub fn write_if_due(&mut self, write: impl FnOnce()) {
        if !self.time_left().is_zero() {
            return;
        }
        let start = Instant::now();
        write();
        *self = Self { has_changed: false, not_before: Some(start + start.elapsed() * SHARE) };
    }
}
