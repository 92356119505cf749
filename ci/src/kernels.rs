//! Turns the names of kernels into kernels that suites can run on.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use kernbed_change::{Content, Tally};
use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::{Cache, Entry};
use kernbed_kernels::{Build, Kernel, Source, relative_to};
use kernbed_runner::interrupts;
use kernbed_runner::settings::{KernelEntry, Settings, VmTable};
use kernbed_vm::{Error, Result, Vm};

use crate::needs::Needs;

/// A kernel to run the suites on. It is resolved once, and every suite boots that.
pub struct KernelUnderTest {
    /// What expectations and reports call it.
    pub name: String,
    /// What the user called it. It is empty for the default kernel, and for one that was built from patches.
    pub spec: String,
    /// A kernel that cannot be had is an error of each run on it, and the other kernels run all the same.
    pub resolved: Result<Arc<Kernel>>,
    /// That of the kernel, or else the one that was asked for.
    pub arch: &'static Arch,
    /// What `{tree}` and `{build}` stand for.
    pub tree: Option<PathBuf>,
    pub build: Option<PathBuf>,
    /// The source of the kselftests that suites name as their `targets`.
    pub kselftests_from: Option<Content>,
    /// Takes what its counters say, if it has any.
    pub tally: Option<RefCell<Tally>>,
    /// Its own keys of `[vm]`.
    pub vm: Option<VmTable>,
    /// Keeps that build folder in the cache.
    _build_entry: Option<Entry>,
}

/// A kernel as the user has asked for it.
#[derive(Clone)]
pub struct NamedKernel {
    pub name: String,
    /// As it was written, and with its path made absolute. `None` is the default kernel.
    spec: Option<(String, OsString)>,
    /// `None` is whatever the kernel is for.
    arch: Option<&'static Arch>,
    vm: Option<VmTable>,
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
            let spec = if kernel.starts_with("~/") {
                settings.place(kernel).into()
            } else {
                relative_to(&settings.place(""), kernel.as_ref())
            };
            Self { name, spec: Some((kernel.clone(), spec)), arch, vm: entry.vm.clone() }
        };
        settings.gate.kernels.iter().map(wanted).collect()
    }

    /// It as `--arch` has it. On another architecture than the file's, it has another name, and so another baseline.
    fn under_flags(mut self, settings: &Settings) -> Self {
        let Some(wanted) = settings.arch_of_flags else { return self };
        let of_file = self.in_machine(&settings.vm).kernel;
        if !of_file.leaves_arch_open() && of_file.arch() != wanted {
            self.name = format!("{}-{wanted}", self.name);
        }
        Self { arch: Some(wanted), ..self }
    }

    /// Whether its entry asks for another architecture than `--arch` does.
    fn is_ruled_out(&self, settings: &Settings) -> bool {
        let own_arch = self.vm.as_ref().and_then(|keys| keys.arch);
        own_arch.zip(settings.arch_of_flags).is_some_and(|(own, wanted)| own != wanted)
    }

    /// Those of `[gate]` that `--arch` leaves. An entry that has the architecture by itself stands for any that gets its name.
    fn configured_under_flags(settings: &Settings) -> Vec<Self> {
        let configured = Self::configured(settings);
        let mut kernels = Vec::new();
        for kernel in configured.iter().filter(|kernel| !kernel.is_ruled_out(settings)) {
            let changed = kernel.clone().under_flags(settings);
            if changed.name == kernel.name || configured.iter().all(|other| other.name != changed.name) {
                kernels.push(changed);
            }
        }
        kernels
    }

    /// One that was typed, which may be the name of one in `[gate]`.
    pub fn typed(text: &OsStr, settings: &Settings) -> Result<Self> {
        let typed = Self {
            name: name_for(&text.to_string_lossy()),
            spec: Some((text.display().to_string(), relative_to(&crate::settings::current_dir()?, text))),
            arch: settings.vm_before_flags.kernel.arch,
            vm: None,
        }
        .under_flags(settings);
        let (configured, usable) = (Self::configured(settings), Self::configured_under_flags(settings));
        let mut name = text.to_string_lossy().into_owned();
        if let Some(known) = configured.iter().find(|known| known.name == name) {
            if known.is_ruled_out(settings) {
                return Err(Error::usage(format_args!("the kernel {name} has its own architecture"))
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
        if let Some(known) = by_name.or_else(|| usable.iter().find(|known| place(known) == place(&typed))) {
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
    pub fn all(flags: &[OsString], settings: &Settings) -> Result<Vec<Self>> {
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
            let spec =
                settings.vm.kernel.name.as_deref().map(|spec| (spec.display().to_string(), spec.into()));
            let arch = settings.vm_before_flags.kernel.arch;
            all.push(Self { name: "default".into(), spec, arch, vm: None }.under_flags(settings));
        }
        match all
            .iter()
            .enumerate()
            .find(|(index, wanted)| all[..*index].iter().any(|earlier| earlier.name == wanted.name))
        {
            Some((_, twice)) => Err(Error::usage(format_args!("two kernels are called {}", twice.name))
                .help("name each once, or give one another name in [gate]")),
            None => Ok(all),
        }
    }

    /// `vm`, with this kernel.
    fn in_machine(&self, vm: &Vm) -> Vm {
        let mut vm = vm.clone();
        if let Some((_, spec)) = &self.spec {
            vm = vm.kernel(spec);
        }
        vm.kernel.arch = self.arch;
        vm
    }

    /// The architecture to prepare suites for at once: this machine's, if any of `kernels` may need that.
    pub fn first_arch(kernels: &[Self], vm: &Vm) -> &'static Arch {
        let all = kernels.iter().map(|kernel| kernel.in_machine(vm).kernel.arch());
        all.min_by_key(|arch| arch.is_foreign()).unwrap_or(Arch::HOST)
    }

    /// Fetches or builds it, and hands it to `work`. `needs` are for one that has to be built.
    pub fn with_kernel<T>(
        &self,
        vm: &Vm,
        needs: Result<Needs>,
        work: impl FnOnce(&KernelUnderTest) -> Result<T>,
    ) -> Result<T> {
        let mut vm = self.in_machine(vm);
        vm.kernel.take_arch_of_build_in_tree();
        let vm = &vm;
        let work = |kernel: KernelUnderTest| {
            let arch = if kernel.resolved.is_ok() { kernel.arch } else { vm.kernel.arch() };
            work(&KernelUnderTest { arch, vm: self.vm.clone(), ..kernel })
        };
        let (shown, spec) = self.spec.clone().unzip();
        let (name, shown) = (&self.name, shown.unwrap_or_default());
        if interrupts::caught().is_some() {
            return work(KernelUnderTest::new(name, &shown, Err(Error::infrastructure("interrupted"))));
        }
        let cache = Cache::open(&vm.cache)?;
        let tree = spec.as_ref().map(Path::new).filter(|path| Source::is_one(path));
        let is_to_be_built = tree.is_some_and(|tree| Source::is_to_be_built(tree, &vm.kernel));
        let has_kselftests = needs.as_ref().is_ok_and(|needs| !needs.kselftests.is_empty());
        // Nobody else can build the source while this is held.
        let content = match tree
            .filter(|_| is_to_be_built || has_kselftests)
            .map(|it| as_it_is(&cache, it, vm))
            .transpose()
        {
            Ok(content) => content,
            Err(error) => return work(KernelUnderTest::new(name, &shown, Err(error))),
        };
        let kernel = match content.as_ref().filter(|_| is_to_be_built) {
            Some(content) => {
                let built = needs.and_then(|needs| self.build(content, &needs, vm, &shown));
                built.unwrap_or_else(|error| KernelUnderTest::new(name, &shown, Err(error)))
            }
            None => {
                let (tree, build) = (tree.map(Into::into), tree.map(Into::into));
                KernelUnderTest { tree, build, ..KernelUnderTest::new(name, &shown, vm.resolve_kernel()) }
            }
        };
        let result = work(KernelUnderTest { kselftests_from: content.clone(), ..kernel });
        content.map_or(Ok(()), |content| leave(content.source)).and(result)
    }

    fn build(&self, content: &Content, needs: &Needs, vm: &Vm, shown: &str) -> Result<KernelUnderTest> {
        let mut recipe = needs.recipe_for(content)?;
        if let Some(keys) = &self.vm {
            // Only the devices matter here, so it is all one where the keys' paths start.
            recipe.options.extend(keys.apply(vm.clone(), Path::new("")).recipe().options);
        }
        let build = content.source.build(&content.id, &recipe, shown, true)?;
        let tree = Some(content.source.check_out(&content.id)?);
        Ok(KernelUnderTest { spec: shown.into(), tree, ..KernelUnderTest::built(&self.name, build) })
    }
}

/// The files of `tree` as they are now, committed or not.
pub fn as_it_is(cache: &Cache, tree: &Path, vm: &Vm) -> Result<Content> {
    let source = Rc::new(Source::open(cache, tree, &vm.kernel)?);
    Ok(Content::new(&source, source.git().snapshot()?))
}

/// Lets others build `source`, if this is its last user, and has the cache note its size.
pub fn leave(source: Rc<Source>) -> Result<()> {
    Rc::into_inner(source).map_or(Ok(()), |source| source.leave().map(drop))
}

impl KernelUnderTest {
    fn new(name: &str, spec: &str, resolved: Result<Arc<Kernel>>) -> Self {
        Self {
            name: name.into(),
            spec: spec.into(),
            arch: resolved.as_ref().map_or(Arch::HOST, |kernel| kernel.arch()),
            resolved,
            tree: None,
            build: None,
            kselftests_from: None,
            tally: None,
            vm: None,
            _build_entry: None,
        }
    }

    /// One that we have built.
    pub fn built(name: &str, build: Build) -> Self {
        Self {
            build: build.folder(),
            _build_entry: build.dir,
            ..Self::new(name, "", Ok(build.kernel.into()))
        }
    }

    /// What to give `-k` to get it again. One that was built from patches has no name but its folder.
    pub fn name_for_rerun(&self) -> Option<OsString> {
        match &self.resolved {
            // Several kernels of the gate may differ in nothing else.
            _ if self.vm.is_some() => Some(self.name.clone().into()),
            _ if !self.spec.is_empty() => Some(self.spec.clone().into()),
            Ok(kernel) if kernel.is_built_here() => Some(kernel.dir().into()),
            _ => None,
        }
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
}
