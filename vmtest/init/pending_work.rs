//! Waits for the work that a command has left pending in the kernel, since a fault in that is its doing too.

use std::collections::HashSet;
use std::fs;
use std::fs::File;
use std::io::{Read, Seek};
use std::time::{Duration, Instant};

use crate::timers::{Timer, Timers};
use crate::{processes, sys};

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
/// How the functions start of the high-resolution timers that serve the scheduler, perf and the clocks of processes.
const PRECISE_HOUSEKEEPING: [&str; 10] = [
    "dl_",
    "hrtick",
    "inactive_task_",
    "it_real_fn",
    "perf_",
    "posix_timer_",
    "sched_",
    "tick_",
    "timerfd_",
    "watchdog_",
];
/// It ends the sleep of a process, or of a module's thread.
const PRECISE_SLEEP: &str = "hrtimer_wakeup";
/// RCU's thread sleeps for up to so many ticks during every grace period. A long sleep may be far overdue.
const NAP: u64 = 5;

pub struct PendingWork {
    /// `None` in a kernel that does not show them.
    timers: Option<Timers>,
    housekeeping: Vec<u64>,
    /// The timers that were pending after the boot. They go on for good.
    periodic: HashSet<u64>,
    /// The functions of the high-resolution timers that were.
    precise_periodic: HashSet<String>,
    /// It is held open, as the command may unmount `/proc`.
    precise_list: Option<File>,
}

impl PendingWork {
    /// Reading the kernel's symbols is slow, so this comes before the snapshot.
    pub fn watch() -> Self {
        let (timers, housekeeping) = Timers::open(&HOUSEKEEPING).unzip();
        let periodic = timers.iter().flat_map(Timers::pending).map(|timer| timer.address).collect();
        let precise_list = File::open("/proc/timer_list").ok();
        let functions = precise_timers(&precise_list).into_iter().map(|(function, _)| function);
        let precise_periodic = functions.filter(|function| function != PRECISE_SLEEP).collect();
        Self {
            timers,
            housekeeping: housekeeping.unwrap_or_default(),
            periodic,
            precise_periodic,
            precise_list,
        }
    }

    /// Waits for each timer that is due within five seconds, also if it is started only meanwhile, and for work that is running. `announce` is called
    /// before any wait.
    pub fn wait(&self, mut announce: impl FnMut()) {
        // An idle CPU keeps the memory map of its last process, which is checked only when it lets go.
        let _ = sys::visit_each_cpu();
        let start = Instant::now();
        let may_hide_work = self.timers.is_none() && has_foreign_module();
        let mut end = start + if may_hide_work { HORIZON + TO_RUN } else { Duration::ZERO };
        let last_tick = self
            .timers
            .as_ref()
            .map(|timers| timers.now() + 1 + HORIZON.div_duration_f64(sys::tick()) as u64);
        loop {
            if last_tick.is_some_and(|last| self.is_any_due_by(last))
                || self.is_any_precise_one_due_in(HORIZON.checked_sub(start.elapsed()))
            {
                end = end.max(Instant::now() + TO_RUN);
            }
            let is_over = end <= Instant::now();
            if is_over && !processes::is_the_kernel_at_work(has_foreign_module()) || start.elapsed() > LATEST
            {
                return;
            }
            announce();
            std::thread::sleep(if is_over { BETWEEN_LOOKS / 20 } else { BETWEEN_LOOKS });
        }
    }

    fn is_any_precise_one_due_in(&self, time: Option<Duration>) -> bool {
        let is_routine = |function: &String| match &function[..] {
            PRECISE_SLEEP => !has_foreign_module(),
            of_a_module if of_a_module.ends_with(']') => false,
            _ => {
                self.precise_periodic.contains(function)
                    || PRECISE_HOUSEKEEPING.iter().any(|start| function.starts_with(start))
            }
        };
        precise_timers(&self.precise_list)
            .iter()
            .any(|(function, left)| Some(*left) <= time && !is_routine(function))
    }

    fn is_any_due_by(&self, tick: u64) -> bool {
        let Some(timers) = &self.timers else { return false };
        let now = timers.now();
        let is_routine = |timer: &Timer| {
            let is_nap = timer.is_sleep && timer.expires.abs_diff(now) <= NAP;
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

/// The function of each high-resolution timer, and how long it has yet to run. `/proc/timer_list` has two lines for each:
/// ` #0: <ADDRESS>, FUNCTION, S:01` and ` # expires at … nsecs [in SOONEST to LATEST nsecs]`.
fn precise_timers(file: &Option<File>) -> Vec<(String, Duration)> {
    let mut list = String::new();
    let _ = file.as_ref().map(|mut file| file.rewind().and_then(|()| file.read_to_string(&mut list)));
    let timer = |(first, second): (&str, &str)| {
        let function = first.strip_prefix(" #")?.split(", ").nth(1)?;
        let nanos: i64 = second.split_once("[in ")?.1.split(' ').next()?.parse().ok()?;
        Some((function.to_owned(), Duration::from_nanos(nanos.max(0) as u64)))
    };
    list.lines().zip(list.lines().skip(1)).filter_map(timer).collect()
}
