//! Builds a kernel's cache entry from its parts, and checks an entry before it is used.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use kernbed_messages::{Context, Error, Result, notice};

use super::layout::{self, Parts};
use super::{Kernel, Record, Share, config, image, modules, package};
use crate::cache::{Cache, Entry, Shelf};
use crate::files::{name_of, read_json, write_json};
use crate::{compression, fingerprint};

pub struct Store<'a> {
    pub cache: &'a Cache,
    pub spec: String,
}

impl Store<'_> {
    /// The entry `key`. If it is missing or damaged, `find` gets its parts, with a folder to work in.
    pub fn get_or_make(
        self,
        shelf: Shelf,
        key: &str,
        find: impl FnOnce(&Path) -> Result<Parts>,
    ) -> Result<Kernel> {
        let make = |dir: &Path| {
            let scratch = self.cache.stage()?;
            let parts = find(scratch.path())?;
            let _spinner = notice::progress(format_args!("preparing kernel {}", parts.release), None);
            self.fill(dir, &parts, scratch.path())
        };
        self.cache.get_or_mend(shelf, key, |entry| self.open(entry), make)
    }

    pub fn get(&self, shelf: Shelf, key: &str) -> Option<Kernel> {
        self.open(self.cache.get(shelf, key)?)
    }

    fn open(&self, entry: Entry) -> Option<Kernel> {
        let record = read_json(&entry.path().join("kernel.json"))?;
        let kernel = Kernel { spec: self.spec.clone(), record, entry, packages: None };
        let whole = image_stamp(&kernel.image()) == kernel.record.image_stamp
            || fingerprint::sha256(&kernel.image()).is_ok_and(|sum| sum == kernel.record.sha256);
        (whole && kernel.modules_dir().join("modules.dep").exists()).then_some(kernel)
    }

    fn fill(&self, dir: &Path, parts: &Parts, scratch: &Path) -> Result<()> {
        let shown = |file: &Path| match file.strip_prefix(scratch) {
            Ok(_) => format!("{} of {}", name_of(file), self.spec),
            Err(_) => file.display().to_string(),
        };
        let image = dir.join("vmlinuz");
        let using = format!("use the kernel {}", shown(&parts.image));
        image::open(&parts.image)
            .and_then(|from| compression::save(from, &image))
            .and_then(|_| image::check_whole(&image))
            .cannot(&using)
            .map_err(|error| error.or_help("copy, download or build it again"))?;
        modules::install(parts.modules.as_ref(), &dir.join("modules"))
            .cannot(format_args!("use the modules of {}", self.spec))?;

        let from_file = parts.config.as_ref().and_then(|file| Some((config::read(file).ok()?, shown(file))));
        let config =
            from_file.or_else(|| Some((image::embedded_config(&image)?, "the image's own config".into())));
        let (sha256, modules) = (fingerprint::sha256(&image).cannot(&using)?, dir.join("modules"));
        let boot_modules = Share::ALL.into_iter().flat_map(|share| super::boot_modules(&modules, share));
        let read_at_boot = boot_modules.chain([modules.join("modules.devname")]);
        let sums: Vec<_> =
            read_at_boot.map(|file| fingerprint::sha256(&file)).collect::<io::Result<_>>().cannot(&using)?;
        let config_text = config.as_ref().map(|(text, _)| text);
        let record = Record {
            boot_id: fingerprint::key(sums.iter().chain([&sha256]).chain(config_text)),
            arch: image::arch(&image).cannot(&using)?,
            origin: self.spec.clone(),
            release: parts.release.clone(),
            sha256,
            image_stamp: image_stamp(&image),
            config_source: config.as_ref().map(|(_, source)| source.clone()),
            symbols: parts.symbols.clone().filter(|file| {
                !file.starts_with(scratch) && file.to_str().is_some() && parts.built_from.is_none()
            }),
            built_from: parts.built_from.clone(),
            digest: parts.digest.clone(),
        };
        let write = || {
            if let Some(text) = config_text {
                fs::write(dir.join("config"), text)?;
                symlink("../config", dir.join("modules/config"))?;
            }
            if let Some(symbols) = parts.symbols.as_ref().filter(|_| parts.built_from.is_some()) {
                fs::copy(symbols, dir.join("symbols"))?;
            }
            symlink("../vmlinuz", dir.join("modules/vmlinuz"))?;
            write_json(&dir.join("kernel.json"), &record)
        };
        write().cannot("write to the cache")
    }
}

/// Unlike [`fingerprint::stamp`], this survives a CI job's saving and restoring of the cache.
fn image_stamp(image: &Path) -> String {
    image.metadata().as_ref().map(fingerprint::content_stamp).unwrap_or_default()
}

/// Unpacks `packages`, each with the name to show for it, and finds the kernel in them.
pub fn unpack(packages: &[(PathBuf, String)], scratch: &Path) -> Result<Parts> {
    let root = scratch.join("unpacked");
    let names = packages.iter().map(|(_, name)| &name[..]).collect::<Vec<_>>().join(", ");
    let _spinner = notice::progress(format_args!("unpacking {names}"), None);
    for (file, name) in packages {
        package::unpack(file, &root)
            .cannot(format_args!("unpack {name}"))
            .map_err(|error| error.or_help("if it is damaged, copy or download it again"))?;
    }
    let image = layout::image_in(&root)?.ok_or_else(|| layout::no_image(&names))?;
    let release =
        image::release(&image).map_err(|error: Error| error.within(format_args!("cannot use {names}")))?;
    Ok(layout::parts(image, release, &root))
}
