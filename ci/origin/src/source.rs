//! The repository or the checkout that this command was built from.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};
use percent_encoding::percent_decode_str;

use crate::packaged::PACKAGED;

pub const PACKAGE: &str = "kernbed-cli";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, PartialEq)]
pub enum Origin {
    Git {
        url: String,
        commit: Option<String>,
    },
    /// The top of a checkout.
    Path(PathBuf),
}

/// For the flag `--git`.
pub fn parse_url(text: &str) -> Result<String, &'static str> {
    // A workflow would take braces for an expression.
    if text.contains("://") && !text.contains(|letter: char| letter.is_control() || letter == '{') {
        Ok(text.into())
    } else {
        Err("that is no URL; start it with https://, ssh:// or file://")
    }
}

impl Origin {
    pub fn checkout(dir: &Path) -> Result<Self> {
        let top = dir.canonicalize().ok().filter(|top| top.join("harness/build/Cargo.toml").is_file());
        top.map(Self::Path).ok_or_else(|| {
            Error::usage(format_args!("{} is no checkout of kernbed", dir.display()))
                .help("name the folder that has harness/ and vmtest/")
        })
    }

    /// Where this command came from: what was built into it, what `cargo install` has noted beside it, or else the
    /// checkout that it was built in.
    pub fn of_this_command() -> Option<Self> {
        if let Some(packaged) = PACKAGED {
            let (url, commit) = (parse_url(packaged.repository).ok()?, Some(packaged.commit.into()));
            return Some(Self::Git { url, commit });
        }
        let notes = std::env::current_exe()
            .ok()
            .and_then(|exe| fs::read(exe.parent()?.with_file_name(".crates2.json")).ok());
        let built_in = || Self::checkout(Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2)?).ok();
        match notes.and_then(|notes| Self::noted(&notes)) {
            // Cargo would try to fetch from there, though it has kept the copy that it built.
            Some(noted) if noted.is_gone() => built_in().or(Some(noted)),
            noted => noted.or_else(built_in),
        }
    }

    fn is_gone(&self) -> bool {
        let Self::Git { url, .. } = self else { return false };
        url.strip_prefix("file://")
            .is_some_and(|path| !Path::new(&*percent_decode_str(path).decode_utf8_lossy()).exists())
    }

    /// An installed package is noted as `NAME VERSION (git+URL?branch=main#COMMIT)`.
    fn noted(notes: &[u8]) -> Option<Self> {
        let notes: serde_json::Value = serde_json::from_slice(notes).ok()?;
        let start = format!("{PACKAGE} {VERSION} (git+");
        let source = notes["installs"]
            .as_object()?
            .keys()
            .find_map(|id| id.strip_prefix(&start)?.strip_suffix(')'))?;
        let (url, commit) = source.rsplit_once('#')?;
        Some(Self::Git { url: url.split('?').next()?.into(), commit: Some(commit.into()) })
    }

    /// What a manifest says of the package that is in `folder` of a checkout. `package` is its name, if the
    /// manifest gives it another.
    pub fn dependency(&self, folder: &str, package: Option<&str>) -> String {
        let mut keys: Vec<_> = package.map(|name| ("package", name.to_owned())).into_iter().collect();
        match self {
            Self::Git { url, commit } => {
                keys.push(("git", url.clone()));
                keys.extend(commit.clone().map(|commit| ("rev", commit)));
            }
            Self::Path(top) => keys.push(("path", top.join(folder).display().to_string())),
        }
        // JSON's strings are TOML's too.
        let pairs: Vec<_> =
            keys.iter().map(|(key, text)| format!("{key} = {}", serde_json::json!(text))).collect();
        format!("{{ {} }}", pairs.join(", "))
    }

    /// Whether no other machine can get it from there.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Path(_)) || matches!(self, Self::Git { url, .. } if url.starts_with("file:"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_install_is_found_among_others_and_pinned_to_its_commit() {
        let ours = format!("{PACKAGE} {VERSION} (git+file:///a%20b?branch=x#12ab)");
        let notes = serde_json::json!({ "installs": { "other 1.0.0 (git+file:///c#34)": {}, ours: {} } });
        let origin = Origin::noted(notes.to_string().as_bytes()).unwrap();
        assert_eq!(origin.dependency("harness", None), r#"{ git = "file:///a%20b", rev = "12ab" }"#);
        assert_eq!(Origin::noted(b"{"), None);
    }
}
