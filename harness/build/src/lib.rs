//! For a `build.rs`: compiles BPF programs to skeletons, and finds a suite's test files.
//!
//! ```no_run
//! kernbed_build::Progs::new("progs").build();
//! kernbed_build::tests("suite");
//! ```
//!
//! The crate then includes what they generate:
//!
//! ```text
//! include!(concat!(env!("OUT_DIR"), "/progs.rs"));
//! include!(concat!(env!("OUT_DIR"), "/tests.rs"));
//! ```

mod clang;
mod object;
mod progs;
mod skeleton;
mod suite;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use progs::Progs;
pub use suite::tests;

/// What the `kernbed` command uses. None of it is promised to anyone else.
#[doc(hidden)]
pub mod internal {
    pub use crate::clang::Clang;
    pub use crate::object::{Built, Compiler, Source};
    pub use crate::progs::compiler;
}

/// Errors here are only ever shown, so they are text.
type Result<T> = std::result::Result<T, String>;

fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> String {
    let what = format!("cannot {action} {}", path.display());
    move |cause| format!("{what}: {cause}")
}

/// Runs one step of a build script with its `OUT_DIR`, and fails the build if the step fails.
fn run(step: impl FnOnce(&Path) -> Result<()>) {
    let out_dir = std::env::var_os("OUT_DIR")
        .ok_or_else(|| "kernbed-build must be called from a build script".to_owned());
    if let Err(error) = out_dir.and_then(|dir| step(Path::new(&dir))) {
        // Cargo shows these lines alone, where a failed script would have all its output shown.
        error.lines().for_each(|line| println!("cargo::error={line}"));
    }
}

/// The files in `dir` and below whose names end in `suffix`, sorted. Editors' hidden files are left out.
fn find(dir: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).map_err(cannot("read the folder", dir))? {
        let path = entry.map_err(cannot("read the folder", dir))?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(['.', '#']) || name == "target" {
            continue;
        } else if path.is_dir() {
            found.extend(find(&path, suffix)?);
        } else if name.ends_with(suffix) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// The name of the module for a file. It is used raw, so it may be a keyword.
fn module_name(path: &Path, suffix: &str) -> Result<String> {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let name = file.trim_end_matches(suffix).replace('-', "_");
    let plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let reserved = ["crate", "self", "super", "Self"].contains(&&name[..]);
    if plain && !reserved && name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return Ok(name);
    }
    Err(format!(
        "{} cannot be a Rust module\n  help: name it with letters, digits and `_`, starting with a letter",
        path.display()
    ))
}

/// Leaves a file that already has this content alone, so that nothing is rebuilt for its sake.
fn write_if_changed(path: &Path, content: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, content))
        .map_err(cannot("write", path))
}

fn rerun_if_changed(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
