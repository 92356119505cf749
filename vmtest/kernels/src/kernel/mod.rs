//! Turns a kernel's name into a cache entry that is ready to boot.
//!
//! Whatever it came from, an entry holds `vmlinuz`, `config` if that is known, `modules/` and
//! `kernel.json`. They are copies, so a rebuild cannot change a kernel under a run.

pub(crate) mod apt;
mod apt_command;
mod apt_index;
mod arguments;
pub mod checkers;
mod code_map;
mod config;
mod debian_suites;
pub(crate) mod download;
mod guest_needs;
mod headers;
mod image;
mod in_container;
mod inventory;
mod kmod_index;
mod layout;
mod line;
mod mainline;
mod module_flags;
mod module_inputs;
mod module_lines;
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
pub(crate) mod toolchain;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::code_map::{CodeMap, Stretch};
pub use self::config::KernelConfig;
pub use self::headers::Headers;
pub use self::inventory::{Listed, is_dispensable, list};
pub use self::line::Line;
pub use self::module_lines::{ModuleLines, SectionLines};
pub use self::own_modules::OwnModules;
pub use self::share::Share;
pub use self::source::{
    BUILD_LOG, Blob, Build, BuildError, Checks, Condition, Content, Files, Git, Recipe, Source, Start,
    content, makefiles, outline,
};
pub use self::source_lines::Frame;
use self::spec::Spec;
pub use self::spec::relative_to;
pub use self::symbols::Symbols;
use crate::arch::Arch;
use crate::cache::Entry;

/// Which kernel is wanted, and how to get it.
#[derive(Clone, Debug, Default)]
pub struct KernelSettings {
    /// `None` is the newest from apt.
    pub name: Option<OsString>,
    /// `None` is whatever the kernel is for, and this machine's for one that is fetched or built.
    pub arch: Option<&'static Arch>,
    pub apt_archive: Option<String>,
    pub apt_keyring: Option<PathBuf>,
    /// Where the releases go that have left that archive.
    pub apt_old_archive: Option<String>,
    pub mainline_mirror: Option<String>,
    pub recipe: Recipe,
}

impl KernelSettings {
    /// The architecture to fetch and to build for.
    pub fn arch(&self) -> &'static Arch {
        self.arch.or_else(|| Self::arch_in_name(self.name.as_ref()?)).unwrap_or(Arch::HOST)
    }

    /// That of a kernel whose flavour only one architecture has.
    pub fn arch_in_name(name: &OsStr) -> Option<&'static Arch> {
        match Spec::parse(name) {
            Ok(Spec::Apt(spec)) => spec.only_arch(),
            _ => None,
        }
    }

    /// Whether the kernel may turn out to be for another architecture than [`Self::arch`], once its file is read.
    pub fn leaves_arch_open(&self) -> bool {
        self.arch.is_none()
            && match self.name.as_deref().map(Spec::parse) {
                Some(Ok(Spec::Path(path))) => !layout::is_to_be_built(&path, None),
                Some(Ok(Spec::Url { .. } | Spec::Oci(_))) => true,
                _ => false,
            }
    }

    /// Where no architecture is asked for, and the kernel is a tree that holds a build, takes that of the build.
    pub fn take_arch_of_build_in_tree(&mut self) {
        let of_build = || image::arch(&layout::image_built_in(self.name.as_ref()?.as_ref())?).ok();
        self.arch = self.arch.or_else(of_build);
    }

    /// The same settings, for `arch`.
    pub fn for_arch(&self, arch: &'static Arch) -> Self {
        Self { arch: Some(arch), ..self.clone() }
    }
}

/// A kernel in the cache, where it stays while this is held.
#[derive(Debug)]
pub struct Kernel {
    spec: String,
    record: Record,
    entry: Entry,
    /// Of one from apt.
    packages: Option<apt::KernelPackages>,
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
    built_from: Option<(PathBuf, PathBuf)>,
    /// Of all that its boot reads.
    boot_id: String,
    arch: &'static Arch,
    /// Of the container image that it came from.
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
        self.record.arch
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
        self.record.boot_id.clone()
    }

    /// Names the options that keep this kernel from being a guest, and gives its ways to share files and to talk.
    /// The share is the `wanted` one, if there is one. `None` if its config is not known.
    pub fn check(&self, wanted: Option<Share>) -> Result<Option<(Share, Line)>> {
        guest_needs::check_age(self.release())?;
        let (arch, is_vmlinux) = (self.arch(), image::is_vmlinux(&self.image()));
        if is_vmlinux && arch.images.elf_boot_option.is_none() {
            return Err(Error::usage(format_args!("QEMU cannot start a vmlinux for {arch}")).help(
                format_args!("run `make {}`, and name {}", arch.images.make_target, arch.images.built),
            ));
        }
        let (Some(config), Some(source)) = (self.config(), &self.record.config_source) else {
            return Ok(None);
        };
        let installed = modules::Installed::open(&self.modules_dir());
        let facts = guest_needs::Facts {
            config: &config,
            release: self.release(),
            source,
            has_module: &|name| !installed.files(name).is_empty(),
        };
        facts.check(arch, is_vmlinux)?;
        let line = facts.choose_line()?;
        Ok(Some((facts.choose_share(wanted)?, line)))
    }
}

/// The files of a folder of modules that the init must load to reach the host, in order.
fn boot_modules(dir: &Path, share: Share) -> Vec<PathBuf> {
    let installed = modules::Installed::open(dir);
    let mut files = Vec::new();
    for file in guest_needs::boot_modules(share).flat_map(|name| installed.files(name)) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    files
}
