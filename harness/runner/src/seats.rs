//! Shares the host between the guests of one run, or of several runs that go on at once.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use kernbed_vm::Vm;

/// How many guests like `vm` the host's free memory can carry.
pub fn guests_that_fit_in_memory(vm: &Vm) -> usize {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kib = memory.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
    let available_mib = kib.and_then(|kib| kib.trim().parse().ok()).unwrap_or(0) / 1024;
    (available_mib / vm.memory_mib.max(1)) as usize
}

/// Counts the guests that exist, and those among them that run tests.
///
/// Each run knows how many of its own guests would suit the host, and waits while that many seats are taken,
/// by whichever run. There may be one more guest, the spare, which starts while the others work.
#[derive(Default)]
pub struct Seats {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    guests: usize,
    at_work: usize,
    wants_a_spare: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// To start a guest, which may be the spare only if `may_be_spare`.
    Start { may_be_spare: bool },
    /// To run tests in a guest that has started.
    Work,
}

/// It is free again when this is dropped.
pub(crate) struct Seat<'a> {
    seats: &'a Seats,
    wanted_for: Use,
}

impl State {
    fn count(&mut self, wanted_for: Use) -> &mut usize {
        match wanted_for {
            Use::Start { .. } => &mut self.guests,
            Use::Work => &mut self.at_work,
        }
    }

    fn has_room(&self, wanted_for: Use, limit: usize) -> bool {
        match wanted_for {
            Use::Start { may_be_spare } => {
                self.guests < limit + usize::from(may_be_spare && self.wants_a_spare)
            }
            Use::Work => self.at_work < limit,
        }
    }
}

impl Seats {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For when more guests are sure to follow the first ones. Until then, a spare would only slow those down.
    pub fn want_a_spare(&self) {
        self.state().wants_a_spare = true;
        self.changed.notify_all();
    }

    /// Waits until fewer than `limit` are taken. `is_wanted` is asked again whenever a seat comes free.
    pub(crate) fn take(
        &self,
        wanted_for: Use,
        limit: usize,
        is_wanted: impl Fn() -> bool,
    ) -> Option<Seat<'_>> {
        let mut state = self.state();
        while is_wanted() {
            if state.has_room(wanted_for, limit) {
                *state.count(wanted_for) += 1;
                return Some(Seat { seats: self, wanted_for });
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        *self.seats.state().count(self.wanted_for) -= 1;
        self.seats.changed.notify_all();
    }
}
