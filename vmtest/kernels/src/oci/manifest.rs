//! The documents that describe an image. Docker's have the same fields as those of OCI.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use kernbed_messages::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::arch::Arch;
use crate::fingerprint;

/// What registries themselves allow for a manifest.
pub const MAX_DOCUMENT: u64 = 4 << 20;

/// A SHA-256. It has only hexadecimal digits, so it is safe in a path and in a URL.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let shown = format!("{text:.100}");
        Self::parse(&text).ok_or_else(|| format!("{shown:?} is not `sha256:` and 64 hexadecimal digits"))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sha256:{}", self.0)
    }
}

impl Digest {
    pub fn parse(text: &str) -> Option<Self> {
        fingerprint::parse_sha256(text.strip_prefix("sha256:")?).map(Self)
    }

    pub fn of(file: &Path) -> Result<Self> {
        fingerprint::sha256(file).map(Self).cannot(format_args!("read {}", file.display()))
    }

    pub fn digits(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        &self.0[..12]
    }

    /// `file`, if it has this digest. `what` is the part of an image that it should be.
    pub fn check<'a>(&self, file: &'a Path, what: &str) -> Result<&'a Path> {
        let found = Self::of(file)?;
        if found == *self {
            return Ok(file);
        }
        Err(Error::infrastructure(format_args!("the {what} {} is damaged", self.short()))
            .detail(format_args!("its digest is {found}\nexpected      {self}"))
            .help("try again, or have the image pushed or copied again; nothing was kept"))
    }
}

/// Names another document, or a layer.
#[derive(Clone, Deserialize, Serialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    pub platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    os: String,
}

/// An index has `manifests`, and the manifest of one image has the rest.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Manifest {
    pub manifests: Vec<Descriptor>,
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
}

/// Reads a file of JSON that belongs to an image.
pub fn read_document<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let mut text = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_DOCUMENT).read_to_end(&mut text))
        .cannot(format_args!("read {}", file.display()))?;
    serde_json::from_slice(&text).map_err(|cause| {
        Error::infrastructure("its manifest cannot be read")
            .detail(cause)
            .help("name an image in the format of OCI, or of Docker's schema 2")
    })
}

impl Manifest {
    /// The entry of an index that is for `arch`.
    pub fn for_platform(&self, arch: &Arch) -> Result<Digest> {
        let wanted = format!("linux/{}", arch.debian_name);
        let named =
            |entry: &Descriptor| entry.platform.as_ref().map(|it| format!("{}/{}", it.os, it.architecture));
        let exact = self.manifests.iter().find(|entry| named(entry).as_ref() == Some(&wanted));
        let for_any =
            || self.manifests.first().filter(|entry| entry.platform.is_none() && self.manifests.len() == 1);
        exact.or_else(for_any).map(|entry| entry.digest.clone()).ok_or_else(|| {
            // Such an entry holds an attestation.
            let others = self.manifests.iter().filter_map(named).filter(|name| name != "unknown/unknown");
            Error::usage(format_args!("it has no image for {wanted}"))
                .detail(format_args!("it has {:?}", others.collect::<Vec<_>>()))
                .help("name another tag")
        })
    }
}
