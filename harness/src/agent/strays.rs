//! Finds and ends the processes that a test has left running.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Exits;
use crate::sys;

/// A child that was killed, and not waited for, may need this long to go.
const DYING: Duration = Duration::from_millis(500);
/// One that outlasts SIGKILL by this much is stuck in the kernel, and the VM will be replaced.
const STUCK: Duration = Duration::from_secs(2);

/// Returns the names of those that were still running.
pub(super) fn end_all(exits: &Exits) -> Vec<String> {
    let start = Instant::now();
    while any_left() && exits.wait(Some(start + DYING)) {}
    let mut names = Vec::new();
    // Killing a process hands its own children to us, so go on until there are none.
    while any_left() {
        for (pid, name) in children() {
            let _ = kill(pid, Signal::SIGKILL);
            if !names.contains(&name) {
                names.push(name);
            }
        }
        if !exits.wait(Some(start + DYING + STUCK)) {
            break;
        }
    }
    names
}

/// Reaps the children that have exited, and says whether there are others.
fn any_left() -> bool {
    loop {
        match sys::reap() {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

fn children() -> Vec<(Pid, String)> {
    let us = Pid::this().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        (fields.split(' ').nth(1)? == us).then(|| (pid, name.to_owned()))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
