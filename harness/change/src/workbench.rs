//! A source tree, the way to build it and the suites to run on it, which `validate` and `bisect` share.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use kernbed_kernels::cache::Cache;
use kernbed_kernels::{Build, BuildError, Content, Recipe, Source, Start};
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::{Recorded, Reports, Run, Screen, Sink};
use kernbed_runner::injector::Injector;
use kernbed_runner::kernel::{Foreseen, NamedKernel, ReadyKernel, leave};
use kernbed_runner::kind::SuiteSettings;
use kernbed_runner::settings::BuildKeys;
use kernbed_runner::tree::{InTree, kselftests};
use kernbed_runner::{Invocation, JudgingFlags, Purpose, Request, RequestedSuite, interrupts};

use crate::coverage::Tally;
use crate::tree_suites::{TargetFlags, names_its_options};

#[derive(Clone, clap::Args)]
#[command(mut_arg("kernel", |arg| arg.hide(true).conflicts_with("tree")))]
pub struct WorkbenchFlags {
    /// The kernel's source
    #[arg(long, value_name = "DIR", display_order = 0)]
    pub tree: PathBuf,
    #[command(flatten)]
    pub judging: JudgingFlags,
    #[command(flatten)]
    pub(crate) targets: TargetFlags,
    #[command(flatten)]
    pub(crate) build: BuildKeys,
}

pub struct Workbench<'a> {
    pub(crate) flags: WorkbenchFlags,
    /// Those that were typed, but for the ones that choose tests, or would write over the reports.
    pub(crate) flags_for_a_rerun: Vec<String>,
    pub(crate) source: Arc<Source>,
    pub(crate) recipe: Recipe,
    /// It has the suites, once they have been chosen, and is given one kernel at a time.
    pub(crate) request: Request,
    /// The suites of the settings, if those say what to run.
    pub(crate) configured: Option<Vec<SuiteSettings>>,
    /// Further tests whose options the kernels get.
    pub(crate) other_needs: Vec<InTree>,
    screen: Screen,
    reports: &'a mut Reports,
}

/// How tests are run once more, for no verdict of their own.
pub struct Sampling {
    pub times: u32,
    pub looks_for_leaks: bool,
    pub injector: Option<Arc<dyn Injector>>,
}

/// The kernel of one content of the tree.
pub struct Built {
    pub name: String,
    pub content: Content,
    recipe: Recipe,
    pub ready: ReadyKernel,
    /// Takes what its counters say, if it has any.
    pub tally: Option<Tally>,
    pub foreseen: Foreseen,
}

/// Whether a run that was kept may stand in for a new one.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Allowed,
    Never,
}

impl<'a> Workbench<'a> {
    pub fn open(
        flags: WorkbenchFlags,
        invocation: &Invocation,
        screen: Screen,
        reports: &'a mut Reports,
    ) -> Result<Self> {
        let mut request = invocation.request(&flags.judging)?;
        // The key is for the gate.
        (request.settings.vm.coverage, request.settings.vm_before_flags.coverage) = (false, false);
        let (settings, vm) = (&request.settings, &request.settings.vm);
        if flags.judging.vm.keys.coverage.is_some() {
            return Err(Error::usage("--coverage is for BPF programs and modules")
                .help("leave it out; the lines of a change are counted anyway"));
        }
        let configured = settings.name_tests().then(|| invocation.suites(settings)).transpose()?;
        let source = Source::open(&Cache::open(&vm.cache)?, &flags.tree, &vm.kernel)?.into();
        Ok(Self {
            flags,
            flags_for_a_rerun: invocation
                .typed
                .words_if(|id| !["allow", "failed", "pcap", "report_dir"].contains(&id)),
            source,
            recipe: vm.kernel.recipe.clone(),
            request,
            configured,
            other_needs: Vec::new(),
            screen,
            reports,
        })
    }

    pub fn close(self) -> Result<()> {
        leave(self.source)
    }

    pub(crate) fn content(&self, id: String) -> Content {
        Content::new(&self.source, id)
    }

    /// Takes the recipe that the suites need on both sides of a change.
    pub(crate) fn plan_builds(&mut self, before: &Content, after: &Content) -> Result<()> {
        self.recipe = self.flags.build.apply(self.request.recipe_between(before, after)?);
        self.other_needs.iter().try_for_each(|tests| tests.add_needs(before, after, &mut self.recipe))?;
        let needs_btf = self.request.policy.packets_dir.is_some();
        if !needs_btf && self.request.suites.iter().all(|suite| names_its_options(&suite.settings)) {
            self.recipe.start = Start::Lean;
        }
        self.source.check_fragments(&after.id, &self.recipe)
    }

    pub(crate) fn build(&self, content: &Content, name: &str) -> Result<Built, BuildError> {
        Built::by(&self.recipe, content, name)
    }

    /// Runs `suite` on `kernel`. Where its tests are in the tree, they are those of `tests`, and there are no runs
    /// if that lacks them.
    pub(crate) fn run(
        &mut self,
        suite: &RequestedSuite,
        kernel: &mut Built,
        tests: &Content,
        reuse: Reuse,
    ) -> Result<Vec<Recorded>, BuildError> {
        if let Some(kept) = (reuse == Reuse::Allowed).then(|| self.kept(suite, kernel, tests, "")).flatten() {
            say(format_args!(
                "{} on {}: neither has changed, so their last run stands",
                suite.settings.name, kernel.name
            ));
            return Ok(kept.into_iter().map(Into::into).collect());
        }
        let request = self.request_for(suite, kernel, tests)?;
        let mut sinks: Vec<&mut dyn Sink> = vec![self.reports, &mut self.screen];
        sinks.extend(kernel.tally.as_mut().map(|tally| tally as &mut dyn Sink));
        let new: Vec<_> = request.run(&mut sinks)?.into_iter().flatten().collect();
        if reuse == Reuse::Allowed {
            self.keep(suite, kernel, tests, "", &Vec::from_iter(new.iter().map(|it| it.run.clone())));
        }
        Ok(new)
    }

    /// Runs these `tests` of `suite` again, and shows nothing of that. The kernel's tally hears only of injections.
    pub(crate) fn sample(
        &self,
        suite: &RequestedSuite,
        kernel: &mut Built,
        tests: &[&str],
        how: &Sampling,
    ) -> Result<Vec<Run>, BuildError> {
        let mut request = self.request_for(suite, kernel, &kernel.content.clone())?;
        let mut ready = kernel.with_tests_of(&kernel.content);
        ready.injector.clone_from(&how.injector);
        ready.counter_files.retain(|_| how.injector.is_some());
        (request.kernels, request.purpose) = (vec![NamedKernel::built(&kernel.name, ready)], Purpose::Sample);
        request.selection = self.request.selection.narrowed_to(tests);
        (request.policy.retries, request.policy.repeat) = (Some(0), NonZeroU32::new(how.times));
        (request.policy.shell_on_failure, request.policy.packets_dir) = (false, None);
        request.settings.vm_before_flags.looks_for_leaks = how.looks_for_leaks;
        let tally = kernel.tally.as_mut().filter(|_| how.injector.is_some());
        let mut sinks = Vec::from_iter(tally.map(|tally| tally as &mut dyn Sink));
        let runs = Vec::from_iter(request.run(&mut sinks)?.into_iter().flatten().map(|it| it.run));
        interrupts::caught().map_or(Ok(runs), |error| Err(error.into()))
    }

    fn request_for(
        &self,
        suite: &RequestedSuite,
        kernel: &mut Built,
        tests: &Content,
    ) -> Result<Request, BuildError> {
        let in_tree = suite.settings.keys.in_tree();
        let has_modules = matches!(&in_tree, Some(InTree::Kselftests(targets)) if kselftests::have_modules(tests, targets)?);
        if suite.settings.uses_the_tree() || has_modules {
            kernel.lay_out(tests)?;
        }
        // The suite has been chosen, and may now go by another name.
        let suite_names = if in_tree.is_some() { Vec::new() } else { self.request.suite_names.clone() };
        Ok(Request {
            kernels: vec![NamedKernel::built(&kernel.name, kernel.with_tests_of(tests))],
            suites: vec![suite.clone()],
            suite_names,
            ..self.request.clone()
        })
    }
}

impl Built {
    /// Builds it, unless it is in the cache.
    pub fn by(recipe: &Recipe, content: &Content, name: &str) -> Result<Self, BuildError> {
        Ok(Self::new(content, recipe, name, content.source.build(&content.id, recipe, name, false)?))
    }

    pub fn new(content: &Content, recipe: &Recipe, name: &str, build: Build) -> Self {
        let ready = ReadyKernel::built(build);
        Self {
            name: name.into(),
            content: content.clone(),
            recipe: recipe.clone(),
            ready,
            tally: None,
            foreseen: Foreseen::default(),
        }
    }

    /// Has the build folder hold this kernel, even if that has come from the cache, and the copy hold `tests`.
    fn lay_out(&mut self, tests: &Content) -> Result<(), BuildError> {
        let source = &self.content.source;
        self.ready = ReadyKernel::built(source.build(&self.content.id, &self.recipe, &self.name, true)?);
        self.ready.tree = Some(source.check_out(&tests.id)?);
        Ok(())
    }

    fn with_tests_of(&self, tests: &Content) -> ReadyKernel {
        let mut ready = self.ready.clone();
        (ready.tests_from, ready.may_lack_tests) = (Some(tests.clone()), true);
        ready.foreseen = self.foreseen.clone();
        ready
            .counter_files
            .extend(self.tally.iter().flat_map(|tally| tally.survey().counter_files()).cloned());
        ready
    }
}
