//! A kernel that has been fetched or built. It is resolved once, and every suite boots that.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kernbed_kernels::cache::{Cache, Entry};
use kernbed_kernels::{Build, Content, Kernel, Source};
use kernbed_messages::Result;
use kernbed_results::Test;
use kernbed_vm::Vm;

use crate::injector::Injector;

#[derive(Clone)]
pub struct ReadyKernel {
    pub kernel: Arc<Kernel>,
    /// What `{tree}` and `{build}` stand for.
    pub tree: Option<PathBuf>,
    pub build: Option<PathBuf>,
    /// The source of the tests that suites name as their `targets`.
    pub tests_from: Option<Content>,
    /// That is one commit among several, so a target that it lacks is left out, and is no mistake.
    pub may_lack_tests: bool,
    /// The files of gcov that are read after each test.
    pub counter_files: Vec<PathBuf>,
    /// Makes its calls fail.
    pub injector: Option<Arc<dyn Injector>>,
    pub foreseen: Foreseen,
    /// Keeps the build folder in the cache.
    pub(crate) _build_entry: Option<Arc<Entry>>,
}

/// The failures on a kernel that are no surprise, and so are not explained by a rerun.
#[derive(Clone, Default)]
pub struct Foreseen {
    /// They fail on the kernel that it is held against.
    pub tests: Vec<String>,
    /// A test that has taken this long is not worth its time once more.
    pub after: Option<Duration>,
    /// The other kernel has had no fault, and one on this kernel is all that there is to find.
    pub ends_at_a_fault: bool,
}

impl Foreseen {
    pub fn has(&self, test: &Test) -> bool {
        self.tests.contains(&test.name)
            || self.after.is_some_and(|time| Duration::from_millis(test.duration_ms) >= time)
    }
}

impl ReadyKernel {
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self {
            kernel,
            tree: None,
            build: None,
            tests_from: None,
            may_lack_tests: false,
            counter_files: Vec::new(),
            injector: None,
            foreseen: Foreseen::default(),
            _build_entry: None,
        }
    }

    /// One that we have built.
    pub fn built(build: Build) -> Self {
        Self {
            build: build.folder(),
            _build_entry: build.dir.map(Arc::new),
            ..Self::new(build.kernel.into())
        }
    }

    /// What results record of it.
    pub fn identity(&self) -> kernbed_results::Kernel {
        kernbed_results::Kernel {
            name: String::new(),
            spec: self.kernel.spec().into(),
            release: self.kernel.release().into(),
            arch: self.kernel.arch().name.into(),
            sha256: self.kernel.sha256().into(),
            digest: self.kernel.digest().map(Into::into),
        }
    }
}

/// The files of `tree` as they are now, committed or not. Nobody else can build the tree while this is held.
pub fn snapshot_of(tree: &Path, vm: &Vm) -> Result<Content> {
    let source = Arc::new(Source::open(&Cache::open(&vm.cache)?, tree, &vm.kernel)?);
    Ok(Content::new(&source, source.git().snapshot()?))
}

/// Lets others build `source`, if this is its last user, and has the cache note its size.
pub fn leave(source: Arc<Source>) -> Result<()> {
    Arc::into_inner(source).map_or(Ok(()), |source| source.leave().map(drop))
}
