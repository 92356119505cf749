//! A source tree, the way to build it and the suites to run on it, which `validate` and `bisect` share.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use kernbed_build::internal::Clang;
use kernbed_change::{Content, kselftests};
use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint::{key, of_path};
use kernbed_kernels::notice::say;
use kernbed_kernels::{Build, BuildError, Kernel, Recipe, Source};
use kernbed_results::{Run, Selection};
use kernbed_runner::adapters::{annotated, selftests};
use kernbed_runner::settings::SuiteSettings;
use kernbed_vm::{Error, Result, Vm};

use crate::kernels::KernelUnderTest;
use crate::suites::{self, ConfiguredSuite, Flags, Pass, SelectedRun, Suites, targets};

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

    /// With any of these flags, the kernel must be a source tree, and is built even if it has been built in place.
    pub fn build_kernel_of(self, vm: Vm) -> Result<Vm> {
        if self.kernel_config.is_none() && self.fragment.is_empty() && !self.debug {
            return Ok(vm);
        }
        let Some(tree) = vm.kernel.name.as_deref().map(Path::new).filter(|dir| Source::is_one(dir)) else {
            return Err(Error::usage(
                "--debug, --fragment and --kernel-config cannot change a kernel that is already built",
            )
            .help("name a source tree with -k"));
        };
        let recipe = self.apply(vm.recipe());
        let kernel = Kernel::build(&Cache::open(&vm.cache)?, tree, &recipe, &tree.display().to_string())?;
        Ok(vm.resolved_kernel(kernel.into()))
    }
}

pub struct Workbench {
    pub source: Rc<Source>,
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
        let source = Source::open(&Cache::open(&vm.cache)?, tree, &vm.kernel.recipe)?.into();
        Ok(Self { source, recipe: vm.kernel.recipe })
    }

    pub fn content(&self, id: String) -> Content {
        Content::new(&self.source, id)
    }

    /// Builds, from now on, what `suites` require, as `content` has them.
    pub fn configure(&mut self, suites: &Suites, flags: BuildFlags, content: &Content) -> Result<()> {
        self.recipe = flags.apply(suites.needs()?.recipe_for(content)?);
        Ok(())
    }

    pub fn build(&self, content: &Content, name: &str) -> Result<Built, BuildError> {
        Ok(Built::new(
            content,
            &self.recipe,
            name,
            self.source.build(&content.id, &self.recipe, name, false)?,
        ))
    }
}

impl Built {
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
    let SuiteSettings { name, kind, tree, build, allow, deny, targets, modules, .. } = &suite.settings;
    let inputs = match &suite.prepared {
        _ if !targets.is_empty() && build.is_empty() && modules.is_empty() => {
            format!("{content} {kind} {targets:?}")
        }
        Some(parts) if kind == selftests::KIND.name => {
            parts.iter().flat_map(|part| &part.inputs).map(|binary| of_path(binary)).collect()
        }
        None if kind == annotated::KIND.name && tree.as_deref() == Some("{tree}") && build.is_empty() => {
            format!("{content} {}", Clang::choose(None).ok()?.version)
        }
        _ => return None,
    };
    let Suites { flags, settings, .. } = suites;
    let flags_name_a_file = flags.allow.iter().chain(&flags.deny).any(|list| list.starts_with('@'));
    if settings.has_another_root() || flags_name_a_file || !allow.is_empty() || !deny.is_empty() {
        return None;
    }
    let mut parts = vec![name.clone(), inputs, format!("{:?}", (&settings.vm, &flags.allow, &flags.deny))];
    parts
        .extend(settings.file.iter().cloned().chain(std::env::current_exe().ok()).map(|file| of_path(&file)));
    Some(kernel.resolved.as_ref().ok()?.dir().join(format!("run-{}.json", key(parts))))
}
