//! Finds the files that have the debugging information of a kernel and of its modules.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kernbed_messages::{Context, Error, Result, notice};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use super::download::{Client, key_of};
use super::{Kernel, modules, package};
use crate::arch::Arch;
use crate::cache::{Cache, Entry, Shelf};
use crate::files::{entries_of, name_of};
use crate::tree::{Archive, Tree};

/// Nothing of it is read until there is a report, or a debugger.
pub struct Symbols {
    pub vmlinux: Option<PathBuf>,
    /// A `vmlinux` in someone's tree may be that of a later build, and would then give wrong lines.
    pub(super) is_vmlinux_certain: bool,
    /// Paths are shown from here.
    pub(super) source: PathBuf,
    /// The folder of the modules that a guest loads, and one that has the same with their debugging information.
    modules: [PathBuf; 2],
    /// The files of other modules than the kernel's own.
    pub own_modules: Vec<PathBuf>,
    /// The source of those that kernbed has built, and its copies.
    pub module_folders: Vec<PathBuf>,
    /// When those were found or built.
    began: SystemTime,
    pub arch: &'static Arch,
    _entry: Option<Entry>,
}

impl Kernel {
    /// With `fetch`, a kernel that has no `vmlinux` gets that of its debug package.
    pub fn symbols(&self, cache: &Cache, fetch: bool) -> Result<Symbols> {
        let kept = Some(self.dir().join("symbols")).filter(|file| self.is_built_here() && file.exists());
        let mut symbols = Symbols {
            is_vmlinux_certain: kept.is_some() || fetch,
            vmlinux: kept.or(self.record.symbols.clone()),
            source: self.record.built_from.clone().unwrap_or_default().0,
            modules: [self.modules_dir(), self.modules_dir()],
            own_modules: Vec::new(),
            module_folders: Vec::new(),
            began: SystemTime::now(),
            arch: self.arch(),
            _entry: None,
        };
        if fetch && symbols.vmlinux.is_none() {
            let entry = self.debug_package(cache)?;
            let top = entry.path().join("usr/lib/debug");
            symbols.vmlinux = Some(top.join(format!("boot/vmlinux-{}", self.release())));
            symbols.modules[1] = top.join("lib/modules").join(self.release());
            symbols._entry = Some(entry);
        }
        Ok(symbols)
    }

    fn debug_package(&self, cache: &Cache) -> Result<Entry> {
        let packages = self.packages.as_ref().map_or(&[][..], |packages| &packages.debug);
        let Some(remote) = packages.first() else {
            let help = match self.packages {
                Some(_) => "`kernbed kernel fetch --update` looks again; only Debian's archive has them",
                None => {
                    "name one of Debian's kernels from apt, a source tree, or a build tree with its vmlinux"
                }
            };
            return Err(Error::usage(format_args!("no debug package of {} is known", self.spec)).help(help));
        };
        let key = key_of(packages);
        cache.get_or_make(Shelf::Headers, &key, |dir| {
            let scratch = cache.stage()?;
            let file = remote.fetch(Client::Apt, scratch.path())?;
            let _spinner = notice::progress(format_args!("unpacking {}", remote.name()), None);
            let mut tree = Tree::new(dir, |_, _| true).cannot("write to the cache")?;
            package::add_deb(&file, &mut tree, Archive::Package)
                .cannot(format_args!("unpack {}", remote.name()))
        })
    }
}

impl Symbols {
    /// The file of the module that the kernel calls `name`. One that was loaded by hand may lie in `working_dir`.
    pub(super) fn module_file(&self, name: &str, working_dir: &Path) -> Option<PathBuf> {
        let is_it = |file: &PathBuf| name_of(file).replace('-', "_").strip_suffix(".ko") == Some(name);
        let [loaded_from, with_debugging] = &self.modules;
        let of_kernel = || {
            let file = modules::Installed::open(loaded_from).files(name).pop()?;
            Some(with_debugging.join(file.strip_prefix(loaded_from).ok()?)).filter(|file| file.is_file())
        };
        let folders = self.module_folders.iter().map(PathBuf::as_path).chain([working_dir]);
        let nearby: Vec<_> = folders.flat_map(entries_of).filter(is_it).collect();
        // One that has been built while the guest runs is there to take the place of the first.
        let is_rebuilt = |file: &&PathBuf| {
            file.metadata().and_then(|it| it.modified()).is_ok_and(|when| when > self.began)
        };
        let own = self.own_modules.iter().find(|file| is_it(file));
        nearby.iter().find(is_rebuilt).or(own).or(nearby.first()).cloned().or_else(of_kernel)
    }

    /// The bytes of that file, with each section at the address that `place_of` gives for its name. Told only the
    /// addresses, gdb looks for a module's variables among its code.
    pub fn module_as_loaded(
        &self,
        name: &str,
        working_dir: &Path,
        place_of: impl Fn(&str) -> Option<u64>,
    ) -> Option<Vec<u8>> {
        const HEADER_BYTES: usize = 64;
        const ADDRESS: Range<usize> = 16..24;
        let original = fs::read(self.module_file(name, working_dir)?).ok()?;
        let (elf, mut moved) = (ElfFile64::<LittleEndian>::parse(&original[..]).ok()?, original.clone());
        let headers = elf.elf_header().e_shoff.get(LittleEndian) as usize;
        for section in elf.sections() {
            if let Some(address) = place_of(section.name().ok()?) {
                let header = moved.get_mut(headers + section.index().0 * HEADER_BYTES..)?;
                header.get_mut(ADDRESS)?.copy_from_slice(&address.to_le_bytes());
            }
        }
        Some(moved)
    }
}
