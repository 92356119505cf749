//! What a build script says to Cargo.

use std::path::Path;

use crate::error::Result;

/// Runs one step of a build script with its `OUT_DIR`, and fails the build if the step fails.
pub fn run(step: impl FnOnce(&Path) -> Result<()>) {
    let out_dir = std::env::var_os("OUT_DIR")
        .ok_or_else(|| "kernbed-build must be called from a build script".to_owned());
    if let Err(error) = out_dir.and_then(|dir| step(Path::new(&dir))) {
        // Cargo shows these lines alone, where a failed script would have all its output shown.
        error.lines().for_each(|line| println!("cargo::error={line}"));
    }
}

pub fn rerun_if_changed(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
