//! Turns the names of kernels into kernels that suites can run on.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_change::Tally;
use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::{Cache, Entry};
use kernbed_kernels::{Build, Content, Kernel, Source};
use kernbed_messages::{Error, Result};
use kernbed_runner::interrupts;
use kernbed_runner::settings::VmTable;
use kernbed_vm::Vm;

use crate::kernel_names::NamedKernel;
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

impl NamedKernel {
    /// Fetches it now, unless it is a source tree, which is read only when its turn has come.
    pub fn fetch_ahead(&mut self, vm: &Vm) {
        if !self.spec.as_ref().is_some_and(|(_, spec)| Source::is_one(spec.as_ref())) {
            self.resolved = Some(self.in_machine(vm).resolve_kernel());
        }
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
                let resolved = self.resolved.clone().unwrap_or_else(|| vm.resolve_kernel());
                KernelUnderTest { tree, build, ..KernelUnderTest::new(name, &shown, resolved) }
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
    let source = Arc::new(Source::open(cache, tree, &vm.kernel)?);
    Ok(Content::new(&source, source.git().snapshot()?))
}

/// Lets others build `source`, if this is its last user, and has the cache note its size.
pub fn leave(source: Arc<Source>) -> Result<()> {
    Arc::into_inner(source).map_or(Ok(()), |source| source.leave().map(drop))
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
