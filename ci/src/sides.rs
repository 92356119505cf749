//! Turns the names of kernels into kernels that suites can run on.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use kernbed::internal::{KernelEntry, Settings};
use kernbed_results::text::one_line;
use kernbed_vm::internal::{self, Build, Cache, Entry, Kernel, Source, relative_to, say};
use kernbed_vm::{Error, Result};

use crate::suites::{Driver, Side};

/// A kernel as the user has asked for it.
#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    /// As it was written, and with its path made absolute. `None` is the default kernel.
    spec: Option<(String, OsString)>,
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

impl Wanted {
    fn new(name: String, text: &OsStr, base: &Path) -> Self {
        Self { name, spec: Some((text.display().to_string(), relative_to(base, text))) }
    }

    /// Those of `[gate]`.
    pub fn configured(settings: &Settings) -> Vec<Self> {
        let wanted = |entry: &KernelEntry| {
            let (name, kernel) = match entry {
                KernelEntry::Bare(kernel) => (name_for(kernel), kernel),
                KernelEntry::Named { name, kernel } => (name.0.clone(), kernel),
            };
            let spec = if kernel.starts_with("~/") {
                settings.place(kernel).into()
            } else {
                relative_to(&settings.place(""), kernel.as_ref())
            };
            Self { name, spec: Some((kernel.clone(), spec)) }
        };
        settings.gate.kernels.iter().map(wanted).collect()
    }

    /// One that was typed, which may be the name of one in `[gate]`.
    pub fn typed(text: &OsStr, settings: &Settings) -> Result<Self> {
        let typed = Self::new(name_for(&text.to_string_lossy()), text, &crate::current_dir()?);
        let is_it = |known: &Self| {
            text == &known.name[..]
                || known
                    .spec
                    .as_ref()
                    .zip(typed.spec.as_ref())
                    .is_some_and(|(a, b)| Path::new(&a.1) == Path::new(&b.1))
        };
        Ok(Self::configured(settings).into_iter().find(is_it).unwrap_or(typed))
    }

    /// Those of the flags, else of the environment, else of `[gate]`, else the one that tests would use.
    pub fn all(flags: &[OsString], settings: &Settings) -> Result<Vec<Self>> {
        let from_env: Vec<_> =
            std::env::var_os("KERNBED_KERNEL").filter(|kernel| !kernel.is_empty()).into_iter().collect();
        let mut all = if flags.is_empty() { &from_env } else { flags }
            .iter()
            .map(|text| Self::typed(text, settings))
            .collect::<Result<Vec<_>>>()?;
        if all.is_empty() {
            all = Self::configured(settings);
        }
        if all.is_empty() {
            all.push(Self {
                name: "default".into(),
                spec: settings.vm.kernel_name().map(|spec| (spec.display().to_string(), spec.into())),
            });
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

    /// Fetches or builds it, and hands it to `work`. A kernel that cannot be had is an error in the side.
    pub fn with_side<T>(&self, driver: &Driver, work: impl FnOnce(&Side) -> Result<T>) -> Result<T> {
        let (shown, spec) = self.spec.clone().unzip();
        let mut side = Side {
            name: self.name.clone(),
            spec: shown.unwrap_or_default(),
            kernel: Err(Error::infrastructure("interrupted")),
            tree: None,
            build: None,
        };
        let (vm, cache) = (&driver.settings.vm, Cache::open(&driver.settings.vm)?);
        let tree = spec.as_ref().map(Path::new).filter(|path| Source::is_one(path));
        if crate::suites::interruption().is_some() {
            return work(&side);
        }
        let Some(tree) = tree.filter(|tree| Kernel::image_built_in(tree).is_none()) else {
            tree.into_iter().for_each(warn_if_stale);
            side.kernel =
                Kernel::resolve(&spec.iter().fold(vm.clone(), |vm, spec| vm.kernel(spec)), &cache, false)
                    .map(|kernel| (kernel, spec.clone()));
            (side.tree, side.build) = (tree.map(Into::into), tree.map(Into::into));
            return work(&side);
        };
        let built = driver.recipe().and_then(|recipe| {
            let source = Source::open(&cache, tree, &recipe)?;
            let content = source.git().snapshot()?;
            let build = source.build(&content, &recipe, &side.spec, true)??;
            Ok((side.take(build, &source, &content, true)?, source))
        });
        let held = built.inspect_err(|error| side.kernel = Err(error.clone()));
        let result = work(&side);
        held.ok().map(|(_, source)| source.leave()).transpose().and(result)
    }
}

/// A tree that was built in place is tested as it was built, which may not be as it is.
fn warn_if_stale(tree: &Path) {
    let Some(image) = Kernel::image_built_in(tree) else { return };
    let mut find = Command::new("find");
    find.arg(tree).args([
        "(", "-name", ".git", "-o", "-name", "tools", ")", "-prune", "-o", "-name", "*.[chS]", "!", "-name",
        "*.mod.c", "-newer",
    ]);
    find.arg(image).args(["-print", "-quit"]);
    if let Some(newer) = internal::run(find, || {}).ok().filter(|found| !found.is_empty()) {
        say(format_args!(
            "{} is newer than the kernel that was built there; run make to test it",
            one_line(newer.trim_end())
        ));
    }
}

impl Side {
    /// Makes a kernel that we built this side's. `with_tree` also gives it its source. What it gives
    /// keeps the build folder in the cache.
    pub fn take(
        &mut self,
        build: Build,
        source: &Source,
        content: &str,
        with_tree: bool,
    ) -> Result<Option<Entry>> {
        (self.tree, self.build) = (with_tree.then(|| source.check_out(content)).transpose()?, build.folder());
        let dir = build.kernel.dir().into();
        self.kernel = Ok((build.kernel, Some(dir)));
        Ok(build.dir)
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
