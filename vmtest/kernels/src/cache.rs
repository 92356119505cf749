//! The cache: private to its user, written atomically, shared safely between runs, and bounded.
//!
//! An entry is a folder. It is built under `tmp/` and renamed into place, so it is whole or absent.
//! Whoever uses or builds one holds a shared `flock` on the folder, and nothing locked is removed.
//! The locks die with their process, so a killed run leaves only what the next one sweeps up.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kernbed_messages::{Context, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::{entries_of, files_below, name_of, read_json, write_json};

/// The kinds of entry. Downloads are the last to be given up for space.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Shelf {
    /// Booted kernels, ready to restore.
    Snapshots,
    /// Kernels made from files on this machine.
    Local,
    /// Folders in which things are compiled, and compiled again.
    Workshops,
    /// The headers, or the debugging information, of a downloaded kernel.
    Headers,
    /// The files of other userlands.
    Roots,
    /// Kernels that would have to be downloaded again.
    Downloads,
}

impl Shelf {
    const ALL: [Self; 6] =
        [Self::Snapshots, Self::Local, Self::Workshops, Self::Headers, Self::Roots, Self::Downloads];

    fn folder(self) -> &'static str {
        match self {
            Self::Snapshots => "snapshots",
            Self::Local => "local",
            Self::Workshops => "workshops",
            Self::Headers => "headers",
            Self::Roots => "roots",
            Self::Downloads => "downloads",
        }
    }
}

/// Where the cache is, and how large it may be.
#[derive(Clone, Debug)]
pub struct CacheSettings {
    /// `None` is `~/.cache/kernbed`.
    pub dir: Option<PathBuf>,
    pub limit_mib: u64,
}

impl Default for CacheSettings {
    fn default() -> Self {
        // Two trees with two builds each take half of that.
        Self { dir: None, limit_mib: 16 << 10 }
    }
}

/// A cache that is open.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    limit: u64,
}

/// A folder that stays while this is held.
#[derive(Debug)]
pub struct Entry {
    path: PathBuf,
    _lock: File,
}

impl Entry {
    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// A folder in the making, which is removed unless it is committed.
pub struct Staging {
    dir: tempfile::TempDir,
    lock: File,
}

impl Staging {
    /// The folder.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

/// An entry that one run at a time may change.
pub struct Workshop {
    cache: Cache,
    entry: Entry,
    _turn: File,
}

impl Workshop {
    /// The folder.
    pub fn path(&self) -> &Path {
        &self.entry.path
    }

    /// Lets others build here. The folder stays in the cache while the entry is held.
    pub fn leave(self) -> Result<Entry> {
        fs::write(self.path().join("size"), disk_usage(self.path()).to_string())
            .cannot("write to the cache")?;
        self.cache.trim().map(|_| self.entry)
    }
}

/// An entry, as seen from outside.
pub struct Stored {
    pub shelf: Shelf,
    pub path: PathBuf,
    pub bytes: u64,
    pub used: SystemTime,
}

impl Cache {
    /// Opens the cache, making it if need be.
    pub fn open(settings: &CacheSettings) -> Result<Self> {
        let var = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let default = || var("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let help = "set KERNBED_CACHE to a folder of your own";
        let dir = settings.dir.clone().or_else(|| Some(default()?.join("kernbed")));
        let dir = dir.ok_or_else(|| Error::usage("there is no home folder to keep kernels in").help(help))?;
        // Our own subfolder: the one named may hold other things, and be readable by others.
        let root = make_private(&dir.join("v1"))
            .cannot(format_args!("use {} as the cache", dir.display()))
            .map_err(|error| error.help(help))?;
        Ok(Self { root, limit: settings.limit_mib.saturating_mul(1 << 20) })
    }

    /// The folder that holds everything.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The size that the cache is kept to, in bytes.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.root.join(name);
        fs::create_dir_all(&path).map(|()| path)
    }

    pub fn get(&self, shelf: Shelf, key: &str) -> Option<Entry> {
        let path = self.root.join(shelf.folder()).join(key);
        let lock = File::open(&path).ok()?;
        lock.lock_shared().ok()?;
        // It may have been removed while we waited for the lock.
        if lock.metadata().ok()?.ino() != path.metadata().ok()?.ino() {
            return None;
        }
        let _ = lock.set_modified(SystemTime::now());
        Some(Entry { path, _lock: lock })
    }

    /// The entry `key`. If it is missing, `fill` is given a folder to make it in, and whoever else wants it waits.
    pub fn get_or_make(
        &self,
        shelf: Shelf,
        key: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        self.get_or_mend(shelf, key, Some, fill)
    }

    /// The same for an entry that `open` reads and checks. One that it refuses is made again.
    pub(crate) fn get_or_mend<T>(
        &self,
        shelf: Shelf,
        key: &str,
        open: impl Fn(Entry) -> Option<T>,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<T> {
        if let Some(sound) = self.get(shelf, key).and_then(&open) {
            return Ok(sound);
        }
        let _only_us = self.exclusive(key)?;
        if let Some(sound) = self.get(shelf, key).and_then(&open) {
            return Ok(sound);
        }
        let staging = self.stage()?;
        fill(staging.path())?;
        let entry = self.commit(staging, shelf, key)?;
        open(entry).ok_or_else(|| Error::infrastructure("cannot read what was just added to the cache"))
    }

    /// Waits until nobody else is making `key`, and keeps them out while the file is held.
    pub fn exclusive(&self, key: &str) -> Result<File> {
        let lock = self.folder("locks").and_then(|dir| File::create(dir.join(key)));
        lock.and_then(|file| file.lock().map(|()| file)).cannot("lock the cache")
    }

    /// Waits until nobody uses `place` for another `purpose`, and keeps those out who would while the file is held.
    pub fn claim(&self, place: &Path, purpose: &str) -> Result<File> {
        let key = crate::fingerprint::key([place.as_os_str().as_encoded_bytes()]);
        let (_turn, locks) = (self.exclusive(&key)?, self.folder("locks").cannot("lock the cache")?);
        let own = locks.join(format!("{key}-{}", crate::fingerprint::key([purpose])));
        let is_a_rival =
            |file: &PathBuf| *file != own && crate::files::name_of(file).starts_with(&format!("{key}-"));
        for file in entries_of(&locks).into_iter().filter(is_a_rival) {
            let rival = File::open(&file).cannot("lock the cache")?;
            if rival.try_lock().is_err() {
                say_whose(&file);
                rival.lock().cannot("lock the cache")?;
            }
            let _ = fs::remove_file(file);
        }
        let claim = fs::write(&own, this_process()).and_then(|()| File::open(&own));
        claim.and_then(|file| file.lock_shared().map(|()| file)).cannot("lock the cache")
    }

    /// A folder to work in, which goes when it is dropped, or after a kill with the next sweep.
    pub fn stage(&self) -> Result<Staging> {
        // Held so that no sweep sees the new folder before it is locked.
        let _sweeping = self.exclusive("sweep")?;
        self.sweep();
        let dir = self.folder("tmp").and_then(tempfile::tempdir_in).cannot("write to the cache")?;
        let lock = File::open(dir.path()).and_then(|file| file.lock_shared().map(|()| file));
        Ok(Staging { dir, lock: lock.cannot("lock the cache")? })
    }

    /// Makes `staging` the entry `key`, in place of any that is there.
    pub fn commit(&self, staging: Staging, shelf: Shelf, key: &str) -> Result<Entry> {
        let place = || -> io::Result<PathBuf> {
            fs::write(staging.path().join("size"), disk_usage(staging.path()).to_string())?;
            let path = self.folder(shelf.folder())?.join(key);
            if path.exists() {
                self.retire(&path)?;
            }
            fs::rename(staging.path(), &path).map(|()| path)
        };
        let path = place().cannot("add to the cache")?;
        let _ = staging.dir.keep();
        self.trim()?;
        Ok(Entry { path, _lock: staging.lock })
    }

    /// A folder to build in, which keeps what the last build of `purpose` left. It waits for whoever
    /// is building there.
    pub fn workshop(&self, purpose: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Workshop> {
        let key = crate::fingerprint::key(purpose);
        let path = self.folder("locks").cannot("lock the cache")?.join(&key);
        let holder = path.with_extension("holder");
        if File::open(path).is_ok_and(|lock| lock.try_lock().is_err()) {
            say_whose(&holder);
        }
        let turn = self.exclusive(&key)?;
        let _ = fs::write(holder, this_process());
        let entry = match self.get(Shelf::Workshops, &key) {
            Some(entry) => entry,
            None => self.commit(self.stage()?, Shelf::Workshops, &key)?,
        };
        // Until the build ends, its size is whatever it is found to be.
        let _ = fs::remove_file(entry.path.join("size"));
        Ok(Workshop { cache: self.clone(), entry, _turn: turn })
    }

    /// Moves an entry out of sight, for a sweep to remove once it is no longer used.
    fn retire(&self, path: &Path) -> io::Result<()> {
        let name = format!("retired-{}", path.metadata()?.ino());
        fs::rename(path, self.folder("tmp")?.join(name))
    }

    fn sweep(&self) {
        for path in entries_of(&self.root.join("tmp")) {
            if let Some(_lock) = lock_unused(&path) {
                let _ = fs::remove_dir_all(path);
            }
        }
    }

    /// Of all its entries, in bytes.
    pub fn size(&self) -> u64 {
        self.stored().iter().map(|stored| stored.bytes).sum()
    }

    /// Every entry, in the order in which they would be given up.
    pub fn stored(&self) -> Vec<Stored> {
        let describe = |shelf, path: PathBuf| {
            let recorded = fs::read_to_string(path.join("size")).ok().and_then(|text| text.parse().ok());
            let used = path.metadata().and_then(|meta| meta.modified()).ok()?;
            Some(Stored { shelf, bytes: recorded.unwrap_or_else(|| disk_usage(&path)), used, path })
        };
        let shelves =
            Shelf::ALL.into_iter().map(|shelf| (shelf, entries_of(&self.root.join(shelf.folder()))));
        let mut all: Vec<_> = shelves
            .flat_map(|(shelf, paths)| paths.into_iter().filter_map(move |path| describe(shelf, path)))
            .collect();
        all.sort_by_key(|stored| (matches!(stored.shelf, Shelf::Roots | Shelf::Downloads), stored.used));
        all
    }

    /// Removes unused entries until the cache is within its limit.
    fn trim(&self) -> Result<u64> {
        let excess = self.stored().iter().map(|entry| entry.bytes).sum::<u64>().saturating_sub(self.limit);
        self.remove_until(excess, |_| true)
    }

    /// Removes the `unwanted` entries that are not in use. Returns the bytes freed.
    pub fn remove(&self, unwanted: impl Fn(&Stored) -> bool) -> Result<u64> {
        self.remove_until(u64::MAX, unwanted)
    }

    fn remove_until(&self, enough: u64, unwanted: impl Fn(&Stored) -> bool) -> Result<u64> {
        let _sweeping = self.exclusive("sweep")?;
        let mut freed = 0;
        for entry in self.stored().iter().filter(|entry| unwanted(entry)) {
            if freed < enough
                && lock_unused(&entry.path).is_some_and(|_lock| self.retire(&entry.path).is_ok())
            {
                freed += entry.bytes;
            }
        }
        self.sweep();
        Ok(freed)
    }

    /// A small value that was kept with [`Self::remember`]. A damaged one is as good as none.
    pub fn recall<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        read_json(&self.root.join("notes").join(name))
    }

    pub(crate) fn recall_all<T: DeserializeOwned>(&self, prefix: &str) -> Vec<T> {
        let mut notes = entries_of(&self.root.join("notes"));
        notes.retain(|path| name_of(path).starts_with(prefix));
        notes.iter().filter_map(|path| read_json(path)).collect()
    }

    pub fn remember(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let staging = self.stage()?;
        let draft = staging.path().join(name);
        write_json(&draft, value)
            .and_then(|()| fs::rename(draft, self.folder("notes")?.join(name)))
            .cannot("write to the cache")
    }
}

fn make_private(root: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)?;
    let root = root.canonicalize()?;
    let meta = root.metadata()?;
    if meta.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user, who could choose what you boot"));
    }
    if meta.mode() & 0o077 != 0 {
        fs::set_permissions(&root, fs::Permissions::from_mode(0o700))?;
    }
    Ok(root)
}

/// `file` has what [`this_process`] has given its holder.
fn say_whose(file: &Path) {
    let whose = fs::read_to_string(file).unwrap_or_else(|_| "another run".into());
    kernbed_messages::notice::say(format_args!("waiting for the build of {whose}"));
}

/// As in ``process 12, `kernbed validate` in /home/me``. Its other arguments may hold a password.
fn this_process() -> String {
    let words = std::env::args_os().take(2).map(|word| crate::files::name_of(word.as_ref()).to_string());
    let dir = std::env::current_dir().unwrap_or_default();
    format!("process {}, `{}` in {}", std::process::id(), Vec::from_iter(words).join(" "), dir.display())
}

fn lock_unused(path: &Path) -> Option<File> {
    File::open(path).ok().filter(|file| file.try_lock().is_ok())
}

fn disk_usage(path: &Path) -> u64 {
    files_below(path).filter_map(|file| file.metadata().ok()).map(|meta| meta.blocks() * 512).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dir: &Path) -> Cache {
        Cache::open(&CacheSettings { dir: Some(dir.into()), limit_mib: 1 }).unwrap()
    }

    fn add(cache: &Cache, shelf: Shelf, key: &str) -> Entry {
        let staging = cache.stage().unwrap();
        fs::write(staging.path().join("data"), vec![1; 400 << 10]).unwrap();
        cache.commit(staging, shelf, key).unwrap()
    }

    fn names(cache: &Cache) -> Vec<String> {
        cache
            .stored()
            .iter()
            .map(|entry| entry.path.file_name().unwrap().to_string_lossy().into_owned())
            .collect()
    }

    #[test]
    fn a_full_cache_gives_up_snapshots_before_downloads_and_nothing_in_use() {
        let dir = tempfile::tempdir().unwrap();
        let cache = open(dir.path());
        add(&cache, Shelf::Downloads, "kernel");
        add(&cache, Shelf::Snapshots, "old");
        let held = add(&cache, Shelf::Snapshots, "held");
        assert_eq!(names(&cache), ["held", "kernel"]);
        add(&cache, Shelf::Snapshots, "new");
        assert_eq!(names(&cache), ["held", "new"]);
        assert!(held.path().join("data").exists());
    }

    #[test]
    fn what_a_killed_run_left_is_swept_and_a_live_one_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let cache = open(dir.path());
        let live = cache.stage().unwrap();
        let abandoned = cache.root().join("tmp/abandoned");
        fs::create_dir(&abandoned).unwrap();
        cache.stage().unwrap();
        assert!(live.path().exists() && !abandoned.exists());
    }

    #[test]
    fn the_cache_is_made_private() {
        let dir = tempfile::tempdir().unwrap();
        DirBuilder::new().mode(0o755).create(dir.path().join("v1")).unwrap();
        let cache = open(dir.path());
        assert_eq!(cache.root().metadata().unwrap().mode() & 0o777, 0o700);
    }
}
