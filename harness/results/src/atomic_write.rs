//! Replaces a file in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Replaces `path`, so that a reader finds the old content or the new, and never a part.
pub fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    replace_with(path, |out| out.write_all(content.as_bytes()))
}

pub fn replace_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    if path.metadata().is_ok_and(|meta| !meta.is_file()) {
        // Such as /dev/stdout, which must be written to, not replaced.
        return fill(&File::create(path)?);
    }
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir)?;
    fill(draft.as_file())?;
    draft.persist(path).map(drop).map_err(Into::into)
}
