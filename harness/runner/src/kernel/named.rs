//! Which kernels the flags and the settings ask for, and what each is called.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::{KernelSettings, Source, relative_to};
use kernbed_messages::{Error, Result};
use kernbed_results::gate::ExpectationFiles;
use kernbed_vm::Vm;

use super::ready::ReadyKernel;
use crate::settings::units::at_home;
use crate::settings::{KernelEntry, Settings, VmKeys, current_dir};

/// A kernel as the user has asked for it. By default it is that of the settings.
#[derive(Clone, Default)]
pub struct NamedKernel {
    /// What expectations and reports call it. With none, reports show its release.
    pub name: String,
    pub spec: Option<Spec>,
    /// `None` is whatever the kernel is for.
    arch: Option<&'static Arch>,
    /// Its own keys of `[vm]`.
    pub keys: Option<VmKeys>,
    /// What is known to go wrong on it.
    pub expected: Arc<ExpectationFiles>,
    /// What it has come to, if it has been fetched or built ahead of its turn.
    pub ready: Option<Result<ReadyKernel>>,
}

#[derive(Clone)]
pub struct Spec {
    /// As it may be shown.
    pub written: String,
    /// The same, with its path made absolute.
    absolute: OsString,
}

impl Spec {
    fn new(written: &OsStr, base: &Path) -> Self {
        Self {
            written: without_login(&written.to_string_lossy()),
            absolute: relative_to(base, at_home(written).as_os_str()),
        }
    }
}

/// `spec` without the password or the token that a URL may hold. Its checksum still finds it in the cache.
pub fn without_login(spec: &str) -> String {
    let Some((scheme, rest)) = spec.split_once("://") else { return spec.into() };
    let (address, checksum) = rest.split_at(rest.find('#').unwrap_or(rest.len()));
    let address = address.split('?').next().unwrap_or_default();
    format!("{scheme}://{}{checksum}", address.rsplit('@').next().unwrap_or_default())
}

/// What a kernel that has no name is called: `apt:6.1` gives `apt-6.1`.
fn name_for(spec: &str) -> String {
    let spec = spec.split(['#', '?']).next().unwrap_or(spec);
    let spec = if spec.contains("://") { spec.rsplit('/').next().unwrap_or(spec) } else { spec };
    let words: Vec<_> = spec
        .split(|letter: char| !letter.is_ascii_alphanumeric() && !"._+".contains(letter))
        .filter(|word| !word.trim_matches('.').is_empty())
        .collect();
    let name = words.join("-");
    if name.is_empty() { "kernel".into() } else { name[name.len().saturating_sub(100)..].into() }
}

impl NamedKernel {
    /// The one that was `typed`, or else that of the settings, whatever `[gate]` has.
    pub fn unnamed(typed: Option<&OsStr>, settings: &Settings) -> Result<Self> {
        let base = current_dir()?;
        Ok(Self {
            spec: typed.map(|text| Spec::new(text, &base)),
            arch: settings.vm.kernel.arch,
            ..Self::default()
        })
    }

    /// It with the name that was typed for it.
    pub fn called_by_its_spec(self) -> Self {
        Self { name: self.spec.iter().map(|spec| &spec.written[..]).collect(), ..self }
    }

    /// One that has no spec but its folder in the cache.
    pub fn built(name: &str, ready: ReadyKernel) -> Self {
        let (spec, arch) = (Spec::new(ready.kernel.dir().as_ref(), "".as_ref()), ready.kernel.arch());
        Self {
            name: name.into(),
            spec: Some(spec),
            arch: Some(arch),
            ready: Some(Ok(ready)),
            ..Self::default()
        }
    }

    /// Those of `[gate]`, as the file has them.
    pub fn configured(settings: &Settings) -> Vec<Self> {
        let wanted = |entry: &KernelEntry| {
            let kernel = &entry.kernel;
            let own_arch = entry.vm.as_ref().and_then(|keys| keys.arch);
            let name = match (&entry.name, own_arch) {
                (Some(name), _) => name.0.clone(),
                (None, Some(arch)) => name_for(&format!("{kernel} {arch}")),
                (None, None) => name_for(kernel),
            };
            let arch = own_arch.or(settings.vm_before_flags.kernel.arch);
            let spec = Some(Spec::new(kernel.as_ref(), &settings.place("")));
            Self { name, spec, arch, keys: entry.vm.clone(), ..Self::default() }
        };
        settings.gate.kernels.iter().map(wanted).collect()
    }

    /// It as `--arch` has it. On another architecture than the file's, it has another name, and so another baseline.
    fn under_flags(mut self, settings: &Settings) -> Self {
        let Some(wanted) = settings.flags.keys.arch else { return self };
        let of_file = self.in_machine(&settings.vm).kernel;
        if !of_file.leaves_arch_open() && of_file.arch() != wanted {
            self.name = format!("{}-{wanted}", self.name);
        }
        Self { arch: Some(wanted), ..self }
    }

    /// The architecture that its entry asks for, if `--arch` asks for another.
    fn arch_against_flags(&self, settings: &Settings) -> Option<&'static Arch> {
        let of_name = || KernelSettings::arch_in_name(&self.spec.as_ref()?.absolute);
        let own = self.keys.as_ref().and_then(|keys| keys.arch).or_else(of_name)?;
        settings.flags.keys.arch.is_some_and(|wanted| wanted != own).then_some(own)
    }

    /// Those of `[gate]` that `--arch` leaves. An entry that has the architecture by itself stands for any that gets its name.
    fn configured_under_flags(settings: &Settings) -> Vec<Self> {
        let configured = Self::configured(settings);
        let mut kernels = Vec::new();
        for kernel in configured.iter().filter(|kernel| kernel.arch_against_flags(settings).is_none()) {
            let changed = kernel.clone().under_flags(settings);
            if changed.name == kernel.name || configured.iter().all(|other| other.name != changed.name) {
                kernels.push(changed);
            }
        }
        kernels
    }

    /// One that was typed, which may be the name of one in `[gate]`.
    pub fn typed(text: &OsStr, settings: &Settings) -> Result<Self> {
        let (name, arch) = (name_for(&text.to_string_lossy()), settings.vm_before_flags.kernel.arch);
        let typed = Self { name, arch, ..Self::unnamed(Some(text), settings)? }.under_flags(settings);
        let (configured, usable) = (Self::configured(settings), Self::configured_under_flags(settings));
        let mut name = text.to_string_lossy().into_owned();
        if let Some(known) = configured.iter().find(|known| known.name == name) {
            if let Some(own) = known.arch_against_flags(settings) {
                return Err(Error::usage(format_args!("the kernel {name} is for {own}"))
                    .help("leave out --arch, or name another kernel"));
            }
            name = known.clone().under_flags(settings).name;
        }
        // One kernel may stand there once for each architecture.
        let place = |kernel: &Self| {
            let settings = kernel.in_machine(&settings.vm).kernel;
            (settings.name.clone().map(PathBuf::from), settings.arch())
        };
        let by_name = usable.iter().find(|known| known.name == name);
        let by_place = Vec::from_iter(usable.iter().filter(|known| place(known) == place(&typed)));
        if by_name.is_none() && by_place.len() > 1 {
            let names = Vec::from_iter(by_place.iter().map(|known| &known.name[..])).join(", ");
            return Err(Error::usage(format_args!(
                "several kernels of the gate are {}",
                without_login(&name)
            ))
            .help(format_args!("name those that you want: {names}")));
        }
        if let Some(known) = by_name.or(by_place.first().copied()) {
            return Ok(known.clone());
        }
        let is_only_a_name =
            text != "host" && !text.to_string_lossy().contains([':', '/']) && !Path::new(text).exists();
        if is_only_a_name && !configured.is_empty() {
            let names: Vec<_> = configured.iter().map(|known| &known.name[..]).collect();
            return Err(Error::infrastructure(format_args!("there is no kernel called {}", text.display()))
                .help(format_args!(
                    "kernbed.toml has: {}; -k also takes any kernel, as in apt:6.12",
                    names.join(", ")
                )));
        }
        Ok(typed)
    }

    /// Those of the flags, else of the environment, else of `[gate]`, else the one that tests would use.
    pub fn all(settings: &Settings) -> Result<Vec<Self>> {
        let flags = &settings.flags.kernel;
        let from_env: Vec<_> =
            std::env::var_os("KERNBED_KERNEL").filter(|kernel| !kernel.is_empty()).into_iter().collect();
        let mut all = if flags.is_empty() { &from_env } else { flags }
            .iter()
            .map(|text| Self::typed(text, settings))
            .collect::<Result<Vec<_>>>()?;
        if all.is_empty() && !settings.gate.kernels.is_empty() {
            all = Self::configured_under_flags(settings);
            if all.is_empty() {
                return Err(Error::usage("every kernel of the gate has another architecture")
                    .help("leave out --arch, or name a kernel with -k"));
            }
        } else if all.is_empty() {
            let arch = settings.vm_before_flags.kernel.arch;
            let of_settings = Self::unnamed(settings.vm.kernel.name.as_deref(), settings)?;
            all.push(Self { name: "default".into(), arch, ..of_settings }.under_flags(settings));
        }
        Self::refuse_twins(&all).map(|()| all)
    }

    /// Whether a gate with no flags would run it, and call it `default`.
    pub fn is_the_default(&self, settings: &Settings) -> bool {
        let is_the_files =
            self.spec.as_ref().is_some_and(|spec| Some(&spec.absolute) == settings.own_kernel.as_ref());
        is_the_files && settings.gate.kernels.is_empty() && settings.flags.keys.arch.is_none()
    }

    pub fn refuse_twins(all: &[Self]) -> Result<()> {
        let is_repeated =
            |(place, it): &(usize, &Self)| all[..*place].iter().any(|earlier| earlier.name == it.name);
        match all.iter().enumerate().find(is_repeated) {
            Some((_, twice)) => Err(Error::usage(format_args!("the kernel {} is given twice", twice.name))
                .help("name each once, or give one another name in [gate]")),
            None => Ok(()),
        }
    }

    /// `vm`, with this kernel.
    pub fn in_machine(&self, vm: &Vm) -> Vm {
        let mut vm = vm.clone();
        if let Some(spec) = &self.spec {
            vm = vm.kernel(&spec.absolute);
        }
        vm.kernel.arch = self.arch;
        vm
    }

    /// Its source tree, if it is one.
    pub fn tree(&self) -> Option<&Path> {
        self.spec.as_ref().map(|spec| Path::new(&spec.absolute)).filter(|path| Source::is_one(path))
    }

    /// What to give `-k` to get it again. Several kernels of the gate may differ in nothing but their keys.
    pub fn word_for_rerun(&self) -> Option<&str> {
        if self.keys.is_some() { Some(&self.name) } else { self.spec.as_ref().map(|spec| &spec.written[..]) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernels_name_can_stand_in_a_files() {
        let specs =
            ["apt:trixie-backports/7.3", "../linux/", "https://user:word@host/k_1.deb#sha256=00", "."];
        assert_eq!(specs.map(super::name_for), ["apt-trixie-backports-7.3", "linux", "k_1.deb", "kernel"]);
    }

    #[test]
    fn a_urls_login_is_never_shown() {
        let specs = ["https://user:w/@d@host/k.deb?token=t#sha256=00", "oci:host/k@sha256:00"];
        assert_eq!(specs.map(super::without_login), ["https://host/k.deb#sha256=00", specs[1]]);
    }
}
