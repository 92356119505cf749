//! Ways to tell that a file, or a set of settings, is the one seen before.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::{Digest, Sha256};

/// Changes whenever the file does, without reading it: no program can set the change time.
pub fn stamp(meta: &Metadata) -> String {
    format!(
        "{}:{}:{}.{}:{}.{}",
        meta.ino(),
        meta.len(),
        meta.mtime(),
        meta.mtime_nsec(),
        meta.ctime(),
        meta.ctime_nsec()
    )
}

/// Changes whenever the file is rewritten or replaced. Unlike [`stamp`], it stays as it is when the file
/// gets another link.
pub fn content_stamp(meta: &Metadata) -> String {
    format!("{}:{}.{}", meta.len(), meta.mtime(), meta.mtime_nsec())
}

/// A file's path and its stamp.
pub fn of_path(path: &Path) -> String {
    format!("{path:?} {}", path.metadata().as_ref().map(stamp).unwrap_or_default())
}

/// A name for the cache entry that `parts` determine.
pub fn key<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    format!("{:.24x}", hash.finalize())
}

pub fn sha256(path: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hash)?;
    Ok(format!("{:x}", hash.finalize()))
}

/// `text` as [`sha256`] would give it, if it is such a sum.
pub(crate) fn parse_sha256(text: &str) -> Option<String> {
    let is_sum = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_sum.then(|| text.to_ascii_lowercase())
}

/// Differs after every restart of the host, and so after a change of its CPU or kernel.
pub fn host_boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}
