//! The flags that say how a source tree is built.

use std::path::{Path, PathBuf};

use kernbed_kernels::cache::Cache;
use kernbed_kernels::{Kernel, KernelSettings, Recipe, Source};
use kernbed_messages::{Error, Result};
use kernbed_vm::Vm;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Building")]
pub struct BuildFlags {
    /// Start from this .config, in place of the lean one
    #[arg(long, value_name = "FILE")]
    kernel_config: Option<PathBuf>,
    /// Add the options in this file
    #[arg(long, value_name = "FILE")]
    fragment: Vec<PathBuf>,
    /// Add KASAN, lockdep and their like
    #[arg(long)]
    debug: bool,
}

impl BuildFlags {
    pub fn apply(self, mut recipe: Recipe) -> Recipe {
        recipe.config =
            self.kernel_config.map(|file| std::path::absolute(&file).unwrap_or(file)).or(recipe.config);
        recipe.fragments.extend(self.fragment);
        recipe.debug |= self.debug;
        recipe
    }

    pub fn are_given(&self) -> bool {
        self.kernel_config.is_some() || !self.fragment.is_empty() || self.debug
    }

    /// With any of these flags, the kernel must be a source tree, and is built even if it has been built in place.
    pub fn build_kernel_of(self, vm: Vm) -> Result<Vm> {
        if !self.are_given() {
            return Ok(vm);
        }
        let Some(tree) = vm.kernel.name.as_deref().map(Path::new).filter(|dir| Source::is_one(dir)) else {
            return Err(Error::usage(
                "--debug, --fragment and --kernel-config cannot change a kernel that is already built",
            )
            .help("name a source tree with -k"));
        };
        let mut settings = KernelSettings { recipe: self.apply(vm.recipe()), ..vm.kernel.clone() };
        settings.take_arch_of_build_in_tree();
        let kernel = Kernel::build(&Cache::open(&vm.cache)?, tree, &settings, &tree.display().to_string())?;
        Ok(vm.resolved_kernel(kernel.into()))
    }
}
