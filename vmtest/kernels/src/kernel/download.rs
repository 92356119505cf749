//! Downloads a file and checks it against its SHA-256.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::{Error, Result, child, fingerprint, notice};

/// A file somewhere else, and the only content that we accept for it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Remote {
    pub url: String,
    pub sha256: String,
    pub size: Option<u64>,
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
        let file = dir.join(&self.sha256);
        let name = self.name();
        let bar = notice::progress(format_args!("downloading {name}"), self.size);
        let tick = || bar.set_position(file.metadata().map_or(0, |meta| meta.len()));
        child::run(self.command(client, &file)?, tick).cannot(format_args!("download {name}"))?;
        let found = fingerprint::sha256(&file).cannot(format_args!("read {name}"))?;
        if found != self.sha256 {
            return Err(Error::infrastructure(format_args!("{name} is not the file that was asked for"))
                .detail(format_args!("its SHA-256 is {found}\nexpected       {}", self.sha256))
                .help("check the URL and its checksum; nothing was kept"));
        }
        Ok(file)
    }

    fn command(&self, client: Client, file: &Path) -> Result<Command> {
        Ok(match client {
            Client::Apt => {
                let mut helper = Command::new("/usr/lib/apt/apt-helper");
                // apt's `file` method answers with a path, where `copy` makes the file.
                let url =
                    self.url.strip_prefix("file:").map_or(self.url.clone(), |path| format!("copy:{path}"));
                helper.args(["-oAcquire::Retries=2", "download-file", &url]).arg(file);
                helper
            }
            Client::Curl => {
                let mut curl = Command::new(crate::search::find_program("curl").ok_or_else(|| {
                    Error::infrastructure("cannot download a kernel without curl")
                        .help("install the package curl")
                })?);
                curl.args([
                    "--fail",
                    "--silent",
                    "--show-error",
                    "--location",
                    "--globoff",
                    "--proto",
                    "=http,https",
                ]);
                // Give up on a server that does not answer, or stalls for half a minute.
                curl.args([
                    "--connect-timeout",
                    "30",
                    "--speed-limit",
                    "1",
                    "--speed-time",
                    "30",
                    "--max-filesize",
                    "4G",
                ]);
                curl.arg("--output").arg(file).args(["--url", &self.url]);
                curl
            }
        })
    }
}
