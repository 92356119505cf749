//! Makes folders, and mounts on them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::sys;

pub fn make_dirs(path: impl AsRef<Path>) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(path)
}

pub fn mount(kind: &str, place: &str, options: &str) -> std::io::Result<()> {
    make_dirs(place)?;
    sys::mount(kind, place, kind, 0, options)
}

pub fn make_folder(path: impl AsRef<Path>, mode: u32) -> std::io::Result<()> {
    make_dirs(&path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
}
