//! A repository of our own that can read the objects of the user's, and writes nothing to that.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use kernbed_messages::{Context, Error, Result};

use crate::files::entries_of;
use crate::{child, fingerprint};

/// With any of these, as in a hook, git would turn to the caller's repository.
const REDIRECTIONS: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];

const LISTINGS_KEPT: usize = 3;

/// By their paths.
pub type Files = BTreeMap<String, Blob>;

pub struct Blob {
    /// In octal, as git writes it.
    pub mode: String,
    pub id: String,
}

/// The private repository of one source tree.
pub struct Git {
    dir: PathBuf,
    tree: PathBuf,
    /// The tree is the top of a repository that has a commit.
    is_checkout: bool,
    /// Of the contents that were listed last.
    listings: Mutex<Vec<(String, Arc<Files>)>>,
}

fn git() -> Command {
    let mut git = Command::new("git");
    REDIRECTIONS.iter().for_each(|name| _ = git.env_remove(name));
    git.env("GIT_OPTIONAL_LOCKS", "0");
    git
}

fn finish(command: Command) -> Result<String> {
    let what = command
        .get_args()
        .find(|arg| !arg.as_encoded_bytes().starts_with(b"-"))
        .unwrap_or_default()
        .to_owned();
    child::run(command, || {})
        .map(|text| text.trim_end().to_owned())
        .cannot(format_args!("run git {}", what.display()))
}

/// In a CI job's container, the tree often belongs to another user than the one who runs the job.
fn check_readable(tree: &Path) -> Result<()> {
    let mut command = git();
    command.current_dir(tree).args(["rev-parse", "--git-dir"]);
    let Err(cause) = child::run(command, || {}) else { return Ok(()) };
    // git has no exit status for that, and prints the command that helps, with the path quoted for a shell.
    let said = child::Failure::of(&cause).map_or("", |failure| &failure.stderr);
    let Some(remedy) = said.lines().rfind(|line| line.contains("safe.directory")) else {
        return Err(Error::of_io("run git rev-parse", cause));
    };
    Err(Error::infrastructure(format_args!(
        "git refuses {}, since it belongs to another user",
        tree.display()
    ))
    .help(format_args!("if you trust its owner: {}", remedy.trim())))
}

impl Git {
    /// Nobody else may be using `dir`.
    pub(super) fn open(dir: PathBuf, tree: &Path) -> Result<Self> {
        if crate::search::find_program("git").is_none() {
            return Err(Error::infrastructure("git is not installed, and a source tree is copied with it")
                .help("install the package git"));
        }
        let mut this = Self {
            dir,
            tree: tree.into(),
            is_checkout: tree.join(".git").exists(),
            listings: Mutex::default(),
        };
        if this.is_checkout {
            // A repository that git will not read is an error, and one with no commit is only a folder.
            check_readable(tree)?;
            this.is_checkout = this.ask(&["rev-parse", "--verify", "HEAD"]).is_ok();
        }
        let format =
            if this.is_checkout { this.ask(&["rev-parse", "--show-object-format"])? } else { "sha1".into() };
        // What a killed run has left.
        for file in entries_of(&this.dir)
            .into_iter()
            .filter(|file| file.extension().is_some_and(|ending| ending == "lock"))
        {
            let _ = fs::remove_file(file);
        }
        let mut init = git();
        init.args(["init", "--quiet", "--bare", "--template=", &format!("--object-format={format}")])
            .arg(&this.dir);
        finish(init)?;
        if this.is_checkout {
            let _ = fs::copy(this.users_file("shallow")?, this.dir.join("shallow"))
                .inspect_err(|_| _ = fs::remove_file(this.dir.join("shallow")));
            let objects = this.users_file("objects")?;
            fs::write(this.dir.join("objects/info/alternates"), objects.as_os_str().as_encoded_bytes())
                .cannot("write to the cache")?;
        }
        Ok(this)
    }

    /// Whether the tree has a history.
    pub fn is_checkout(&self) -> bool {
        self.is_checkout
    }

    /// Runs a command that only reads, in the user's repository.
    pub fn ask(&self, args: &[&str]) -> Result<String> {
        let mut command = git();
        command.current_dir(&self.tree).args(args);
        finish(command)
    }

    fn users_file(&self, name: &str) -> Result<PathBuf> {
        self.ask(&["rev-parse", "--git-path", name]).map(|path| self.tree.join(path))
    }

    /// The commit that `revision` names in the user's repository.
    pub fn commit(&self, revision: &str) -> Result<String> {
        if !self.is_checkout {
            return Err(Error::usage(format_args!(
                "{} is no git checkout, so it has no {revision}",
                self.tree.display()
            )));
        }
        self.ask(&["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])
            .map_err(|_| {
                Error::usage(format_args!("{} has no commit {revision}", self.tree.display()))
                    .help("name a branch, a tag or a commit that `git log` shows there")
            })
    }

    /// A git for our repository, with the index of this name and none of the user's settings.
    pub fn command(&self, index: &str) -> Command {
        let mut command = git();
        command.current_dir(&self.dir).env("GIT_DIR", &self.dir).env("GIT_INDEX_FILE", self.dir.join(index));
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        // Copies of a tree's files are not worth the time to pack them tightly.
        command
            .env("GIT_CONFIG_COUNT", "1")
            .env("GIT_CONFIG_KEY_0", "core.looseCompression")
            .env("GIT_CONFIG_VALUE_0", "1");
        command
    }

    /// Runs a command in our repository, and gives what it printed.
    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        let mut command = self.command("scratch.index");
        command.args(args);
        finish(command)
    }

    /// A submodule is not among them.
    pub fn files(&self, content: &str) -> Result<Arc<Files>> {
        let mut listings = self.listings.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, files)) = listings.iter().find(|(listed, _)| listed == content) {
            return Ok(files.clone());
        }
        let listing = self.run(&["ls-tree", "-rz", content])?;
        let file = |entry: &str| {
            let (facts, path) = entry.split_once('\t')?;
            let (mode, id) = facts.split_once(" blob ")?;
            Some((path.into(), Blob { mode: mode.into(), id: id.into() }))
        };
        let files: Arc<Files> = Arc::new(listing.split('\0').filter_map(file).collect());
        listings.truncate(LISTINGS_KEPT - 1);
        listings.insert(0, (content.into(), files.clone()));
        Ok(files)
    }

    /// The same for all contents that agree in the files that are `wanted`.
    pub fn id_of_files(&self, content: &str, wanted: impl Fn(&str) -> bool) -> Result<String> {
        let files = self.files(content)?;
        Ok(fingerprint::key(
            files
                .iter()
                .filter(|(path, _)| wanted(path))
                .flat_map(|(path, blob)| [path, &blob.mode, &blob.id]),
        ))
    }

    /// Removes from `folder` of the copy `dir` what has been built there.
    pub(super) fn clean(&self, dir: &Path, folder: &str) -> Result<()> {
        self.run_in("copy.index", dir, &["--literal-pathspecs", "clean", "-fdxq", "--", folder]).map(drop)
    }

    fn run_in(&self, index: &str, work_tree: &Path, args: &[&str]) -> Result<String> {
        let mut command = self.command(index);
        command.current_dir(work_tree).env("GIT_WORK_TREE", work_tree).args(args);
        finish(command)
    }

    /// The id of the user's files as they are now, committed or not.
    pub fn snapshot(&self) -> Result<String> {
        let (index, run) =
            (self.dir.join("user.index"), |args: &[&str]| self.run_in("user.index", &self.tree, args));
        if self.is_checkout {
            // Their index spares reading the files that have not changed, and its time says which may have.
            let theirs = self.users_file("index")?;
            let copied = fs::copy(&theirs, &index)
                .and_then(|_| fs::File::open(&index)?.set_modified(theirs.metadata()?.modified()?));
            match copied.ok().and_then(|()| run(&["ls-files", "-vz"]).ok()) {
                Some(listing) => self.look_at_ignored_edits(&listing)?,
                None => {
                    let _ = fs::remove_file(&index);
                    run(&["read-tree", &self.commit("HEAD")?])?;
                }
            }
        }
        // A tarball's .gitignore also hides a few of its sources, so it counts only where there is a build to hide.
        let has_nothing_to_hide = !self.is_checkout && !self.tree.join(".config").exists();
        run(if has_nothing_to_hide { &["add", "--all", "--force"] } else { &["add", "--all"] })?;
        run(&["write-tree"])
    }

    /// Takes from our copy of the index the marks that have git overlook a file that is there.
    fn look_at_ignored_edits(&self, listing: &str) -> Result<()> {
        let marked = listing
            .split('\0')
            .filter_map(|line| line.split_once(' '))
            .filter(|(tag, name)| ["h", "s", "S"].contains(tag) && self.tree.join(name).exists());
        for names in marked.map(|(_, name)| name).collect::<Vec<_>>().chunks(1000) {
            for flag in ["--no-assume-unchanged", "--no-skip-worktree"] {
                self.run_in("user.index", &self.tree, &[&["update-index", flag, "--"], names].concat())?;
            }
        }
        Ok(())
    }

    /// Makes `dir` hold the files of `content`, and touches only those that differ.
    pub(super) fn check_out(&self, content: &str, dir: &Path) -> Result<()> {
        let unfinished = self.dir.join("checking-out");
        let was_interrupted = unfinished.exists();
        fs::create_dir_all(dir).and_then(|()| fs::write(&unfinished, "")).cannot("write to the cache")?;
        // What a suite has built there from a file must not outlive that file.
        let loses_files = self
            .run_in("copy.index", dir, &["diff-index", "--cached", "--quiet", "--diff-filter=A", content])
            .is_err();
        self.run_in("copy.index", dir, &["read-tree", "--reset", "-u", content])?;
        if was_interrupted || loses_files {
            self.run_in("copy.index", dir, &["clean", "-fdxq"])?;
        }
        fs::remove_file(unfinished).cannot("write to the cache")
    }
}
