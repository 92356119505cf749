//! Has the kernel fail one call of a test, through the files that Documentation/fault-injection describes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use kernbed_protocol::{Fallible, Injection};

/// KUnit's cases run in threads that this one starts, and that take its mark.
const MARK_OF_KTHREADD: &str = "/proc/2/make-it-fail";

#[derive(Default)]
pub struct Injections {
    /// The kernel fails a call when its count of them reaches a multiple of the interval, and never resets that count.
    counts: BTreeMap<Fallible, u64>,
}

fn setting(call: Fallible, name: &str) -> std::path::PathBuf {
    let folder = match call {
        Fallible::Slab => "failslab",
        Fallible::UserCopy => "fail_usercopy",
        Fallible::Pages => "fail_page_alloc",
        Fallible::Futex => "fail_futex",
    };
    Path::new("/sys/kernel/debug").join(folder).join(name)
}

fn start_of_the_kernel() -> io::Result<u64> {
    let mut lines = BufReader::new(File::open("/proc/kallsyms")?).lines().map_while(Result::ok);
    let address = lines.find_map(|line| u64::from_str_radix(line.strip_suffix(" T _stext")?, 16).ok());
    address.ok_or_else(|| io::Error::other("the kernel has no symbol _stext"))
}

/// Lets the calls of this process, and of those that it starts, be made to fail. The agent's own never are.
pub fn take_part() -> io::Result<()> {
    fs::write("/proc/self/make-it-fail", "1")
}

pub fn has_failed(injection: &Injection) -> io::Result<bool> {
    Ok(fs::read_to_string(setting(injection.call, "times"))?.trim() == "0")
}

impl Injections {
    pub fn arm(&mut self, Injection { call, below, except, nth }: &Injection) -> io::Result<()> {
        // By default, only the allocations that cannot wait, and none of a single page, are made to fail.
        for name in ["ignore-gfp-wait", "ignore-gfp-highmem", "min-order"] {
            let _ = fs::write(setting(*call, name), "0");
        }
        let start = start_of_the_kernel()?;
        let settings = [
            ("task-filter", 1),
            ("stacktrace-depth", 32),
            ("require-start", start + below.start),
            ("require-end", start + below.end),
            ("reject-start", start + except.start),
            ("reject-end", start + except.end),
            // With an interval of 1, nothing is counted.
            ("interval", if *nth == 1 { 1 } else { self.counts.get(call).unwrap_or(&0) + nth }),
            ("times", 1),
            ("verbose", 2),
            ("probability", 100),
        ];
        settings.iter().try_for_each(|(name, value)| fs::write(setting(*call, name), value.to_string()))?;
        fs::write(MARK_OF_KTHREADD, "1")
    }

    /// Returns whether a call has failed.
    pub fn disarm(&mut self, injection @ Injection { call, nth, .. }: &Injection) -> io::Result<bool> {
        fs::write(setting(*call, "probability"), "0")?;
        fs::write(MARK_OF_KTHREADD, "0")?;
        let has_failed = has_failed(injection)?;
        if *nth > 1 {
            // One is asked for only when the one before it has come.
            *self.counts.entry(*call).or_default() += if has_failed { *nth } else { nth - 1 };
        }
        Ok(has_failed)
    }
}
