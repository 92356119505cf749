//! A source tree, the way to build it and the suites to run on it, which `validate` and `bisect` share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_build::internal::Clang;
use kernbed_change::kselftests;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint::{key, of_path};
use kernbed_kernels::{Build, BuildError, Content, Recipe, Source};
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::{Run, Selection};
use kernbed_runner::adapters::{annotated, selftests};
use kernbed_runner::settings::SuiteSettings;

use crate::kernels::KernelUnderTest;
use crate::suites::{self, ConfiguredSuite, Flags, Pass, SelectedRun, Suites, targets};

pub struct Workbench {
    pub source: Arc<Source>,
    pub recipe: Recipe,
}

/// The kernel of one content of the tree.
pub struct Built {
    pub content: Content,
    recipe: Recipe,
    pub kernel: KernelUnderTest,
}

/// What is to be run on a kernel.
#[derive(Clone, Copy, Default)]
pub struct Order<'a> {
    pub pass: Pass<'a>,
    /// A run that was kept may stand in for a new one.
    pub reuse: bool,
    /// The source of the suite's tests, if that is not the kernel's own.
    pub tests_from: Option<&'a Content>,
}

impl Workbench {
    pub fn open(tree: &Path, flags: &Flags) -> Result<Self> {
        let vm = crate::settings::load(&flags.vm)?.vm;
        let source = Source::open(&Cache::open(&vm.cache)?, tree, &vm.kernel)?.into();
        Ok(Self { source, recipe: vm.kernel.recipe })
    }

    pub fn content(&self, id: String) -> Content {
        Content::new(&self.source, id)
    }

    pub fn build(&self, content: &Content, name: &str) -> Result<Built, BuildError> {
        Built::by(&self.recipe, content, name)
    }
}

impl Built {
    /// Builds it, unless it is in the cache.
    pub fn by(recipe: &Recipe, content: &Content, name: &str) -> Result<Self, BuildError> {
        Ok(Self::new(content, recipe, name, content.source.build(&content.id, recipe, name, false)?))
    }

    pub fn new(content: &Content, recipe: &Recipe, name: &str, build: Build) -> Self {
        Self { content: content.clone(), recipe: recipe.clone(), kernel: KernelUnderTest::built(name, build) }
    }

    /// Has the build folder hold this kernel, even if that has come from the cache, and the copy hold `tests`.
    fn lay_out(&mut self, tests: &Content) -> Result<(), BuildError> {
        let (source, name) = (&self.content.source, self.kernel.name.clone());
        let build = source.build(&self.content.id, &self.recipe, &name, true)?;
        let tally = self.kernel.tally.take();
        self.kernel = KernelUnderTest::built(&name, build);
        (self.kernel.tally, self.kernel.tree) = (tally, Some(source.check_out(&tests.id)?));
        Ok(())
    }

    /// There are no runs of a suite that the source of the tests lacks.
    pub fn run(
        &mut self,
        suites: &mut Suites,
        suite: &ConfiguredSuite,
        order: Order,
    ) -> Result<Vec<SelectedRun>, BuildError> {
        let tests = order.tests_from.unwrap_or(&self.content).clone();
        let Some(settings) = targets::present_in(&suite.settings, &tests)? else { return Ok(Vec::new()) };
        let suite = ConfiguredSuite { settings, ..suite.clone() };
        let kept_in = if order.reuse { file_for_runs(suites, &suite, &self.kernel, &tests.id) } else { None };
        if let Some(kept) = kept_in.as_ref().and_then(|file| kernbed_results::read(file).ok()) {
            let stand_in = |mut run: Run| {
                say(format_args!(
                    "{} on {}: neither has changed, so their last run stands",
                    run.suite, self.kernel.name
                ));
                suites::label(&mut run, &self.kernel, order.pass, &suites.flags);
                SelectedRun { run, selection: Selection::default(), does_not_build: false }
            };
            return Ok(kept.runs.into_iter().map(stand_in).collect());
        }
        let has_modules = targets::are_kselftests(&suite.settings)
            && kselftests::have_modules(&tests, &suite.settings.targets)?;
        if suites::uses_the_tree(&suite.settings) || has_modules {
            self.lay_out(&tests)?;
        }
        self.kernel.kselftests_from = Some(tests);
        let new = suites.run(&suite, &self.kernel, order.pass)?;
        // A failure may have been down to a file that has been mended since, and would then hide a regression.
        let is_sound =
            |run: &Run| run.error.is_none() && (!run.failed() || suite.settings.kind == annotated::KIND.name);
        if let Some(file) = kept_in.filter(|_| new.iter().all(|it| is_sound(&it.run))) {
            let _ =
                kernbed_results::write_results(&file, &Vec::from_iter(new.iter().map(|it| it.run.clone())));
        }
        Ok(new)
    }
}

/// Where a suite's runs are kept, beside their kernel, if all that they depend on is known.
fn file_for_runs(
    suites: &Suites,
    suite: &ConfiguredSuite,
    kernel: &KernelUnderTest,
    content: &str,
) -> Option<PathBuf> {
    let SuiteSettings { name, kind, build, allow, deny, targets, modules, .. } = &suite.settings;
    let inputs = match &suite.prepared {
        _ if !targets.is_empty() && build.is_empty() && modules.is_empty() => {
            format!("{content} {kind} {targets:?}")
        }
        Some(parts) if kind == selftests::KIND.name => {
            parts.iter().flat_map(|part| &part.inputs).map(|binary| of_path(binary)).collect()
        }
        None if targets::are_bpf_cases(&suite.settings) && build.is_empty() => {
            format!("{content} {}", Clang::choose(None).ok()?.version)
        }
        _ => return None,
    };
    let Suites { flags, settings, .. } = suites;
    let flags_name_a_file = flags.allow.iter().chain(&flags.deny).any(|list| list.starts_with('@'));
    let has_another_root = settings.names_a_root() || kernel.arch.is_foreign();
    if has_another_root || flags_name_a_file || !allow.is_empty() || !deny.is_empty() {
        return None;
    }
    let mut parts = vec![name.clone(), inputs, format!("{:?}", (&settings.vm, &flags.allow, &flags.deny))];
    parts
        .extend(settings.file.iter().cloned().chain(std::env::current_exe().ok()).map(|file| of_path(&file)));
    Some(kernel.resolved.as_ref().ok()?.dir().join(format!("run-{}.json", key(parts))))
}
