//! Waits for the work that a command has left pending in the kernel, since a fault in that is its doing too.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use crate::sys;
use crate::timers::{Timer, Timers};

/// Work that is due later is not waited for.
const HORIZON: Duration = Duration::from_secs(5);
/// The kernel rounds a timer's time up, by as much as an eighth.
const LATEST: Duration = Duration::from_secs(6);
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// For the work itself, once its timer has run out.
const TO_RUN: Duration = Duration::from_millis(100);

/// What the kernel schedules for itself after any command at all.
const HOUSEKEEPING: [&str; 9] = [
    "mix_interrupt_randomness",
    "pool_mayday_timeout",
    "kfree_rcu_monitor",
    "psi_avgs_work",
    "crng_reseed",
    "wb_workfn",
    "wb_update_bandwidth_workfn",
    "blk_stat_timer_fn",
    "blk_rq_timed_out_timer",
];
/// RCU's thread sleeps for up to so many ticks during every grace period.
const NAP: u64 = 5;

pub struct PendingWork {
    /// `None` in a kernel that does not show them.
    timers: Option<Timers>,
    housekeeping: Vec<u64>,
    /// The timers that were pending after the boot. They go on for good.
    periodic: HashSet<u64>,
}

impl PendingWork {
    /// Reading the kernel's symbols is slow, so this comes before the snapshot.
    pub fn watch() -> Self {
        let (timers, housekeeping) = Timers::open(&HOUSEKEEPING).unzip();
        let periodic = timers.iter().flat_map(Timers::pending).map(|timer| timer.address).collect();
        Self { timers, housekeeping: housekeeping.unwrap_or_default(), periodic }
    }

    /// Waits for each timer that is due within five seconds, also if it is started only meanwhile. `announce` is called
    /// before any wait.
    pub fn wait(&self, mut announce: impl FnMut()) {
        let start = Instant::now();
        let may_hide_work = self.timers.is_none() && has_foreign_module();
        let mut end = start + if may_hide_work { HORIZON + TO_RUN } else { precise_timers_end() };
        let last_tick = self
            .timers
            .as_ref()
            .map(|timers| timers.now() + 1 + HORIZON.div_duration_f64(sys::tick()) as u64);
        loop {
            if last_tick.is_some_and(|last| self.is_any_due_by(last)) {
                end = end.max(Instant::now() + TO_RUN);
            }
            if end <= Instant::now() || start.elapsed() > LATEST {
                return;
            }
            announce();
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }

    fn is_any_due_by(&self, tick: u64) -> bool {
        let Some(timers) = &self.timers else { return false };
        let now = timers.now();
        let is_routine = |timer: &Timer| {
            let is_nap = timer.is_sleep && timer.expires <= now + NAP;
            is_nap || self.periodic.contains(&timer.address) || timer.calls_one_of(&self.housekeeping)
        };
        timers.pending().iter().any(|timer| timer.expires <= tick && !is_routine(timer))
    }
}

/// Whether a module from outside the kernel's tree has been loaded, which sets the taint `O`.
fn has_foreign_module() -> bool {
    let taints = fs::read_to_string("/proc/sys/kernel/tainted").unwrap_or_default();
    taints.trim().parse().is_ok_and(|taints: u64| taints & 1 << 12 != 0)
}

/// How long the high-resolution timers of modules and BPF programs take to run out. `/proc/timer_list` has two lines for each:
/// ` #0: <ADDRESS>, FUNCTION [MODULE], S:01` and ` # expires at … nsecs [in 1000 to 1000 nsecs]`.
fn precise_timers_end() -> Duration {
    let list = fs::read_to_string("/proc/timer_list").unwrap_or_default();
    let is_the_commands = |line: &str| line.contains("], S:") || line.contains(" bpf_timer_cb,");
    let time_left =
        |line: &str| line.rsplit_once(" to ")?.1.split(' ').next()?.parse().ok().map(Duration::from_nanos);
    let timers = list.lines().zip(list.lines().skip(1)).filter(|(timer, _)| is_the_commands(timer));
    let due = timers.filter_map(|(_, expiry)| time_left(expiry)).filter(|left| *left <= HORIZON);
    due.max().map_or(Duration::ZERO, |left| left + TO_RUN)
}
