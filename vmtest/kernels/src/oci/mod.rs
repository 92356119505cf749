//! Container images, from a registry or from disk, with no container engine.

mod credentials;
mod disk;
mod manifest;
mod reference;
mod registry;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use self::disk::Layout;
use self::manifest::{Descriptor, Digest, Manifest, Platform};
pub use self::reference::{ImageName, hint_for};
use kernbed_messages::{Context, Error, Result, notice};

use self::registry::Registry;
use crate::arch::Arch;
use crate::cache::Cache;
use crate::fingerprint;
use crate::pins::{self, Pin};
use crate::tree::{Archive, Filter, Tree};

/// An index may list further indexes, but none in use goes deeper than this.
const MOST_INDEXES: usize = 4;

/// A place that has manifests and layers.
trait Store {
    /// The file with the manifest or the index that has this digest. It is not checked yet.
    fn manifest(&mut self, digest: &Digest) -> Result<PathBuf>;
    /// The same for a layer or a configuration.
    fn blob(&mut self, blob: &Descriptor) -> Result<PathBuf>;
}

/// One image that a name has led to. Nothing of it is fetched until it is opened.
pub struct Image<'a> {
    name: &'a ImageName,
    arch: &'static Arch,
    /// `None` for one on disk, which is known by its files.
    pinned: Option<Digest>,
    /// Of its entry in the cache.
    pub key: String,
}

/// An image whose layers are on this machine, and have been checked.
pub struct Layers {
    /// That which its name stands for. For an image of several platforms, it is their index's.
    pub digest: String,
    /// As its configuration has it.
    pub architecture: String,
    files: Vec<(Digest, PathBuf)>,
}

impl ImageName {
    /// Hands the image to `fetch`. A tag stays on what it first led to, unless `update` is set. `flag` is what
    /// stands before this name on a command line, and keeps its entries apart from those of other uses.
    pub fn follow<T>(
        &self,
        flag: &str,
        arch: &'static Arch,
        cache: &Cache,
        update: bool,
        fetch: impl FnOnce(Image) -> Result<T>,
    ) -> Result<T> {
        let reference = match self {
            Self::Remote(reference) => reference,
            Self::Disk { path, tag } => {
                let stamps = [path.clone(), path.join("index.json"), path.join("manifest.json")]
                    .map(|file| fingerprint::of_path(&file));
                let key =
                    fingerprint::key([flag, arch.name, &stamps.concat(), tag.as_deref().unwrap_or_default()]);
                return fetch(Image { name: self, arch, pinned: None, key });
            }
        };
        let spec = self.to_string();
        let look_up = || {
            let digest = match &reference.digest {
                Some(digest) => digest.clone(),
                None => Registry::new(reference, cache.stage()?.path()).digest_of_tag()?,
            };
            let entry = fingerprint::key([flag, arch.name, &digest.to_string()]);
            Ok(Pin { spec: spec.clone(), entry, found: digest })
        };
        let fetch =
            |pin: Pin<Digest>| fetch(Image { name: self, arch, pinned: Some(pin.found), key: pin.entry });
        let note = pins::note(&[flag, arch.name, &spec]);
        pins::follow(cache, &note, update, &format!("{}{flag}{spec}", arch.flag()), look_up, fetch)
    }
}

impl Image<'_> {
    pub fn is_on_disk(&self) -> bool {
        self.pinned.is_none()
    }

    /// Gets its layers. `scratch` is a folder to keep them in.
    pub fn open(&self, scratch: &Path) -> Result<Layers> {
        match (self.name, &self.pinned) {
            (ImageName::Remote(reference), Some(digest)) => {
                self.layers(&mut Registry::new(reference, scratch), digest)
            }
            (ImageName::Disk { path, tag }, _) => {
                let mut layout = Layout::open(path, scratch)?;
                let digest = layout.choose(tag.as_deref())?;
                self.layers(&mut layout, &digest)
            }
            (ImageName::Remote(_), None) => unreachable!("`follow` pins every remote image"),
        }
    }

    fn layers(&self, store: &mut dyn Store, top: &Digest) -> Result<Layers> {
        let mut digest = top.clone();
        for _ in 0..MOST_INDEXES {
            let file = store.manifest(&digest)?;
            let manifest = Manifest::read(digest.check(&file, "manifest")?)?;
            let Some(config) = &manifest.config else {
                digest = manifest.for_platform(self.arch)?;
                continue;
            };
            let file = store.blob(config)?;
            let text =
                fs::read(config.digest.check(&file, "configuration")?).cannot("read its configuration")?;
            let architecture = serde_json::from_slice::<Platform>(&text).unwrap_or_default().architecture;
            let mut files = Vec::new();
            for layer in &manifest.layers {
                let file = store.blob(layer)?;
                files.push((layer.digest.clone(), layer.digest.check(&file, "layer")?.to_owned()));
            }
            return Ok(Layers { digest: top.to_string(), architecture, files });
        }
        Err(Error::infrastructure(format_args!("its indexes are nested more than {MOST_INDEXES} deep")))
    }
}

impl Layers {
    /// Makes `dir` hold the image's files that are wanted.
    pub fn unpack(&self, dir: &Path, is_wanted: Filter) -> Result<()> {
        let _spinner = notice::progress(format_args!("unpacking the image {:.19}", self.digest), None);
        let mut tree = Tree::new(dir, is_wanted).cannot("write to the cache")?;
        for (digest, file) in &self.files {
            File::open(file)
                .and_then(|layer| tree.add(layer, Archive::Layer))
                .cannot(format_args!("unpack the layer {}", digest.short()))
                .map_err(|error| error.or_help("build the image again; nothing of it was kept"))?;
        }
        Ok(())
    }
}
