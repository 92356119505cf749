//! Builds modules for a kernel, in its build tree or against the headers that apt has for it.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::Kernel;
use super::download::Client;
use super::resolve::key_of;
use crate::cache::{Cache, Entry, Shelf, list};
use crate::error::Context;
use crate::{Error, Result, child};

impl Kernel {
    /// Runs the kernel's build system on `dir`, which holds a `Kbuild` file and gets the `.ko`. A
    /// module that offers anything to BPF needs its `btf`, which takes pahole.
    pub fn build_module(&self, cache: &Cache, dir: &Path, btf: bool) -> Result<()> {
        let (mut make, _headers) = match self.make_in_build_tree() {
            Some(make) => (make, None),
            None => {
                let headers = self.headers(cache)?;
                let trees = list(&headers.path().join("usr/src"));
                let objects = headers.path().join(format!("usr/src/linux-headers-{}", self.release()));
                // Debian splits the tree in two, and joins the halves by a path under /usr that we lack.
                let common =
                    trees.iter().find(|tree| tree.to_string_lossy().ends_with("-common")).unwrap_or(&objects);
                let mut make = Command::new("make");
                make.arg("-C").arg(common).env("KBUILD_OUTPUT", &objects);
                (make, Some(headers))
            }
        };
        if btf && crate::search::find_program("pahole").is_none() {
            return Err(Error::infrastructure("pahole is not installed, and a module's BTF is made with it")
                .help("install the package pahole (or dwarves)"));
        }
        // The headers are shared between runs, and a caller's make is none of this one's business.
        make.env("KBUILD_EXTMOD", dir)
            .env_remove("MAKEFLAGS")
            .args((!btf).then_some("CONFIG_DEBUG_INFO_BTF_MODULES="))
            .arg("modules");
        child::run(make, || {}).map(drop).cannot(format_args!("build the module in {}", dir.display()))
    }

    fn headers(&self, cache: &Cache) -> Result<Entry> {
        let Some(remotes) = self.pin.as_ref().map(|pin| &pin.headers).filter(|remotes| !remotes.is_empty())
        else {
            return Err(Error::infrastructure(format_args!(
                "there is neither a build tree nor a package of headers for {}",
                self.spec
            )));
        };
        let key = key_of(remotes);
        let _only_us = cache.exclusive(&key)?;
        if let Some(entry) = cache.get(Shelf::Headers, &key) {
            return Ok(entry);
        }
        let staging = cache.stage()?;
        for remote in remotes {
            let file = remote.fetch(Client::Apt, staging.path())?;
            // These need their links, so dpkg unpacks them. The archive has vouched for them.
            let mut dpkg = Command::new("dpkg-deb");
            dpkg.arg("--extract").arg(&file).arg(staging.path());
            child::run(dpkg, || {})
                .and_then(|_| fs::remove_file(file))
                .cannot(format_args!("unpack {}", remote.name()))?;
        }
        cache.commit(staging, Shelf::Headers, &key)
    }
}
