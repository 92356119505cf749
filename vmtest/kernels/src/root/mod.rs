//! Turns the name of another userland into a folder with its files.

pub(crate) mod debian;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};

use crate::arch::Arch;
use crate::cache::{Cache, Entry, Shelf};
use crate::oci::{self, Image, ImageName};
use crate::pins::Purpose;
use crate::{KernelSettings, tree};

/// The folder of an entry in the cache that has the root's files.
const FILES: &str = "files";

/// The files that a guest has in place of the host's. One in the cache stays there while this is held.
#[derive(Debug)]
pub struct Root {
    dir: PathBuf,
    _entry: Option<Entry>,
}

impl Root {
    /// `name` is a folder, `oci:REF` or `apt:SUITE`. With `update`, the last two are looked up afresh.
    pub fn resolve(name: &OsStr, settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Self> {
        let (root, wanted) = (Self::of_any_arch(name, settings, cache, update)?, settings.arch());
        match Arch::of_program(&root.on_host("/bin/sh".as_ref())) {
            Some(its) if its != wanted => Err(Error::usage(format_args!(
                "the programs of the root {} are for {its}, and the guest is {wanted}",
                name.display()
            ))
            .help(format_args!("name a root for {wanted}, or add --arch {its}"))),
            _ => Ok(root),
        }
    }

    /// That of a guest which cannot run the host's programs, and has been given no other. With `with_llvm`, it has
    /// the library that disassembles machine code.
    pub fn small(with_llvm: bool, settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Self> {
        const LLVM: &[&str] = &["satisfy", "libllvm19 | libllvm21 | libllvm20 | libllvm18 | libllvm14"];
        let requests: &[_] = if with_llvm { &[debian::ESSENTIALS, LLVM] } else { &[debian::ESSENTIALS] };
        debian::of_own_release(requests, settings, cache, update)
            .map_err(|error| error.within(format_args!("cannot get a root for {}", settings.arch())))
    }

    /// Refuses a folder that cannot be one. Any other name would take a download to check.
    pub fn check_name(name: &OsStr) -> Result<()> {
        let is_fetched =
            ["apt:", "oci:"].iter().any(|start| name.to_string_lossy().trim().starts_with(start));
        if is_fetched { Ok(()) } else { Self::in_folder(name.as_ref()).map(drop) }
    }

    fn of_any_arch(name: &OsStr, settings: &KernelSettings, cache: &Cache, update: bool) -> Result<Self> {
        let text = name.to_str().unwrap_or_default().trim();
        let (shown, fetched) = if let Some(suite) = text.strip_prefix("apt:") {
            (text.into(), debian::fetch(suite, settings, cache, update))
        } else if let Some(rest) = text.strip_prefix("oci:") {
            let image = ImageName::parse(rest, Path::new(""))?;
            let fetch = |image: Image| unpack_image(&image, settings, cache);
            (image.to_string(), image.follow(Purpose::Root, settings.arch(), cache, update, fetch))
        } else {
            return Self::in_folder(name.as_ref());
        };
        fetched.map_err(|error| error.within(format_args!("cannot get the root {shown}")))
    }

    fn in_folder(path: &Path) -> Result<Self> {
        let help = match oci::hint_for(path) {
            Some(image) => format!("for an image in a registry, write oci:{image}"),
            None => "name a folder, an image such as oci:debian:trixie, or a suite such as apt:trixie".into(),
        };
        let refuse = |why: &dyn std::fmt::Display| {
            Error::usage(format_args!("cannot use {} as the root", path.display())).detail(why).help(&help)
        };
        let dir = path.canonicalize().map_err(|cause| refuse(&cause))?;
        if !dir.is_dir() {
            return Err(refuse(&"it is not a folder"));
        }
        Ok(Self { dir, _entry: None })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// `path` without symbolic links, as a guest would see it, as far as it exists.
    pub fn real(&self, path: &Path) -> PathBuf {
        let place = tree::locate(&self.dir, path).ok();
        place
            .and_then(|place| Some(Path::new("/").join(place.strip_prefix(&self.dir).ok()?)))
            .unwrap_or(path.into())
    }

    /// Where the guest's `path` lies on the host.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        tree::locate(&self.dir, path).unwrap_or_default()
    }

    pub fn has(&self, path: &Path) -> bool {
        tree::locate(&self.dir, path).is_ok_and(|place| place.exists())
    }
}

/// The root `key`. If it is missing, `fill` gets its folder of files, and another to work in.
fn get_or_make(cache: &Cache, key: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<Root> {
    let open = |entry: Entry| {
        let dir = entry.path().join(FILES);
        dir.is_dir().then_some(Root { dir, _entry: Some(entry) })
    };
    cache.get_or_mend(Shelf::Roots, key, open, |dir| fill(&dir.join(FILES), cache.stage()?.path()))
}

fn unpack_image(image: &Image, settings: &KernelSettings, cache: &Cache) -> Result<Root> {
    get_or_make(cache, &image.key, |files, scratch| {
        let layers = image.open(scratch)?;
        let wanted = settings.arch().debian_name;
        if !["", wanted].contains(&&layers.architecture[..]) {
            return Err(Error::usage(format_args!(
                "its programs are for {:?}, and the guest is {wanted}",
                layers.architecture
            ))
            .help("name an image of the guest's architecture"));
        }
        layers.unpack(files, |_, _| true)
    })
}
