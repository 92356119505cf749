//! Turns a kernel's name into a cache entry that is ready to boot.
//!
//! Whatever it came from, an entry holds `vmlinuz`, `config` if that is known, `modules/` and
//! `kernel.json`. They are copies, so a rebuild cannot change a kernel under a run.

pub(crate) mod apt;
mod apt_index;
mod config;
pub(crate) mod download;
mod headers;
mod image;
mod in_container;
mod kmod_index;
mod layout;
mod mainline;
mod modules;
mod own_modules;
pub(crate) mod package;
mod resolve;
mod rpm;
mod share;
mod source;
mod source_lines;
mod spec;
mod stale;
mod store;
mod symbols;
mod toolchain;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::config::KernelConfig;
pub use self::headers::Headers;
pub use self::own_modules::OwnModules;
pub use self::resolve::{Listed, is_dispensable, list};
pub use self::share::Share;
pub use self::source::{Blob, Build, BuildError, Condition, Files, Git, Recipe, Source};
pub use self::spec::relative_to;
pub use self::symbols::Symbols;
use crate::Result;
use crate::arch::Arch;
use crate::cache::Entry;

/// Which kernel is wanted, and how to get it.
#[derive(Clone, Debug)]
pub struct KernelSettings {
    /// `None` is the newest from apt.
    pub name: Option<OsString>,
    /// What is fetched or built. A file says its own architecture.
    pub arch: &'static Arch,
    pub apt_archive: Option<String>,
    pub apt_keyring: Option<PathBuf>,
    pub mainline_mirror: Option<String>,
    pub recipe: Recipe,
}

impl Default for KernelSettings {
    fn default() -> Self {
        Self {
            name: None,
            arch: Arch::HOST,
            apt_archive: None,
            apt_keyring: None,
            mainline_mirror: None,
            recipe: Recipe::default(),
        }
    }
}

/// A kernel in the cache, where it stays while this is held.
#[derive(Debug)]
pub struct Kernel {
    spec: String,
    record: Record,
    entry: Entry,
    pin: Option<apt::Pin>,
}

/// `kernel.json`
#[derive(Debug, Deserialize, Serialize)]
struct Record {
    /// The name that it was first asked for by.
    origin: String,
    release: String,
    sha256: String,
    /// The image's length and time, which spare hashing it at every start.
    image_stamp: String,
    config_source: Option<String>,
    symbols: Option<PathBuf>,
    /// The source and the build folder, for a kernel that we built. Its `vmlinux` is in the entry.
    #[serde(default)]
    built_from: Option<(PathBuf, PathBuf)>,
    /// Of all that its boot reads.
    #[serde(default)]
    boot_id: Option<String>,
    /// The name of an [`Arch`].
    #[serde(default)]
    arch: String,
    /// Of the container image that it came from.
    #[serde(default)]
    digest: Option<String>,
}

impl Kernel {
    /// The name that it was asked for by.
    pub fn spec(&self) -> &str {
        &self.spec
    }

    /// What `uname -r` prints in it.
    pub fn release(&self) -> &str {
        &self.record.release
    }

    /// The SHA-256 of the image that is booted.
    pub fn sha256(&self) -> &str {
        &self.record.sha256
    }

    /// The digest of the container image that it came from.
    pub fn digest(&self) -> Option<&str> {
        self.record.digest.as_deref()
    }

    pub fn arch(&self) -> &'static Arch {
        Arch::named(&self.record.arch).unwrap_or(Arch::HOST)
    }

    /// Whether kernbed has built it from a source tree.
    pub fn is_built_here(&self) -> bool {
        self.record.built_from.is_some()
    }

    /// The files that the init must load to reach the host, in order.
    pub fn boot_modules(&self, share: Share) -> Vec<PathBuf> {
        boot_modules(&self.modules_dir(), share)
    }

    pub fn has_module(&self, name: &str) -> bool {
        !modules::Installed::open(&self.modules_dir()).files(name).is_empty()
    }

    /// The folder in the cache.
    pub fn dir(&self) -> &Path {
        self.entry.path()
    }

    pub fn image(&self) -> PathBuf {
        self.dir().join("vmlinuz")
    }

    pub fn modules_dir(&self) -> PathBuf {
        self.dir().join("modules")
    }

    pub fn config_file(&self) -> Option<PathBuf> {
        self.record.config_source.as_ref().map(|_| self.dir().join("config"))
    }

    pub fn config(&self) -> Option<KernelConfig> {
        Some(KernelConfig::parse(&std::fs::read_to_string(self.config_file()?).ok()?))
    }

    /// The same for kernels that boot alike, which can so share a snapshot.
    pub fn boot_id(&self) -> String {
        self.record.boot_id.clone().unwrap_or_else(|| self.dir().display().to_string())
    }

    /// Names the options that keep this kernel from being a guest, and gives the way in which it can share files.
    /// That is the `wanted` one, if there is one. `None` if its config is not known.
    pub fn check(&self, wanted: Option<Share>) -> Result<Option<Share>> {
        config::check_age(self.release())?;
        let text = self.config_file().and_then(|file| std::fs::read_to_string(file).ok());
        let (Some(text), Some(source)) = (text, &self.record.config_source) else { return Ok(None) };
        let installed = modules::Installed::open(&self.modules_dir());
        let facts = config::Facts {
            config: &KernelConfig::parse(&text),
            release: self.release(),
            source,
            has_module: &|name| !installed.files(name).is_empty(),
        };
        facts.check(self.arch(), image::is_vmlinux(&self.image()))?;
        facts.choose_share(wanted).map(Some)
    }
}

/// The files of a folder of modules that the init must load to reach the host, in order.
fn boot_modules(dir: &Path, share: Share) -> Vec<PathBuf> {
    let installed = modules::Installed::open(dir);
    let mut files = Vec::new();
    for file in config::boot_modules(share).flat_map(|name| installed.files(name)) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    files
}
