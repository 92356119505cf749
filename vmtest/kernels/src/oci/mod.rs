//! Container images, from a registry or from disk, with no container engine.

mod credentials;
mod disk;
mod manifest;
mod reference;
mod registry;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result, notice};

use self::disk::Layout;
use self::manifest::{Descriptor, Digest, Manifest, Platform, read_document};
use self::reference::Reference;
pub use self::reference::{ImageName, hint_for};
use self::registry::Registry;
use crate::arch::Arch;
use crate::cache::Cache;
use crate::fingerprint;
use crate::pins::{Name, Purpose};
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
    place: Place<'a>,
    arch: &'static Arch,
    /// Of its entry in the cache.
    pub key: String,
}

enum Place<'a> {
    Registry(&'a Reference, Digest),
    Disk { path: &'a Path, tag: Option<&'a str> },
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
    /// Hands the image to `fetch`. A tag stays on what it first led to, unless `update` is set.
    pub fn follow<T>(
        &self,
        purpose: Purpose,
        arch: &'static Arch,
        cache: &Cache,
        update: bool,
        fetch: impl FnOnce(Image) -> Result<T>,
    ) -> Result<T> {
        let key_of = |content: String| fingerprint::key([purpose.flag(), arch.name, &content]);
        let reference = match self {
            Self::Remote(reference) => reference,
            Self::Disk { path, tag } => {
                let files = [path.clone(), path.join("index.json"), path.join("manifest.json")];
                let stamps = files.map(|file| fingerprint::of_path(&file)).concat();
                let place = Place::Disk { path, tag: tag.as_deref() };
                return fetch(Image { place, arch, key: key_of(format!("{stamps} {tag:?}")) });
            }
        };
        let look_up = || match &reference.digest {
            Some(digest) => Ok(digest.clone()),
            None => Registry::new(reference, cache.stage()?.path()).digest_of_tag(),
        };
        let fetch = |digest: &Digest| {
            fetch(Image {
                place: Place::Registry(reference, digest.clone()),
                arch,
                key: key_of(digest.to_string()),
            })
        };
        let name = Name::new(purpose, self, arch, &[]);
        name.follow(cache, update, look_up, |digest| vec![key_of(digest.to_string())], fetch)
    }
}

impl Image<'_> {
    /// Gets its layers. `scratch` is a folder to keep them in.
    pub fn open(&self, scratch: &Path) -> Result<Layers> {
        match &self.place {
            Place::Registry(reference, digest) => self.layers(&mut Registry::new(reference, scratch), digest),
            Place::Disk { path, tag } => {
                let mut layout = Layout::open(path, scratch)?;
                let digest = layout.choose(*tag)?;
                self.layers(&mut layout, &digest)
            }
        }
    }

    fn layers(&self, store: &mut dyn Store, top: &Digest) -> Result<Layers> {
        let mut digest = top.clone();
        for _ in 0..MOST_INDEXES {
            let file = store.manifest(&digest)?;
            let manifest: Manifest = read_document(digest.check(&file, "manifest")?)?;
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
