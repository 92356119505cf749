//! Reads and clears the counters of a kernel that has gcov.

use std::fs;
use std::path::{Path, PathBuf};

use crate::wire::{Bytes, FromGuest};

/// Each file lies under this, at the path that it would have had in the build folder.
const FOLDER: &str = "/sys/kernel/debug/gcov";

/// The answers to `TakeCounts`. A module has no file until it has been loaded.
pub fn take(files: &[PathBuf]) -> Vec<FromGuest> {
    let folder = Path::new(FOLDER);
    let mut answers = Vec::new();
    for (place, file) in (0..).zip(files) {
        if let Ok(data) = fs::read(folder.join(file.strip_prefix("/").unwrap_or(file))) {
            answers.push(FromGuest::Counts { place, data: Bytes(data) });
        }
    }
    answers.push(FromGuest::Counted { has_gcov: fs::write(folder.join("reset"), "1").is_ok() });
    answers
}
