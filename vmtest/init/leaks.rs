//! Has a kernel with kmemleak look for leaks, and write them to its log.

use std::time::{Duration, Instant};
use std::{fs, io};

use crate::wire::LOG_END_OF_BOOT;

const CONTROL: &str = "/sys/kernel/debug/kmemleak";
/// kmemleak passes over the objects that are younger than five seconds.
const YOUNGEST: Duration = Duration::from_millis(5100);

pub struct Kmemleak {
    /// The line of the log by which the host tells the boot's leaks from a command's.
    pub end_of_boot: String,
}

impl Kmemleak {
    /// `None` unless the kernel has it turned on. Each scan from now on logs what it finds, a user's own too.
    pub fn prepare() -> Option<Self> {
        let _ = fs::write("/sys/module/kmemleak/parameters/verbose", "1");
        // That changes nothing, and is refused where kmemleak is off.
        fs::write(CONTROL, "stack=on").ok()?;
        let timers = fs::read_to_string("/proc/timer_list").unwrap_or_default();
        let jiffies = timers.lines().find_map(|line| line.strip_prefix("jiffies: ")).unwrap_or("0");
        Some(Self { end_of_boot: format!("{LOG_END_OF_BOOT}{jiffies}") })
    }

    pub fn scan(&self) -> io::Result<()> {
        let start = Instant::now();
        // An object is reported only once its content is the same as in the scan before.
        fs::write(CONTROL, "scan")?;
        std::thread::sleep(YOUNGEST.saturating_sub(start.elapsed()));
        fs::write(CONTROL, "scan")
    }
}
