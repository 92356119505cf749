//! The files under `/etc` that a guest needs to differ from the host's, for ordinary programs to work.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::secrets::Hidden;
use crate::wire::{Bytes, OwnFile};

/// `on_host` says where a path of the guest lies on the host.
pub fn of_guest(hidden: &Hidden, on_host: impl Fn(&Path) -> PathBuf) -> Vec<OwnFile> {
    let read = |path: &str| fs::read(on_host(path.as_ref()));
    let is_closed = |path: &str| {
        hidden.has(&on_host(path.as_ref()))
            || read(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let own = |path: &str, mode, content: &[u8]| OwnFile {
        path: path.into(),
        mode,
        content: Bytes(content.into()),
    };

    let hosts = read("/etc/hosts").unwrap_or_else(|_| b"127.0.0.1 localhost\n".into());
    let mut files = vec![own("/etc/hosts", 0o644, &[&hosts[..], b"\n127.0.1.1 kernbed\n"].concat())];
    // The guest's root can read only what the host's user can, and sudo and su give up without these.
    if is_closed("/etc/sudoers") {
        files.push(own("/etc/sudoers", 0o440, b"root ALL=(ALL:ALL) ALL\n"));
    }
    if is_closed("/etc/shadow") {
        let users = read("/etc/passwd").unwrap_or_default();
        let users = String::from_utf8_lossy(&users);
        let names = users.lines().filter_map(|line| line.split_once(':'));
        let without_passwords: String = names.map(|(name, _)| format!("{name}:*:::::::\n")).collect();
        files.push(own("/etc/shadow", 0o600, without_passwords.as_bytes()));
    }
    files
}
