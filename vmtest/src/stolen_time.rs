//! Measures the time in which a guest was ready to run, and the host did not run it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::{Duration, Instant};

/// Less is not worth another wait.
const LEAST: Duration = Duration::from_millis(50);

pub struct StolenTime {
    qemu: u32,
    /// How many nanoseconds each of its threads had waited for a core, when that was last asked.
    waited: HashMap<OsString, u64>,
}

impl StolenTime {
    pub fn of(qemu: u32) -> Self {
        Self { qemu, waited: HashMap::new() }
    }

    /// That of the thread which has waited longest since the last call, but no more than has passed since `start`.
    pub fn take(&mut self, start: Instant) -> Option<Duration> {
        let mut longest = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.qemu)).ok()?.flatten() {
            // The second field, as in Documentation/scheduler/sched-stats.rst.
            let fields = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            let nanos: u64 = fields.split(' ').nth(1).and_then(|field| field.parse().ok()).unwrap_or(0);
            let before = self.waited.insert(thread.file_name(), nanos).unwrap_or(0);
            longest = longest.max(nanos.saturating_sub(before));
        }
        Some(Duration::from_nanos(longest).min(start.elapsed())).filter(|stolen| *stolen >= LEAST)
    }
}
