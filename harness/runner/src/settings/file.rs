//! `kernbed.toml`. Keys may be added; none may change or go.

use std::collections::BTreeMap;
use std::path::Path;

use kernbed_kernels::relative_to;
use kernbed_messages::{Error, Result};
use kernbed_vm::Vm;
use serde::Deserialize;
use toml::Spanned;

use super::Settings;
use super::build_keys::BuildKeys;
use super::policy::Policy;
use super::tables::{GateSettings, Name, SuiteTable};
use super::units::{at_home, size};
use super::vm_keys::VmKeys;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    kernel: Option<String>,
    vm: VmKeys,
    tests: Policy,
    cache: CacheTable,
    apt: AptTable,
    mainline: MainlineTable,
    gate: GateSettings,
    suites: BTreeMap<Name, Spanned<SuiteTable>>,
    build: BuildKeys,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CacheTable {
    dir: Option<String>,
    #[serde(deserialize_with = "size")]
    limit: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AptTable {
    archive: Option<String>,
    #[serde(rename = "old-archive")]
    old_archive: Option<String>,
    keyring: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct MainlineTable {
    mirror: Option<String>,
}

/// `path` is absolute.
pub fn read(path: &Path) -> Result<Settings> {
    let text = kernbed_results::text::read(path)
        .map_err(|cause| Error::usage(format_args!("cannot read {}", path.display())).detail(cause))?;
    let lines_before = |offset: usize| text.get(..offset).unwrap_or_default().matches('\n').count();
    let file: File = toml::from_str(&text).map_err(|error| {
        let index = lines_before(error.span().map_or(0, |span| span.start));
        Error::usage(format_args!("{}:{}: {}", path.display(), index + 1, error.message()))
            .details(text.lines().nth(index).map(|line| format!("{:.200}", line.trim())))
    })?;

    let vm = file.vm(path.parent().unwrap_or(path));
    let suite = |(Name(name), table): (Name, Spanned<SuiteTable>)| {
        let place = format!("{}:{}", path.display(), lines_before(table.span().start) + 1);
        SuiteTable { name, place, ..table.into_inner() }
    };
    let suites = file.suites.into_iter().map(suite).collect();
    Ok(Settings {
        vm,
        file: Some(path.into()),
        tests: file.tests,
        gate: file.gate,
        suites,
        ..Settings::default()
    })
}

impl File {
    /// The machine that it describes. Its paths start at `base`.
    fn vm(&self, base: &Path) -> Vm {
        let place = |text: &str| base.join(at_home(text));
        let mut vm = Vm::new();
        vm.kernel.name = self.kernel.as_deref().map(|kernel| relative_to(base, at_home(kernel).as_os_str()));
        vm.kernel.apt_archive = self.apt.archive.clone();
        vm.kernel.apt_old_archive.clone_from(&self.apt.old_archive);
        vm.kernel.apt_keyring = self.apt.keyring.as_deref().map(place);
        vm.kernel.mainline_mirror = self.mainline.mirror.clone();
        vm.kernel.recipe = self.build.apply_at(vm.kernel.recipe, base);
        vm.cache.dir = self.cache.dir.as_deref().map(place);
        vm.cache.limit_mib = self.cache.limit.unwrap_or(vm.cache.limit_mib);
        self.vm.apply(vm, base)
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;
    use std::time::Duration;

    use kernbed_vm::Accel;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const EVERY_KEY: &str = r#"kernel = "build/bzImage"
[vm]
accel = "tcg"
qemu = "qemu-mine"
cpus = 3
memory = "2G"
rw = ["out"]
net = true
cold = true
modules = ["veth", "my mods/a.ko depth=2"]
kernel-args = ["x=1"]
qemu-args = ["-s"]
allow-faults = ["in toy"]
boot-timeout = 1.5
[tests]
timeout = "2m"
settle = 1
jobs = 4
retries = 2
allow-skips = ["a*"]
[cache]
dir = "/cache"
limit = 100
[apt]
archive = "file:/archive"
keyring = "keys.gpg""#;

    fn parse(text: &str) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("kernbed.toml"), text).unwrap();
        let anywhere = |text: String| text.replace(dir.path().to_str().unwrap(), "DIR");
        read(&dir.path().join("kernbed.toml"))
            .map(|read| anywhere(format!("{:?}", (read.vm, read.tests))))
            .map_err(|error| anywhere(error.to_string()))
    }

    #[test]
    fn every_key_takes_effect_and_paths_start_at_the_file() {
        let vm = Vm::new()
            .kernel("DIR/build/bzImage")
            .accel(Accel::Tcg)
            .qemu("qemu-mine")
            .cpus(3)
            .memory_mib(2048);
        let vm = vm
            .writable("DIR/out")
            .network(true)
            .cold(true)
            .module("veth", "")
            .module("DIR/my mods/a.ko", "depth=2");
        let vm = vm
            .kernel_arg("x=1")
            .qemu_arg("-s")
            .allow_fault("in toy")
            .boot_timeout(Duration::from_millis(1500));
        let vm = vm
            .cache_dir("/cache")
            .cache_limit_mib(100)
            .apt_archive("file:/archive")
            .apt_keyring("DIR/keys.gpg");
        let (timeout, settle) = (Some(Duration::from_secs(120)), Some(Duration::from_secs(1)));
        let (jobs, allow_skips) = (Some(NonZeroUsize::new(4)), vec!["a*".into()]);
        let tests = Policy { timeout, settle, jobs, retries: Some(2), allow_skips, ..Policy::default() };
        assert_eq!(parse(EVERY_KEY).unwrap(), format!("{:?}", (vm, tests)));
    }

    #[test]
    fn a_mistake_is_shown_with_its_line() {
        let error = parse("\r\n[vm]\r\ncpu = 2\r\n").unwrap_err();
        assert!(error.starts_with("DIR/kernbed.toml:3: unknown field `cpu`, expected one of"), "{error}");
        assert!(
            parse("[vm]\nmemory = \"lots\"")
                .unwrap_err()
                .starts_with("DIR/kernbed.toml:2: \"lots\" is not a size")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_file_reads_the_same_however_it_was_saved(mark in "\u{feff}?", end in "[ \t]{0,2}(\n|\r\n|\r){1,2}[ \t]{0,2}") {
            prop_assert_eq!(parse(&format!("{mark}{}", EVERY_KEY.replace('\n', &end))), parse(EVERY_KEY));
        }
    }
}
