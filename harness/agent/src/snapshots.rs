//! insta in the guest: snapshots are compared there, and new ones are carried to the host.

use std::fs;
use std::path::Path;

use kernbed_protocol::{HEADER_LEN, Kind, MAX_RECORD, PENDING_SNAPSHOTS};

use crate::record::Record;
use crate::sys;

/// Runs `assertions` with snapshots of their own for each kernel series: `name@6.12.snap`.
///
/// ```no_run
/// # let log = "";
/// kernbed::by_kernel_series(|| insta::assert_snapshot!("rejection", log));
/// ```
pub fn by_kernel_series<T>(assertions: impl FnOnce() -> T) -> T {
    let release = sys::kernel_release();
    let numbers: Vec<_> = release.split(|letter: char| !letter.is_ascii_digit()).take(2).collect();
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_suffix(numbers.join("."));
    settings.bind(assertions)
}

/// Sends what the last test left pending, and removes it.
pub(crate) fn send_pending() {
    let is_redirected = || std::env::var_os("INSTA_PENDING_DIR").is_some_and(|dir| dir == PENDING_SNAPSHOTS);
    if Path::new(PENDING_SNAPSHOTS).exists() && is_redirected() {
        send_folder(Path::new(PENDING_SNAPSHOTS));
        let _ = fs::remove_dir_all(PENDING_SNAPSHOTS);
    }
}

fn send_folder(dir: &Path) {
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(content) = fs::read(&path) else {
            send_folder(&path);
            continue;
        };
        Record::new(Kind::Snapshot)
            .field(path.strip_prefix(PENDING_SNAPSHOTS).unwrap_or(&path).display())
            .send();
        for chunk in content.chunks(MAX_RECORD - HEADER_LEN) {
            Record::new(Kind::SnapshotData).raw(chunk).send();
        }
    }
}
