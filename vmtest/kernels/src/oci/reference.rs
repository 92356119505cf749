//! The names of images: what follows `oci:`.

use std::fmt;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};

use super::manifest::Digest;

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq)]
pub enum ImageName {
    Remote(Reference),
    /// A layout or an archive. `tag` chooses among its images.
    Disk {
        path: PathBuf,
        tag: Option<String>,
    },
}

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

fn is_registry(word: &str) -> bool {
    word == "localhost" || word.contains(['.', ':'])
}

/// The image that a path which does not exist was probably meant for. Settings have put their folder before it.
pub fn hint_for(path: &Path) -> Option<String> {
    let existing = path.ancestors().find(|dir| dir.is_dir()).unwrap_or(Path::new(""));
    looks_like_an_image(path.strip_prefix(existing).ok()?.to_str()?).map(Into::into)
}

fn looks_like_an_image(text: &str) -> Option<&str> {
    let bare = text.strip_prefix("docker://").unwrap_or(text);
    let reference = Reference::parse(bare)?;
    let names_a_registry = bare.split_once('/').is_some_and(|(first, _)| is_registry(first));
    (names_a_registry || reference.tag.is_some() || reference.digest.is_some()).then_some(bare)
}

impl ImageName {
    /// A path is an image that exists below `base`, or what looks like the place for one. An image that has yet to
    /// be made must not be taken for a stranger's on Docker Hub.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let is_image = |path: &str| base.join(path).is_file() || base.join(path).join("index.json").is_file();
        let with_tag = text.match_indices(':').map(|(place, _)| (&text[..place], Some(&text[place + 1..])));
        let found =
            [(text, None)].into_iter().chain(with_tag).find(|(path, _)| !path.is_empty() && is_image(path));
        let is_in_a_folder =
            text.split_once('/').is_some_and(|(first, _)| !is_registry(first) && base.join(first).is_dir());
        let is_archive = !text.contains(':') && (text.ends_with(".tar") || text.contains(".tar."));
        let looks_like_a_path = text.starts_with(['/', '.']) || is_in_a_folder || is_archive;
        if let Some((path, tag)) = found.or(looks_like_a_path.then_some((text, None))) {
            return Ok(Self::Disk { path: base.join(path), tag: tag.map(Into::into) });
        }
        Reference::parse(text.strip_prefix("docker://").unwrap_or(text)).map(Self::Remote).ok_or_else(|| {
            // What stands before an `@` may be a password.
            let shown = if text.contains("@sha256:") { text } else { text.rsplit('@').next().unwrap_or(text) };
            Error::usage(format_args!("{shown:?} names no image")).help(
                "write oci:REGISTRY/NAME:TAG or oci:REGISTRY/NAME@sha256:DIGITS, in small letters and without https://; or oci: and the path of a layout or an archive",
            )
        })
    }
}

impl Reference {
    fn parse(text: &str) -> Option<Self> {
        let (text, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(Digest::parse(digest)?)),
            None => (text, None),
        };
        let (registry, path) =
            text.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or((DOCKER_HUB, text));
        let (path, tag) = path.split_once(':').map_or((path, None), |(path, tag)| (path, Some(tag)));

        let is_word = |word: &str, others: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || "_[".contains(first))
                && word.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter))
        };
        let is_sound = is_word(registry, ".-:[]")
            && path.split('/').all(|part| is_word(part, "._-") && part == part.to_ascii_lowercase())
            && tag.is_none_or(|tag| is_word(tag, "._-") && tag.len() <= 128);
        let registry = if registry == "index.docker.io" { DOCKER_HUB } else { registry };
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        is_sound.then(|| Self {
            registry: registry.into(),
            repository: if is_official { format!("library/{path}") } else { path.into() },
            tag: tag.map(Into::into),
            digest,
        })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (start, tag, digest) = match self {
            Self::Disk { path, tag } => (path.display().to_string(), tag, &None),
            Self::Remote(it) => (format!("{}/{}", it.registry, it.repository), &it.tag, &it.digest),
        };
        write!(out, "oci:{start}")?;
        tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        digest.iter().try_for_each(|digest| write!(out, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn in_full(text: &str) -> Option<String> {
        ImageName::parse(text, "/none".as_ref()).ok().map(|name| name.to_string())
    }

    #[test]
    fn names_are_completed_as_docker_completes_them() {
        let pinned = format!("localhost:5000/a/b:1@sha256:{}", "0".repeat(64));
        for (text, whole) in [
            ("debian:13", "docker.io/library/debian:13"),
            ("cilium/ci-kernels", "docker.io/cilium/ci-kernels"),
            ("docker://quay.io/a/b:6.6-main", "quay.io/a/b:6.6-main"),
            ("[::1]:5000/a", "[::1]:5000/a"),
            ("./image.tar", "/none/./image.tar"),
            ("unmade.tar.gz", "/none/unmade.tar.gz"),
            (&pinned, &pinned),
        ] {
            assert_eq!(in_full(text), Some(format!("oci:{whole}")));
        }
        for wrong in [
            "",
            "a.io/",
            "a.io/../b",
            "a.io/B",
            "a.io/b:",
            "a.io/b@sha256:12",
            "me:secret@a.io/b",
            "a.io/b?c",
        ] {
            assert_eq!(in_full(wrong), None, "{wrong}");
        }
        let hints = ["ghcr.io/a/b", "debian:13", "build/bzImage", "./a.b/c"].map(looks_like_an_image);
        assert_eq!(hints, [Some("ghcr.io/a/b"), Some("debian:13"), None, None]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_whole_name_reads_as_itself_and_cannot_bend_a_url(text in "[a-c][a-c./:@#? -]{0,12}") {
            if let Some(whole) = in_full(&text) {
                prop_assert_eq!(in_full(&whole[4..]), Some(whole.clone()));
                prop_assert!(!whole.contains(['@', '#', '?', ' ']) && !whole.contains("/."));
            }
        }
    }
}
