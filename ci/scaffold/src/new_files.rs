//! Writes the files that start a project: all of them or none, and none over another.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Result};

/// A link that leads nowhere is in the way too.
pub fn is_taken(file: &Path) -> bool {
    file.symlink_metadata().is_ok()
}

/// Takes each file with its text.
pub fn write_all(files: &[(PathBuf, String)]) -> Result<()> {
    let mut made = Vec::new();
    let mut write = |file: &PathBuf, text: &str| -> io::Result<()> {
        fs::create_dir_all(file.with_file_name(""))?;
        let mut opened = File::create_new(file)?;
        made.push(file.clone());
        opened.write_all(text.as_bytes())
    };
    let written = files.iter().try_for_each(|(file, text)| write(file, text).cannot_write(file.display()));
    if written.is_err() {
        for file in made {
            let _ = fs::remove_file(file);
        }
    }
    written
}
