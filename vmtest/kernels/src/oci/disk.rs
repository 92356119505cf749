//! Images on disk: an OCI layout, an archive of one, or the older archive of `docker save`.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result};
use serde::Deserialize;

use super::Store;
use super::manifest::{Descriptor, Digest, Manifest, read_document};
use crate::files::write_json;
use crate::tree::{self, Archive, Tree};

/// The annotations in which the tools keep an image's tag, or its whole name.
const NAMES: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];

pub struct Layout {
    dir: PathBuf,
    scratch: PathBuf,
    /// The files that do not lie under `blobs/`, by their digests' digits.
    elsewhere: HashMap<String, PathBuf>,
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    layers: Vec<PathBuf>,
    repo_tags: Option<Vec<String>>,
}

/// The one of `images` that `tag` names, or else the only one.
fn choose<T>(mut images: Vec<(Vec<String>, T)>, tag: Option<&str>) -> Result<T> {
    let known: Vec<_> = images.iter().flat_map(|(names, _)| names.clone()).collect();
    if let Some(tag) = tag {
        let endings = [format!(":{tag}"), format!("/{tag}")];
        images.retain(|(names, _)| {
            names.iter().any(|name| name == tag || endings.iter().any(|end| name.ends_with(end)))
        });
    }
    let count = images.len();
    images.pop().filter(|_| count == 1).map(|(_, image)| image).ok_or_else(|| {
        Error::usage(format_args!(
            "it has {count} images{}",
            tag.map(|tag| format!(" called {tag}")).unwrap_or_default()
        ))
        .detail(format_args!("its names are {known:?}"))
        .help("choose one, as in oci:PATH:TAG")
    })
}

impl Layout {
    /// An archive is unpacked into `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> Result<Self> {
        let mut dir = path.to_owned();
        if path.is_file() {
            dir = scratch.join("layout");
            let unpack = |file| Tree::new(&dir, |_, _| true)?.add(file, Archive::Package);
            File::open(path)
                .and_then(unpack)
                .cannot(format_args!("unpack {}", path.display()))
                .map_err(|error| error.or_help("if it is damaged, copy or save it again"))?;
        }
        if !["index.json", "manifest.json"].iter().any(|name| dir.join(name).is_file()) {
            return Err(Error::usage(format_args!("there is no image at {}", path.display())).help(
                "name a folder that has index.json, or an archive from `docker save` or `skopeo copy`",
            ));
        }
        Ok(Self { dir, scratch: scratch.into(), elsewhere: HashMap::new() })
    }

    /// The digest of the image with this `tag`, or of the only one.
    pub fn choose(&mut self, tag: Option<&str>) -> Result<Digest> {
        let index_file = self.file("index.json".as_ref())?;
        if !index_file.exists() {
            return self.choose_saved(tag);
        }
        let index: Manifest = read_document(&index_file)?;
        let names = |entry: &Descriptor| -> Vec<String> {
            NAMES.iter().filter_map(|key| entry.annotations.as_ref()?.get(*key).cloned()).collect()
        };
        // Some tools list the platforms of one image here.
        if tag.is_none()
            && index.manifests.len() > 1
            && index.manifests.iter().all(|entry| names(entry).is_empty() && entry.platform.is_some())
        {
            return self.add(index_file);
        }
        choose(index.manifests.iter().map(|entry| (names(entry), entry.digest.clone())).collect(), tag)
    }

    /// Such an archive has no manifest of an image, so this writes one.
    fn choose_saved(&mut self, tag: Option<&str>) -> Result<Digest> {
        let all: Vec<Saved> = read_document(&self.file("manifest.json".as_ref())?)?;
        let saved = choose(
            all.into_iter().map(|saved| (saved.repo_tags.clone().unwrap_or_default(), saved)).collect(),
            tag,
        )?;
        let config_file = self.file(&saved.config)?;
        let config: serde_json::Value = read_document(&config_file)?;
        // Its layers are not compressed, so these are their digests.
        let digests = Vec::<Digest>::deserialize(&config["rootfs"]["diff_ids"]).ok();
        let digests = digests.filter(|digests| digests.len() == saved.layers.len());
        let digests =
            digests.ok_or_else(|| Error::infrastructure("its configuration does not list its layers"))?;
        for (digest, layer) in digests.iter().zip(&saved.layers) {
            self.elsewhere.insert(digest.digits().into(), self.file(layer)?);
        }
        let describe = |digest| Descriptor { digest, size: 0, platform: None, annotations: None };
        let manifest = Manifest {
            config: Some(describe(self.add(config_file)?)),
            layers: digests.into_iter().map(describe).collect(),
            manifests: Vec::new(),
        };
        let file = self.scratch.join("manifest");
        write_json(&file, &manifest).cannot("write to the cache")?;
        self.add(file)
    }

    fn add(&mut self, file: PathBuf) -> Result<Digest> {
        let digest = Digest::of(&file)?;
        self.elsewhere.insert(digest.digits().into(), file);
        Ok(digest)
    }

    fn file(&self, name: &Path) -> Result<PathBuf> {
        tree::locate(&self.dir, name).cannot("read the image")
    }
}

impl Store for Layout {
    fn manifest(&mut self, digest: &Digest) -> Result<PathBuf> {
        let file = match self.elsewhere.get(digest.digits()) {
            Some(file) => file.clone(),
            None => self.file(&Path::new("blobs/sha256").join(digest.digits()))?,
        };
        if !file.is_file() {
            return Err(Error::infrastructure(format_args!("it lacks the file for {digest}"))
                .help("copy or save it again"));
        }
        Ok(file)
    }

    fn blob(&mut self, blob: &Descriptor) -> Result<PathBuf> {
        self.manifest(&blob.digest)
    }
}
