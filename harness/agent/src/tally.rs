//! The counters that decide a verdict.
//!
//! They are in memory that the agent and all of a test's processes share, so they hold even if a test
//! closes every descriptor.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use kernbed_protocol::{Ending, NO_SUBTEST};

/// A subtest's counter is taken again by the one that begins this many later.
const COUNTERS: u32 = 1 << 17;

/// All zeroes is a valid value.
#[repr(C)]
pub struct Tally {
    failures: AtomicU32,
    /// An [`Ending`].
    ending: AtomicU32,
    subtests_begun: AtomicU32,
    /// The failures of each subtest by its id, and first those of threads that are in none. Only the
    /// pages that are used take memory.
    by_subtest: [AtomicU32; COUNTERS as usize],
}

impl Tally {
    /// Makes it ready for the next test.
    pub fn reset(&self) {
        for counter in [&self.failures, &self.subtests_begun, self.counter(NO_SUBTEST)] {
            counter.store(0, SeqCst);
        }
        self.set_ending(Ending::Unfinished);
    }

    fn counter(&self, subtest: u32) -> &AtomicU32 {
        &self.by_subtest[(subtest % COUNTERS) as usize]
    }

    pub fn count_failure(&self, subtest: u32) {
        self.failures.fetch_add(1, SeqCst);
        self.counter(subtest).fetch_add(1, SeqCst);
    }

    pub fn failures(&self) -> u32 {
        self.failures.load(SeqCst)
    }

    pub fn failures_in(&self, subtest: u32) -> u32 {
        self.counter(subtest).load(SeqCst)
    }

    /// Returns its id.
    pub fn begin_subtest(&self) -> u32 {
        let id = self.subtests_begun.fetch_add(1, SeqCst) + 1;
        self.counter(id).store(0, SeqCst);
        id
    }

    /// Returns its failures, which count for the subtest around it too.
    pub fn end_subtest(&self, id: u32, outer: u32) -> u32 {
        let failures = self.failures_in(id);
        if outer != NO_SUBTEST {
            self.counter(outer).fetch_add(failures, SeqCst);
        }
        failures
    }

    pub fn set_ending(&self, ending: Ending) {
        self.ending.store(ending as u32, SeqCst);
    }

    pub fn ending(&self) -> u32 {
        self.ending.load(SeqCst)
    }
}
