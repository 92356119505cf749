//! Replaces a file in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

const DRAFT: &str = ".kernbed-draft-";

/// Replaces `path`, so that a reader finds the old content or the new, and never a part.
pub fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    replace_with(path, |out| out.write_all(content.as_bytes()))
}

pub fn replace_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if path.metadata().is_ok_and(|meta| !meta.is_file()) {
        // Such as /dev/stdout, which must be written to, not replaced.
        return fill(&File::create(path)?, write);
    }
    Draft::new(path, write)?.put_in_place()
}

fn fill(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write(&mut out).and_then(|()| out.flush())
}

/// The whole of a file's next content, beside that file.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let file = tempfile::Builder::new()
            .prefix(DRAFT)
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(dir)?;
        fill(file.as_file(), write)?;
        Ok(Self { file, path: path.into() })
    }

    /// For a file that must outlast a loss of power too.
    pub fn save(self) -> io::Result<Self> {
        self.file.as_file().sync_data().map(|()| self)
    }

    pub fn put_in_place(self) -> io::Result<()> {
        self.file.persist(self.path).map(drop).map_err(Into::into)
    }
}

/// Makes `dir`, and keeps other writers out while the file is held. Removes the drafts of any that was killed.
pub fn take_turn_in(dir: &Path) -> io::Result<File> {
    fs::create_dir_all(dir)?;
    let turn = File::open(dir)?;
    turn.lock()?;
    for entry in
        fs::read_dir(dir)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT))
    {
        let _ = fs::remove_file(entry.path());
    }
    Ok(turn)
}
