//! Reads and writes the small files and folders that the cache is made of.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::{DirEntry, WalkDir};

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    File::create(path)?.write_all(&serde_json::to_vec_pretty(value)?)
}

/// What `dir` holds, sorted. A folder that cannot be read holds nothing.
pub fn entries_of(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// All that lies below `dir` and is no folder. No link is followed.
pub(crate) fn files_below(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    WalkDir::new(dir).into_iter().flatten().filter(|entry| !entry.file_type().is_dir())
}

/// The last part of `path`.
pub fn name_of(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
