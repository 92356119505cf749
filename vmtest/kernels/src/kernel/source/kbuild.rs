//! Configures and builds Linux with its own `make`, in a folder of the cache.

use std::fs;
use std::path::Path;

use super::git::Git;
use super::make::{self, BuildError};
use super::recipe::{Toolchain, WantedOptions};
use crate::arch::Arch;
use crate::error::Context;
use crate::kernel::KernelConfig;
use crate::notice;

/// In a build folder: the content that it was last configured for, and the options that are asked for.
const CONFIGURED: &str = "kernbed.configured";
pub const ASKED: &str = "kernbed.config";

pub struct Kbuild<'a> {
    pub git: &'a Git,
    /// The source.
    pub copy: &'a Path,
    /// The build folder.
    pub dir: &'a Path,
    pub toolchain: &'a Toolchain,
    pub arch: &'static Arch,
}

impl Kbuild<'_> {
    fn run(&self, args: &[&str], what: &str) -> Result<(), BuildError> {
        let mut make = make::logged("make");
        make.arg("-C")
            .arg(self.copy)
            .arg(format!("O={}", self.dir.display()))
            .args(&self.toolchain.args)
            .args(args);
        make.arg(format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from)));
        // With the time in it, the same source would never give the same kernel, nor ccache a hit.
        make.env("KBUILD_BUILD_TIMESTAMP", "2020-01-01")
            .env("KBUILD_BUILD_VERSION", "1")
            .env_remove("KCONFIG_CONFIG");
        make::run(make, self.dir, what)
    }

    /// With `from_nothing`, every option that is not wanted is off.
    pub fn build(
        &self,
        content: &str,
        wanted: &WantedOptions,
        from_nothing: bool,
        what: &str,
    ) -> Result<(), BuildError> {
        self.configure(content, wanted, from_nothing)?;
        let config = KernelConfig::parse(
            &fs::read_to_string(self.dir.join(".config")).cannot("read the configuration")?,
        );
        let modules = config.get("MODULES").map(|_| "modules");
        if modules.is_none() {
            // It would name the modules of an earlier configuration.
            let _ = fs::remove_file(self.dir.join("modules.order"));
        }
        self.run(&[self.arch.images.make_target].into_iter().chain(modules).collect::<Vec<_>>(), what)
    }

    fn configure(&self, content: &str, wanted: &WantedOptions, from_nothing: bool) -> Result<(), BuildError> {
        let [stamp, asked, draft, config] =
            [CONFIGURED, ASKED, "kernbed.draft", ".config"].map(|name| self.dir.join(name));
        let read = |file: &Path| fs::read_to_string(file).unwrap_or_default();
        let has_same_options = |last: &str| {
            self.git
                .run(&["diff-tree", "-r", "--quiet", last, content, "--", "*Kconfig*", "Makefile"])
                .is_ok()
        };
        if read(&asked) == wanted.text && stamp.exists() && has_same_options(&read(&stamp)) {
            return Ok(());
        }
        let _ = fs::remove_file(&stamp);
        fs::write(&asked, &wanted.text)
            .and_then(|()| fs::write(&draft, &wanted.text))
            .cannot("write to the cache")?;
        let target: &[&str] = if from_nothing {
            &["KCONFIG_ALLCONFIG=kernbed.config", "allnoconfig"]
        } else {
            &["olddefconfig"]
        };
        self.run(&[&["KCONFIG_CONFIG=kernbed.draft"], target].concat(), "configuring")?;
        let refused = wanted.refused(&KernelConfig::parse(&read(&draft)));
        if !refused.is_empty() {
            notice::say(format_args!(
                "these options did not take, as this tree lacks them or what they depend on: {}",
                refused.join(", ")
            ));
        }
        fs::rename(draft, config).and_then(|()| fs::write(stamp, content)).cannot("write to the cache")?;
        Ok(())
    }
}
