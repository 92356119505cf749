//! The files of the project that `kernbed init` looks at.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernbed_kernels::content::name_of;
use kernbed_kernels::{Source, child};
use kernbed_messages::{Error, Result};
use walkdir::{DirEntry, WalkDir};

const MAX_FILES: usize = 100_000;
/// These hold other people's code, or what tests only read.
const NOT_ITS_OWN: [&str; 4] = ["node_modules", "testdata", "third_party", "vendor"];
/// A folder that has one of these is a cache, an environment of Python's, or another project.
const MARKS_OF_OTHERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", ".git"];
/// The folder in which libbpf's examples build, and so do many projects that started from them.
const HIDDEN_OUTPUT: &str = ".output";

pub struct Project {
    pub dir: PathBuf,
    /// The project's own folder, if it is in no git repository.
    pub top_of_repository: PathBuf,
    /// Their paths start at `dir`.
    files: Vec<String>,
}

impl Project {
    pub fn open(given: &Path) -> Result<Self> {
        let dir = given.canonicalize().ok().filter(|dir| dir.is_dir()).ok_or_else(|| {
            Error::usage(format_args!("there is no folder {}", given.display()))
                .help("name that of a project; `kernbed new DIR` makes a new one")
        })?;
        if Source::is_one(&dir) {
            return Err(Error::usage(format_args!("{} is the source of Linux", dir.display()))
                .help("`kernbed validate --tree DIR` tests a change to that, and needs no settings"));
        }
        let mut files = Vec::new();
        let entries = WalkDir::new(&dir).min_depth(1).into_iter().filter_entry(is_its_own).flatten();
        for entry in entries.filter(|entry| entry.path().is_file()) {
            if files.len() == MAX_FILES {
                return Err(Error::usage(format_args!("{} has more than 100,000 files", dir.display()))
                    .help("name the folder that holds the tests"));
            }
            files.extend(entry.path().strip_prefix(&dir).ok().and_then(Path::to_str).map(String::from));
        }
        files.sort();
        let top_of_repository = dir.ancestors().find(|top| top.join(".git").exists()).unwrap_or(&dir).into();
        Ok(Self { dir, top_of_repository, files })
    }

    /// The files for whose name `wanted` holds.
    pub fn files(&self, wanted: impl Fn(&str) -> bool) -> Vec<&str> {
        self.files.iter().map(String::as_str).filter(|file| wanted(name_of(file))).collect()
    }

    /// The text of a file, or none if it cannot be read as text.
    pub fn read(&self, file: &str) -> String {
        kernbed_results::text::read(&self.dir.join(file)).unwrap_or_default()
    }

    pub fn is_executable(&self, file: &str) -> bool {
        self.dir.join(file).metadata().is_ok_and(|meta| meta.permissions().mode() & 0o100 != 0)
    }

    /// The top, or else the folders in it, that have `file`. Those that are not searched count too.
    pub fn top_folders_with(&self, file: &str) -> Vec<String> {
        if self.has(file) {
            return vec![String::new()];
        }
        let names = self
            .dir
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|entry| entry.file_name().into_string());
        Vec::from_iter(BTreeSet::from_iter(names.filter(|folder| self.has(&join(folder, file)))))
    }

    pub fn has(&self, file: &str) -> bool {
        self.dir.join(file).exists()
    }

    /// Whether git leaves `file` out, so that a CI job will not have it.
    pub fn ignores(&self, file: &str) -> bool {
        let mut git = Command::new("git");
        git.current_dir(&self.dir).args(["check-ignore", "--quiet", "--", file]);
        child::run(git, || {}).is_ok()
    }

    /// The path of `file` from the top of the repository, where a workflow starts.
    pub fn in_repository(&self, file: &str) -> String {
        let own = self.dir.strip_prefix(&self.top_of_repository).unwrap_or(Path::new(""));
        own.join(file).components().collect::<PathBuf>().display().to_string()
    }
}

fn is_its_own(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    if name.starts_with('.') && name != HIDDEN_OUTPUT {
        return false;
    }
    let has_a_mark = || MARKS_OF_OTHERS.iter().any(|mark| entry.path().join(mark).exists());
    !entry.file_type().is_dir() || !(NOT_ITS_OWN.contains(&&*name) || has_a_mark())
}

pub fn join(folder: &str, name: &str) -> String {
    Path::new(folder).join(name).display().to_string()
}

pub fn lies_in(file: &str, folder: &str) -> bool {
    Path::new(file).starts_with(folder)
}
