//! Asks a kernel for the signs of a bug that need no wording: its taints, and whether lockdep is still on.
//!
//! The init compiles this file too, so it has nothing but `std`. Each sign comes back once, as a record
//! of the kernel's log.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::wire::{LOG_LOCKDEP_OFF, LOG_TAINT};

/// Their bits and letters, as in Documentation/admin-guide/tainted-kernels.rst.
const BUG_TAINTS: [(u32, char); 4] = [(5, 'B'), (7, 'D'), (9, 'W'), (14, 'L')];

pub struct Health {
    /// A kernel may have no `/proc/sys`.
    taint_file: Option<File>,
    known_taints: u64,
    watches_lockdep: bool,
}

impl Health {
    pub fn watch() -> Self {
        Self {
            taint_file: File::open("/proc/sys/kernel/tainted").ok(),
            known_taints: 0,
            watches_lockdep: true,
        }
    }

    /// A record for each taint that has been set since the last call. This is cheap.
    pub fn new_taints(&mut self) -> Vec<Vec<u8>> {
        let new = self.read_taints().unwrap_or(0) & !self.known_taints;
        self.known_taints |= new;
        let taints = BUG_TAINTS.iter().filter(|(bit, _)| new >> bit & 1 == 1);
        taints.map(|(_, letter)| own_record(&format!("{LOG_TAINT}{letter}"))).collect()
    }

    /// Those, and one if lockdep has turned itself off. To answer that, lockdep walks all its classes.
    pub fn new_signs(&mut self) -> Vec<Vec<u8>> {
        let mut records = self.new_taints();
        if self.watches_lockdep {
            let is_on = is_lockdep_on();
            self.watches_lockdep = is_on == Some(true);
            if is_on == Some(false) {
                records.push(own_record(LOG_LOCKDEP_OFF));
            }
        }
        records
    }

    fn read_taints(&self) -> Option<u64> {
        let mut text = [0; 24];
        let len = self.taint_file.as_ref()?.read_at(&mut text, 0).ok()?;
        std::str::from_utf8(&text[..len]).ok()?.trim().parse().ok()
    }
}

/// `None` for a kernel that has no lockdep.
fn is_lockdep_on() -> Option<bool> {
    let statistics = fs::read_to_string("/proc/lockdep_stats").ok()?;
    let value = statistics.lines().find_map(|line| line.trim().strip_prefix("debug_locks:"))?;
    Some(value.trim() != "0")
}

/// A record in the form of `/dev/kmsg`. It has the kernel's facility, which no process can give its own.
pub fn own_record(text: &str) -> Vec<u8> {
    format!("0,0,0,-;{text}\n").into_bytes()
}
