//! Finds the modules that hold KUnit suites.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use kernbed_kernels::{Kernel, KernelConfig};
use object::{Object, ObjectSection, ReadCache};

const SECTIONS: [&str; 2] = [".kunit_test_suites", ".kunit_init_test_suites"];

pub struct TestModule {
    /// What `modprobe` takes: the name of one of the kernel's own, or the path of another.
    pub name: String,
    /// Otherwise each of its cases needs a kernel of its own.
    pub can_be_unloaded: bool,
}

/// What the kernel calls the module with this name or path.
pub fn loaded_as(name: &str) -> String {
    name.rsplit('/').next().unwrap_or(name).trim_end_matches(".ko").replace('-', "_")
}

/// Those of `kernel`, each after the ones that it needs, and then `own`.
pub fn with_suites(kernel: &Kernel, own: &[PathBuf]) -> Vec<TestModule> {
    let dir = kernel.modules_dir();
    let config = kernel.config_file().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    let kernel_unloads = KernelConfig::parse(&config).get("MODULE_UNLOAD").is_some();
    let index = fs::read_to_string(dir.join("modules.dep")).unwrap_or_default();
    let mut listed: Vec<_> = index.lines().filter_map(|line| line.split_once(':')).collect();
    listed.sort_by_key(|(_, needs)| needs.split_whitespace().count());

    let mut modules = Vec::new();
    for (file, _) in listed {
        if let Some(Traits { has_suites: true, has_way_out }) = Traits::of(&dir.join(file)) {
            modules
                .push(TestModule { name: loaded_as(file), can_be_unloaded: kernel_unloads && has_way_out });
        }
    }
    for file in own {
        let has_way_out = Traits::of(file).is_some_and(|traits| traits.has_way_out);
        modules.push(TestModule {
            name: file.display().to_string(),
            can_be_unloaded: kernel_unloads && has_way_out,
        });
    }
    modules
}

struct Traits {
    has_suites: bool,
    /// A module that has an init function and no exit function stays for good.
    has_way_out: bool,
}

impl Traits {
    fn of(file: &Path) -> Option<Self> {
        let content = ReadCache::new(File::open(file).ok()?);
        let elf = object::File::parse(&content).ok()?;
        let has_suites =
            SECTIONS.iter().filter_map(|name| elf.section_by_name(name)).any(|section| section.size() > 0);
        let has = |symbol| elf.symbol_by_name(symbol).is_some();
        Some(Self { has_suites, has_way_out: has_suites && (!has("init_module") || has("cleanup_module")) })
    }
}
