//! Looks for programs in `PATH`.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Finds a program as a shell would.
pub fn find_program(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    let name = Path::new(&name);
    if name.components().count() > 1 {
        return std::path::absolute(name).ok().filter(|path| is_runnable(path));
    }
    find_in(&std::env::var_os("PATH")?, name.as_os_str(), Path::new(""))
}

/// Finds a bare `name` in the folders of `path`, of which those that are relative start at `base`.
pub fn find_in(path: &OsStr, name: &OsStr, base: &Path) -> Option<PathBuf> {
    let mut folders = std::env::split_paths(path).filter(|_| !name.as_encoded_bytes().contains(&b'/'));
    folders.find_map(|dir| Some(dir.join(name)).filter(|file| is_runnable(&base.join(file))))
}

fn is_runnable(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}
