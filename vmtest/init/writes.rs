//! Sees to it that what the guest has written to the host's folders and disk images arrives there, or is known not to.

use std::fs::File;
use std::path::PathBuf;

use crate::error::{Context, Result};
use crate::sys;
use crate::wire::FromGuest;

#[derive(Default)]
pub struct Writes {
    /// The kernel tells a descriptor only of the failures since it was opened.
    folders: Vec<(PathBuf, File)>,
}

impl Writes {
    /// An image that keeps its writes lies in one of the `writable` folders too.
    pub fn watch(writable: &[PathBuf]) -> Result<Self> {
        let open = |dir: &PathBuf| {
            Ok((dir.clone(), File::open(dir).cannot(format_args!("open {}", dir.display()))?))
        };
        Ok(Self { folders: writable.iter().map(open).collect::<Result<_>>()? })
    }

    pub fn may_be_pending(&self) -> bool {
        !self.folders.is_empty()
    }

    /// Gives a message for each folder that has lost any, as from a mapped file, whose writer is never told.
    pub fn finish(&self) -> Vec<FromGuest> {
        sys::sync();
        let loss = |(folder, top): &(PathBuf, File)| {
            Some(FromGuest::WritesLost { folder: folder.clone(), reason: failure_below(top)? })
        };
        self.folders.iter().filter_map(loss).collect()
    }
}

fn failure_below(top: &File) -> Option<String> {
    const NEARLY_NONE: u64 = 1 << 20;
    if let Err(error) = sys::sync_file_system(top) {
        return Some(error.to_string());
    }
    let is_in_doubt = !sync_tells_of_failures() && sys::room_left(top).is_ok_and(|bytes| bytes < NEARLY_NONE);
    is_in_doubt
        .then(|| "the disk is full, and a kernel before 5.8 does not say whether all was written".into())
}

fn sync_tells_of_failures() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = release.split(|letter: char| !letter.is_ascii_digit()).flat_map(str::parse::<u32>);
    version.ge([5, 8])
}
