//! insta in the guest: snapshots are compared there, and new ones are carried to the host.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use kernbed_vm::{Command, Vm};

use crate::agent::record::Record;
use crate::protocol::{HEADER_LEN, Kind, MAX_RECORD};
use crate::registry::Suite;
use crate::sys;

/// Where insta is told to leave new snapshots in the guest, under their paths in the workspace.
const PENDING: &str = "/dev/shm/.kernbed-snapshots";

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

/// Without this in its environment, insta would run Cargo in the guest to find out.
pub(crate) fn workspace_root(suite: &Suite) -> OsString {
    std::env::var_os("INSTA_WORKSPACE_ROOT").unwrap_or_else(|| suite.workspace_root().into())
}

pub(crate) fn redirect_pending(agent: &mut Command) {
    agent.env("INSTA_PENDING_DIR", PENDING);
}

/// Opens the folders that insta has been asked to write to in place.
pub(crate) fn allow_writes(mut vm: Vm, suite: &Suite) -> Vm {
    let is = |name, values: &[&str]| std::env::var(name).is_ok_and(|value| values.contains(&&value[..]));
    if is("INSTA_UPDATE", &["always", "1", "unseen", "force"]) || is("INSTA_FORCE_UPDATE", &["1"]) {
        vm = vm.writable(suite.manifest_dir);
    }
    // If this list were lost, `cargo insta test --unreferenced=delete` would delete every snapshot.
    match std::env::var_os("INSTA_SNAPSHOT_REFERENCES_FILE")
        .and_then(|file| Some(Path::new(&file).parent()?.to_owned()))
    {
        Some(dir) => vm.writable(dir),
        None => vm,
    }
}

/// In the guest: sends what the last test left pending, and removes it.
pub(crate) fn send_pending() {
    fn send(dir: &Path) {
        for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
            match fs::read(&path) {
                Ok(content) => {
                    Record::new(Kind::Snapshot)
                        .field(path.strip_prefix(PENDING).unwrap_or(&path).display())
                        .send();
                    content
                        .chunks(MAX_RECORD - HEADER_LEN)
                        .for_each(|chunk| Record::new(Kind::SnapshotData).raw(chunk).send());
                }
                Err(_) => send(&path),
            }
        }
    }
    if Path::new(PENDING).exists() && std::env::var_os("INSTA_PENDING_DIR").is_some_and(|dir| dir == PENDING)
    {
        send(Path::new(PENDING));
        let _ = fs::remove_dir_all(PENDING);
    }
}

/// On the host: stores a file that the guest sent, if it is a pending snapshot and nothing else.
pub(crate) fn store(suite: &Suite, relative: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let name = relative.file_name().unwrap_or_default().to_string_lossy();
    let inline = name.ends_with(".pending-snap");
    let pending = inline || name.ends_with(".snap.new") || name.contains(".snap.new.");
    if !pending || !relative.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(io::Error::other("it is no pending snapshot"));
    }
    let root = std::env::var_os("INSTA_PENDING_DIR")
        .filter(|dir| !dir.is_empty())
        .unwrap_or_else(|| workspace_root(suite));
    let path = Path::new(&root).join(relative);
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    // The pending inline snapshots of one source file share a list.
    fs::File::options()
        .create(true)
        .write(true)
        .append(inline)
        .truncate(!inline)
        .open(&path)?
        .write_all(content)?;
    Ok(path)
}
