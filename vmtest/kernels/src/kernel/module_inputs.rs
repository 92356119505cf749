//! What the build of a module depends on, beyond the files in its folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::files::name_of;
use crate::{fingerprint, search};

/// Kbuild reads these from the environment.
const OF_KBUILD: [&str; 12] = [
    "CC",
    "CFLAGS_MODULE",
    "CROSS_COMPILE",
    "EXTRA_CFLAGS",
    "KAFLAGS",
    "KBUILD_EXTRA_SYMBOLS",
    "KBUILD_MODPOST_WARN",
    "KCFLAGS",
    "KCPPFLAGS",
    "LDFLAGS_MODULE",
    "LLVM",
    "PATH",
];
/// With it, make names each makefile that it reads.
pub const MAKE_FLAG: &str = "--debug=v";

/// The variables that Kbuild heeds, and those that the makefiles among `sources` name.
pub fn variables(sources: &[PathBuf]) -> Vec<String> {
    let is_a_makefile = |file: &&PathBuf| {
        name_of(file).starts_with("Kbuild")
            || name_of(file).starts_with("Makefile")
            || name_of(file).ends_with(".mk")
    };
    let rules: String = sources.iter().filter(is_a_makefile).flat_map(fs::read_to_string).collect();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    // The build is given a `PWD` of its own.
    let names: BTreeSet<_> = words.chain(OF_KBUILD).filter(|name| !["", "PWD"].contains(name)).collect();
    names.into_iter().filter_map(|name| Some(format!("{name}={:?}", std::env::var_os(name)?))).collect()
}

/// The headers, makefiles and programs that a build has read from elsewhere, as they were then.
#[derive(Deserialize, Serialize)]
pub struct OutsideFiles {
    paths: BTreeSet<PathBuf>,
    fingerprint: String,
}

impl OutsideFiles {
    /// Of the build in `copy`, against the kernel's `headers`. `make_said` is its standard output.
    pub fn of_build(copy: &Path, headers: &Path, make_said: &str) -> Self {
        let files = WalkDir::new(copy).into_iter().flatten().map(walkdir::DirEntry::into_path);
        let notes: Vec<_> =
            files.filter(|file| name_of(file).ends_with(".cmd")).flat_map(fs::read_to_string).collect();
        let read =
            make_said.lines().filter_map(|line| line.strip_prefix("Reading makefile '")?.split('\'').next());
        let words =
            notes.iter().flat_map(|note| note.split_whitespace()).map(|word| word.trim_end_matches(')'));
        let named: BTreeSet<_> = words.chain(read).filter(|word| word.contains('/')).collect();
        let mut paths: BTreeSet<_> = named.into_iter().map(|word| headers.join(word)).collect();
        // A note starts with `NAME := COMMAND`.
        paths.extend(notes.iter().filter_map(|note| search::find_program(note.split_whitespace().nth(2)?)));
        paths.retain(|path| !path.starts_with(copy) && path.is_file());
        Self { fingerprint: fingerprint_of(&paths), paths }
    }

    /// What stands for them as they are now, if any has changed.
    pub fn change(&self) -> Option<String> {
        Some(fingerprint_of(&self.paths)).filter(|now| *now != self.fingerprint)
    }
}

fn fingerprint_of(paths: &BTreeSet<PathBuf>) -> String {
    fingerprint::key(paths.iter().map(|path| fingerprint::of_path(path)))
}
