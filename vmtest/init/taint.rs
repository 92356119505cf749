//! Watches the taints with which the kernel marks its own bugs, whatever it has logged about them.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// Their bits and letters, as in Documentation/admin-guide/tainted-kernels.rst.
const BUGS: [(u32, char); 4] = [(5, 'B'), (7, 'D'), (9, 'W'), (14, 'L')];

pub struct Taints {
    /// A kernel may have no `/proc/sys`.
    file: Option<File>,
    known: u64,
}

impl Taints {
    pub fn watch() -> Self {
        Self { file: File::open("/proc/sys/kernel/tainted").ok(), known: 0 }
    }

    /// The letters of those that have been set since the last call.
    pub fn new_letters(&mut self) -> Vec<char> {
        let new = self.read().unwrap_or(0) & !self.known;
        self.known |= new;
        BUGS.iter().filter(|(bit, _)| new >> bit & 1 == 1).map(|(_, letter)| *letter).collect()
    }

    fn read(&self) -> Option<u64> {
        let mut text = [0; 24];
        let len = self.file.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..len]).ok()?.trim().parse().ok()
    }
}
