//! `kernbed.toml`. Keys may be added; none may change or go.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kernbed_vm::internal::{Recipe, relative_to};
use kernbed_vm::{Accel, Error, Result, Vm};
use serde::{Deserialize, Deserializer, de};

use toml::Spanned;

use super::gate::{BuildSettings, GateSettings, Name, SuiteSettings};
use super::units::{parse_mib, parse_seconds};
use super::{Settings, split_module};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    kernel: Option<String>,
    vm: VmTable,
    tests: TestSettings,
    cache: CacheTable,
    apt: AptTable,
    gate: GateSettings,
    suites: BTreeMap<Name, Spanned<SuiteSettings>>,
    build: BuildSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct VmTable {
    #[serde(deserialize_with = "accel")]
    accel: Option<Accel>,
    qemu: Option<String>,
    cpus: Option<u32>,
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
    rw: Vec<String>,
    net: bool,
    cold: bool,
    modules: Vec<String>,
    kernel_args: Vec<String>,
    qemu_args: Vec<String>,
    allow_faults: Vec<String>,
    #[serde(deserialize_with = "seconds")]
    boot_timeout: Option<Duration>,
}

/// The `[tests]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TestSettings {
    #[serde(deserialize_with = "seconds")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "seconds")]
    pub settle: Option<Duration>,
    pub jobs: Option<NonZeroUsize>,
    pub retries: Option<u32>,
    pub allow_skips: Vec<String>,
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
    keyring: Option<String>,
}

/// Reads a number or a string with `parse`, as the flag of the same name would be.
fn parsed<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a number or a string")]
    enum Scalar {
        Number(f64),
        Text(String),
    }
    let text = match Scalar::deserialize(from)? {
        Scalar::Number(number) => number.to_string(),
        Scalar::Text(text) => text,
    };
    parse(&text).map(Some).map_err(de::Error::custom)
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, parse_seconds)
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    parsed(from, parse_mib)
}

fn accel<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Accel>, D::Error> {
    parsed(from, |text| text.parse().map_err(|_| format!("{text:?} is no accelerator; use auto, kvm or tcg")))
}

/// `~/` is the user's home.
pub fn at_home(text: &str) -> PathBuf {
    text.strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or(PathBuf::from(text), |(rest, home)| home.join(rest))
}

/// `path` is absolute.
pub fn read(path: &Path) -> Result<Settings> {
    let text = kernbed_results::text::read(path)
        .map_err(|cause| Error::usage(format_args!("cannot read {}", path.display())).detail(cause))?;
    let mistake = |offset: usize, message: &str| {
        let line = text.get(..offset).unwrap_or_default().matches('\n').count();
        Error::usage(format_args!("{}:{}: {message}", path.display(), line + 1))
            .detail(text.lines().nth(line).map(|line| format!("{:.200}", line.trim())).unwrap_or_default())
    };
    let file: File = toml::from_str(&text)
        .map_err(|error| mistake(error.span().map_or(0, |span| span.start), error.message()))?;
    for (Name(name), suite) in &file.suites {
        suite.get_ref().check().map_err(|help| {
            mistake(suite.span().start, &format!("the keys of the suite {name} do not suit its kind"))
                .help(help)
        })?;
    }
    let base = path.parent().unwrap_or(path);
    let place = |text: &String| base.join(at_home(text));
    // A bare name is for `PATH`, or the kernel's own modules, to find.
    let named_or_placed = |text: &str| {
        if kernbed_vm::internal::is_module_file(text) { base.join(at_home(text)) } else { text.into() }
    };

    let File { kernel, vm: table, tests, cache, apt, gate, suites, build } = file;
    let mut vm = Vm::new().network(table.net).cold(table.cold);
    vm = kernel.iter().map(|kernel| relative_to(base, at_home(kernel).as_os_str())).fold(vm, Vm::kernel);
    vm = table.accel.into_iter().fold(vm, Vm::accel);
    vm = table.qemu.iter().map(|qemu| named_or_placed(qemu)).fold(vm, Vm::qemu);
    vm = table.cpus.into_iter().fold(vm, Vm::cpus);
    vm = table.memory.into_iter().fold(vm, Vm::memory_mib);
    vm = table.rw.iter().map(place).fold(vm, Vm::writable);
    let modules = table.modules.iter().map(|text| split_module(text));
    vm = modules.fold(vm, |vm, (name, parameters)| vm.module(named_or_placed(name), parameters));
    vm = table.kernel_args.iter().fold(vm, Vm::kernel_arg);
    vm = table.qemu_args.iter().fold(vm, Vm::qemu_arg);
    vm = table.allow_faults.iter().fold(vm, Vm::allow_fault);
    vm = table.boot_timeout.into_iter().fold(vm, Vm::boot_timeout);
    vm = cache.dir.iter().map(place).fold(vm, Vm::cache_dir);
    vm = cache.limit.into_iter().fold(vm, Vm::cache_limit_mib);
    vm = apt.archive.iter().fold(vm, Vm::apt_archive);
    vm = apt.keyring.iter().map(place).fold(vm, Vm::apt_keyring);
    let BuildSettings { config, fragments, debug, command } = build;
    let is_a_script = |program: &String| program.contains('/') && place(program).exists();
    let command = command.iter().enumerate().map(|(index, word)| {
        if index == 0 && is_a_script(word) { place(word).display().to_string() } else { word.clone() }
    });
    vm.recipe = Recipe {
        config: config.as_ref().map(place),
        fragments: fragments.iter().map(place).collect(),
        debug,
        command: command.collect(),
        ..Recipe::default()
    };
    let suites = suites.into_iter().map(|(Name(name), suite)| (name, suite.into_inner())).collect();
    Ok(Settings { vm, file: Some(path.into()), tests, gate, suites })
}

#[cfg(test)]
mod tests {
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
        let tests = TestSettings {
            timeout,
            settle,
            jobs: NonZeroUsize::new(4),
            retries: Some(2),
            allow_skips: vec!["a*".into()],
        };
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
