//! Configures and builds Linux with its own `make`, in a folder of the cache.

use std::fs;

use kernbed_messages::Context;

use super::kconfig::Kconfig;
use super::make::{self, BuildError, Site};
use super::recipe::WantedOptions;
use super::toolchain::Toolchain;
use crate::arch::Arch;
use crate::kernel::KernelConfig;

/// In a build folder: the options that are asked for.
pub const ASKED: &str = "kernbed.config";
/// An option that is turned on can bring to light that it waits for others.
const MOST_ROUNDS: usize = 4;

pub struct Kbuild<'a> {
    pub site: &'a Site,
    pub toolchain: &'a Toolchain,
    pub arch: &'static Arch,
}

impl Kbuild<'_> {
    fn run(&self, args: &[&str], what: &str) -> Result<(), BuildError> {
        let mut make = make::logged("make");
        make.arg("-C").arg(&self.site.copy).arg(format!("O={}", self.site.dir.display()));
        make.args(&self.toolchain.args).args(args).arg(make::jobs());
        // With the time in it, the same source would never give the same kernel, nor ccache a hit.
        make.env("KBUILD_BUILD_TIMESTAMP", "2020-01-01")
            .env("KBUILD_BUILD_VERSION", "1")
            .env_remove("KCONFIG_CONFIG");
        make::run(make, self.site, "the kernel", what)
    }

    /// Builds the kernel that the text of a `.config` describes. `variables` are for `make`.
    pub fn build(&self, config: &str, variables: &[String], what: &str) -> Result<(), BuildError> {
        let mut args = vec![self.arch.images.make_target];
        if KernelConfig::parse(config).get("MODULES").is_some() {
            args.push("modules");
        } else {
            // It would name the modules of an earlier configuration.
            let _ = fs::remove_file(self.site.dir.join("modules.order"));
        }
        args.extend(variables.iter().map(String::as_str));
        self.make(config, &args, what)
    }

    /// Runs `make` with `args`, under the `.config` that has this text.
    pub fn make(&self, config: &str, args: &[&str], what: &str) -> Result<(), BuildError> {
        let file = self.site.dir.join(".config");
        if fs::read_to_string(&file).ok().as_deref() != Some(config) {
            fs::write(file, config).cannot("write to the cache")?;
        }
        self.run(args, what)
    }

    /// Writes a `.config` that has the options wanted, and those that they wait for. With `from_nothing`,
    /// every other option is off.
    pub fn configure(&self, wanted: &WantedOptions, from_nothing: bool) -> Result<(), BuildError> {
        // EXPERT would let allnoconfig turn off what every program takes for granted, so it waits a round.
        let waits = from_nothing && !wanted.is_bare;
        let asked = if waits { wanted.text.replace("CONFIG_EXPERT=y\n", "") } else { wanted.text.clone() };
        let mut text = self.complete(&asked, from_nothing, "configuring")?;
        let (mut kconfig, mut tried) = (None, Vec::new());
        for _ in 0..MOST_ROUNDS {
            let config = KernelConfig::parse(&text);
            let mut options = Vec::new();
            for goal in wanted.goals().iter().filter(|goal| !goal.holds(&config)) {
                let kconfig =
                    kconfig.get_or_insert_with(|| Kconfig::read(&self.site.copy, self.arch.images.folder));
                options.extend(kconfig.way_to(goal, &config, &wanted.barred()).unwrap_or_default());
            }
            if options.iter().all(|option| tried.contains(option)) {
                break;
            }
            text = self.complete(
                &(text + &wanted.lines_with(&options)),
                from_nothing,
                "adding the options that others depend on",
            )?;
            tried.extend(options);
        }
        Ok(())
    }

    /// Has Kconfig make a whole configuration of the lines that are `asked` for.
    fn complete(&self, asked: &str, from_nothing: bool, what: &str) -> Result<String, BuildError> {
        let config = self.site.dir.join(".config");
        fs::write(self.site.dir.join(ASKED), asked)
            .and_then(|()| fs::write(&config, asked))
            .cannot("write to the cache")?;
        let target: &[&str] = if from_nothing {
            &["KCONFIG_ALLCONFIG=kernbed.config", "allnoconfig"]
        } else {
            &["olddefconfig"]
        };
        self.run(target, what)?;
        Ok(fs::read_to_string(config).cannot("read the configuration")?)
    }
}
