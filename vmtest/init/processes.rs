//! Describes what the guest is doing, for the report of a hang, and to know when it is idle.

use std::fmt::Write;
use std::fs;
use std::path::Path;

const MAX_THREADS: usize = 64;
const MAX_FRAMES: usize = 12;
const PF_KTHREAD: u64 = 0x20_0000;

/// Every user thread, and every kernel thread that is busy or blocked, with its kernel stack.
pub fn list() -> String {
    let mut listing = String::new();
    let threads = numbered("/proc").into_iter().filter(|pid| *pid != 1).flat_map(|pid| {
        let tids = numbered(format!("/proc/{pid}/task"));
        tids.into_iter().filter_map(move |tid| describe(pid, tid))
    });
    for (count, thread) in threads.enumerate() {
        if count == MAX_THREADS {
            listing.push_str("(and more)\n");
            break;
        }
        listing.push_str(&thread);
    }
    listing
}

/// Whether one of its own threads is running, or ready to. To look for those too that `may_be_blocked` takes longer.
pub fn is_the_kernel_at_work(may_be_blocked: bool) -> bool {
    let is_at_work = |pid: &u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        let flags = stat
            .rsplit_once(") R ")
            .or(stat.rsplit_once(") D "))
            .and_then(|(_, fields)| fields.split(' ').nth(5)?.parse::<u64>().ok());
        flags.is_some_and(|flags| flags & PF_KTHREAD != 0)
    };
    // It counts the threads that are running, of which we are one.
    let is_anyone_else = !fs::read_to_string("/proc/loadavg").unwrap_or_default().contains(" 1/");
    (may_be_blocked || is_anyone_else) && numbered("/proc").iter().rev().any(is_at_work)
}

fn numbered(dir: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn describe(pid: u32, tid: u32) -> Option<String> {
    let read = |file: &str| {
        let bytes = fs::read(format!("/proc/{pid}/task/{tid}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    // Not `cmdline`, which takes a lock that a stuck process may hold.
    let stat = read("stat");
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<_> = fields.split(' ').collect();
    let state = match *fields.first()? {
        "R" => "running",
        "D" => "blocked",
        _ if fields.get(6)?.parse::<u64>().ok()? & PF_KTHREAD != 0 => return None,
        "Z" => "exited",
        "T" | "t" => "stopped",
        _ => "sleeping",
    };
    let mut text = format!("{name} (pid {tid}) is {state}\n");
    for frame in read("stack").lines().take(MAX_FRAMES) {
        let _ = writeln!(text, "    {}", frame.split_once("] ").map_or(frame, |(_, symbol)| symbol));
    }
    Some(text)
}
