//! How a source tree is built. Each setting is a key of `[build]`, and most are flags too.

use std::path::{Path, PathBuf};

use kernbed_kernels::cache::Cache;
use kernbed_kernels::{Checks, Kernel, KernelSettings, Recipe, Source};
use kernbed_messages::{Error, Result};
use kernbed_vm::Vm;
use serde::Deserialize;

use super::units::{self, at_home};

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Building")]
pub struct BuildKeys {
    /// Start from this .config, in place of the lean one
    #[arg(long, value_name = "FILE")]
    #[serde(rename = "config")]
    kernel_config: Option<PathBuf>,
    /// Add the options in this file
    #[arg(long = "fragment", value_name = "FILE")]
    fragments: Vec<PathBuf>,
    /// Add KASAN, lockdep and their like; a kernel that is built already gets what boot arguments can turn on
    #[arg(long)]
    debug: bool,
    #[arg(skip)]
    #[serde(deserialize_with = "units::words")]
    command: Vec<String>,
}

impl BuildKeys {
    /// `recipe`, with what these flags change.
    pub fn apply(&self, recipe: Recipe) -> Recipe {
        self.apply_at(recipe, &std::env::current_dir().unwrap_or_default())
    }

    /// The same for settings whose paths start at `base`.
    pub(super) fn apply_at(&self, mut recipe: Recipe, base: &Path) -> Recipe {
        let place = |path: &Path| base.join(at_home(path));
        recipe.config = self.kernel_config.as_deref().map(place).or(recipe.config);
        recipe.fragments.extend(self.fragments.iter().map(|file| place(file)));
        if self.debug {
            recipe.checks = Checks::Debug;
        }
        if let Some(program) = self.command.first() {
            recipe.command.clone_from(&self.command);
            // Any other program is for `PATH` to find, or lies in the tree.
            if program.contains('/') && place(program.as_ref()).exists() {
                recipe.command[0] = place(program.as_ref()).display().to_string();
            }
        }
        recipe
    }

    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// With any of these flags, a source tree is built even if it has been built in place.
    pub fn build_kernel_of(&self, mut vm: Vm) -> Result<Vm> {
        if !self.are_given() {
            return Ok(vm);
        }
        let Some(tree) = vm.kernel.name.as_deref().map(Path::new).filter(|dir| Source::is_one(dir)) else {
            if *self == (Self { debug: true, ..Self::default() }) {
                vm.kernel.recipe.checks = Checks::Debug;
                return Ok(vm);
            }
            return Err(Error::usage(
                "--fragment and --kernel-config cannot change a kernel that is already built",
            )
            .help("name a source tree with -k"));
        };
        let mut settings = KernelSettings { recipe: self.apply(vm.recipe()), ..vm.kernel.clone() };
        settings.take_arch_of_build_in_tree();
        let kernel = Kernel::build(&Cache::open(&vm.cache)?, tree, &settings, &tree.display().to_string())?;
        Ok(vm.resolved_kernel(kernel.into()))
    }
}
