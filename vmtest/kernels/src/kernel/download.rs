//! Downloads a file and checks it against its SHA-256.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use indicatif::ProgressBar;
use kernbed_messages::{Context, Error, Result, notice};
use serde::{Deserialize, Serialize};

use crate::compression::MAX_UNPACKED;
use crate::curl::Request;
use crate::{child, fingerprint};

/// A file somewhere else, and the only content that we accept for it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Remote {
    pub url: String,
    pub sha256: String,
    pub size: Option<u64>,
}

/// The key of the cache entry that is made of these files.
pub fn key_of(remotes: &[Remote]) -> String {
    fingerprint::key(remotes.iter().map(|remote| &remote.sha256))
}

/// Who fetches. Both are the machine's own tools, so its proxies, mirrors and certificates apply.
#[derive(Clone, Copy)]
pub enum Client {
    Apt,
    Curl,
}

impl Remote {
    /// The last part of the URL, which unlike the rest holds no password or token.
    pub fn name(&self) -> String {
        let path = self.url.split(['?', '#']).next().unwrap_or_default();
        path.rsplit(['/', '@']).next().unwrap_or_default().replace("%2b", "+").replace("%7e", "~")
    }

    /// Downloads into `dir`, and returns the file.
    pub fn fetch(&self, client: Client, dir: &Path) -> Result<PathBuf> {
        self.fetch_under(
            &notice::progress(format_args!("downloading {}", self.name()), self.size),
            client,
            dir,
        )
    }

    /// The same, with no line of its own.
    pub fn fetch_under(&self, bar: &ProgressBar, client: Client, dir: &Path) -> Result<PathBuf> {
        let file = dir.join(&self.sha256);
        let name = self.name();
        match client {
            Client::Apt => self.fetch_with_apt(&file, bar).cannot(format_args!("download {name}"))?,
            Client::Curl => Request::new(&self.url, MAX_UNPACKED)
                .download(&file, bar)
                .map_err(|error| error.within(format_args!("cannot download {name}")))?,
        }
        let found = fingerprint::sha256(&file).cannot(format_args!("read {name}"))?;
        if found != self.sha256 {
            return Err(Error::infrastructure(format_args!("{name} is not the file that was asked for"))
                .detail(format_args!("its SHA-256 is {found}\nexpected       {}", self.sha256))
                .help("try again, or check the URL and the checksum if you gave them; nothing was kept"));
        }
        Ok(file)
    }

    fn fetch_with_apt(&self, file: &Path, bar: &ProgressBar) -> io::Result<()> {
        let mut helper = Command::new("/usr/lib/apt/apt-helper");
        // apt's `file` method answers with a path, where `copy` makes the file.
        let url = self.url.strip_prefix("file:").map_or(self.url.clone(), |path| format!("copy:{path}"));
        helper.args(["-oAcquire::Retries=2", "download-file", &url]).arg(file);
        child::run(helper, || bar.set_position(file.metadata().map_or(0, |meta| meta.len()))).map(drop)
    }
}
