//! Keeps the user's credentials from a guest, which runs other people's code, and whose output is published.

mod settings;
mod stores;
mod variables;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use kernbed_kernels::files::entries_of;
use serde::{Deserialize, Serialize};

pub use self::variables::is_secret;
use crate::wire::{Bytes, OwnFile};

/// A name in a folder of the host, which is not there for a guest. The folder is known by its inode, so that neither
/// a second mount of it nor a new name for it leads round this.
#[derive(Clone, Deserialize, Serialize)]
pub struct HiddenEntry {
    pub device: u64,
    pub folder: u64,
    name: OsString,
}

impl HiddenEntry {
    /// A file system may take no notice of case.
    pub fn is_called(&self, name: &[u8]) -> bool {
        self.name.as_encoded_bytes().eq_ignore_ascii_case(name)
    }
}

/// All of the host's files that a guest must not find.
#[derive(Default)]
pub struct Hidden {
    pub entries: Vec<HiddenEntry>,
    /// What a guest gets in the place of some.
    pub stand_ins: Vec<OwnFile>,
    paths: Vec<PathBuf>,
    /// On an overlay, as in a container, a folder keeps its number only while it is open.
    folders: Vec<File>,
}

impl Hidden {
    /// `exposed` has the paths and the names of the variables that the user lets in.
    pub fn but_for(exposed: &[OsString]) -> Self {
        let paths = exposed.iter().filter(|word| is_a_path(word));
        let paths: Vec<_> = paths.flat_map(|path| Path::new(path).canonicalize()).collect();
        let mut hidden = Self::default();
        for store in stores::all(|variable| exposed.iter().any(|word| word == variable)) {
            hidden.add_with_what_it_leads_to(&store, &paths);
        }
        for (file, text) in settings::with_tokens() {
            // What is a store is hidden whole.
            if file.canonicalize().is_ok_and(|real| hidden.has(&real)) {
                continue;
            }
            hidden.add_with_what_it_leads_to(&file, &paths);
            let path = file.canonicalize().ok().filter(|real| hidden.has(real));
            hidden.stand_ins.extend(path.map(|path| OwnFile {
                path,
                mode: 0o644,
                content: Bytes(text.into()),
            }));
        }
        for mount in stores::mounts_of_proc() {
            hidden.add(&mount);
        }
        hidden
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Tools that manage dotfiles put links in the place of a store, or of the files in it.
    fn add_with_what_it_leads_to(&mut self, store: &Path, exposed: &[PathBuf]) {
        let is_exposed = |path: &Path| exposed.iter().any(|open| path.starts_with(open));
        let Ok(real) = store.canonicalize() else {
            if !is_exposed(store) {
                self.add(store);
            }
            return;
        };
        let entries = entries_of(&real);
        let leads_in = |open: &PathBuf| {
            open.starts_with(&real)
                || entries.iter().any(|entry| entry.canonicalize().is_ok_and(|it| it == *open))
        };
        // A link to /dev/null, or to a folder that holds the store, must not take that away.
        let is_no_store = real.starts_with("/dev") && !real.starts_with("/dev/shm")
            || store.with_file_name("").starts_with(&real);
        if is_exposed(&real) || is_no_store || self.has(&real) {
            return;
        }
        let is_partly_exposed = exposed.iter().any(leads_in);
        if !is_partly_exposed {
            self.add(&real);
        }
        for entry in entries.iter().filter(|entry| is_partly_exposed || entry.is_symlink() && entry.is_file())
        {
            self.add_with_what_it_leads_to(entry, exposed);
        }
    }

    /// The entry need not exist yet.
    fn add(&mut self, path: &Path) -> Option<()> {
        let folder = File::options().read(true).custom_flags(libc::O_PATH).open(path.parent()?).ok()?;
        let status = folder.metadata().ok()?;
        let entry =
            HiddenEntry { device: status.dev(), folder: status.ino(), name: path.file_name()?.into() };
        if self.entries.iter().all(|other| (other.device, other.folder) != (entry.device, entry.folder)) {
            self.folders.push(folder);
        }
        self.entries.push(entry);
        self.paths.push(path.into());
        Some(())
    }
}

/// Whether a word of `--expose` names a file or a folder, and not a variable.
pub fn is_a_path(word: &OsStr) -> bool {
    word.as_encoded_bytes().iter().any(|byte| b"/.~".contains(byte))
}
