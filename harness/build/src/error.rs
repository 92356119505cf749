//! What a build script fails with.

use std::io;
use std::path::Path;

/// Errors here are only ever shown, so they are text.
pub type Result<T> = std::result::Result<T, String>;

pub fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> String {
    let what = format!("cannot {action} {}", path.display());
    move |cause| format!("{what}: {cause}")
}
