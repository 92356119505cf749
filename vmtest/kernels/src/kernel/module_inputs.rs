//! What the build of a module depends on, beyond the files in its folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Headers;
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

/// What these print does not change a module that is built for another kernel, in another folder.
const HARMLESS_COMMANDS: [&str; 3] = ["nproc", "pwd", "uname"];
/// Stands for what any other command prints, so that each run of kernbed builds once.
static THIS_RUN: LazyLock<String> = LazyLock::new(|| format!("{:?}", SystemTime::now()));

/// Has `make` name each makefile that it reads, in English.
pub fn have_makefiles_named(make: &mut Command) {
    make.arg("--debug=v").env("LC_MESSAGES", "C");
}

/// The variables that Kbuild heeds, and those that the makefiles among `sources` name or get from a command.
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
    let mut commands = rules.split("(shell ").skip(1);
    let runs_a_command = commands.any(|it| !HARMLESS_COMMANDS.iter().any(|name| it.starts_with(name)));
    let variables =
        names.into_iter().filter_map(|name| Some(format!("{name}={:?}", std::env::var_os(name)?)));
    variables.chain(runs_a_command.then(|| THIS_RUN.clone())).collect()
}

/// The headers, makefiles and programs that a build has read from elsewhere, as they were then.
#[derive(Deserialize, Serialize)]
pub struct OutsideFiles {
    paths: BTreeSet<PathBuf>,
    /// Those among them that are not the kernel's.
    users_own: Vec<PathBuf>,
    fingerprint: String,
}

impl OutsideFiles {
    /// Of the build in `copy`, against the kernel's `headers`. `make_said` is its standard output,
    /// and it `began` at that time.
    pub fn of_build(copy: &Path, headers: &Headers, make_said: &str, began: SystemTime) -> Self {
        let files = WalkDir::new(copy).into_iter().flatten().map(walkdir::DirEntry::into_path);
        let notes: Vec<_> =
            files.filter(|file| name_of(file).ends_with(".cmd")).flat_map(fs::read_to_string).collect();
        let read =
            make_said.lines().filter_map(|line| line.strip_prefix("Reading makefile '")?.split('\'').next());
        let words =
            notes.iter().flat_map(|note| note.split_whitespace()).map(|word| word.trim_end_matches(')'));
        let named: BTreeSet<_> = words.chain(read).filter(|word| word.contains('/')).collect();
        let mut paths: BTreeSet<_> = named.into_iter().map(|word| headers.build.join(word)).collect();
        // A note starts with `NAME := COMMAND`.
        paths.extend(notes.iter().filter_map(|note| search::find_program(note.split_whitespace().nth(2)?)));
        paths.retain(|path| !path.starts_with(copy) && path.is_file());
        let is_the_kernels =
            |path: &PathBuf| [&headers.build, &headers.source].iter().any(|dir| path.starts_with(dir));
        let users_own: Vec<_> = paths.iter().filter(|path| !is_the_kernels(path)).cloned().collect();
        let is_newer =
            |path: &PathBuf| path.metadata().and_then(|it| it.modified()).is_ok_and(|time| time > began);
        let was_edited_meanwhile = users_own.iter().any(is_newer);
        let files = Self { paths, users_own, fingerprint: String::new() };
        if was_edited_meanwhile { files } else { Self { fingerprint: files.fingerprint_now(), ..files } }
    }

    /// What stands for them as they are now, if any has changed.
    pub fn change(&self) -> Option<String> {
        Some(self.fingerprint_now()).filter(|now| *now != self.fingerprint)
    }

    fn fingerprint_now(&self) -> String {
        fingerprint::key(
            self.paths.iter().map(|path| fingerprint::of_path(path)).chain(variables(&self.users_own)),
        )
    }
}
