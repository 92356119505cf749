//! A source tree, the way to build it and the suites to run on it, which `validate` and `bisect` share.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use kernbed_build::internal::Clang;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint::{key, of_path};
use kernbed_kernels::{Build, BuildError, Content, Recipe, Source, Start};
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::{Recorded, Reports, Run, Screen, Sink};
use kernbed_runner::injector::Injector;
use kernbed_runner::kernel::{Foreseen, NamedKernel, ReadyKernel, leave};
use kernbed_runner::kind::SuiteSettings;
use kernbed_runner::settings::BuildKeys;
use kernbed_runner::suite::{Agent, Suite};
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

    /// The runs that were last given to [`Self::keep`] with the same arguments, if nothing has changed since.
    pub(crate) fn kept(
        &self,
        suite: &RequestedSuite,
        kernel: &Built,
        tests: &Content,
        part: &str,
    ) -> Option<Vec<Run>> {
        let mut runs = kernbed_results::read(&self.file_for_runs(suite, kernel, tests, part)?).ok()?.runs;
        runs.iter_mut().for_each(|run| run.kernel.name.clone_from(&kernel.name));
        Some(runs)
    }

    /// `part` names the program that they are of, unless they are of the whole suite.
    pub(crate) fn keep(
        &self,
        suite: &RequestedSuite,
        kernel: &Built,
        tests: &Content,
        part: &str,
        runs: &[Run],
    ) {
        // A failure may have been down to a file that has been mended since, and would then hide a regression.
        let is_sound = |run: &Run| {
            run.error.is_none() && (!run.failed() || suite.settings.keys.in_tree() == Some(InTree::BpfCases))
        };
        if let Some(file) =
            self.file_for_runs(suite, kernel, tests, part).filter(|_| runs.iter().all(is_sound))
        {
            let _ = kernbed_results::write_results(&file, runs);
        }
    }

    /// Where a suite's runs are kept, beside their kernel, if all that they depend on is known.
    fn file_for_runs(
        &self,
        suite: &RequestedSuite,
        kernel: &Built,
        tests: &Content,
        part: &str,
    ) -> Option<PathBuf> {
        let SuiteSettings { name, keys, build, lists, .. } = &suite.settings;
        let is_a_test_binary = |part: &Suite| matches!(part.adapter.agent(), Agent::Own(_));
        let inputs = match keys.in_tree() {
            Some(_) if !build.is_empty() || keys.has_files_of_its_own() => return None,
            Some(InTree::BpfCases) => format!("{} {}", tests.id, Clang::choose(None).ok()?.version),
            Some(in_tree) => format!("{} {in_tree:?}", tests.id),
            None if suite.prepared.is_some() && suite.parts().iter().all(is_a_test_binary) => {
                let binaries =
                    suite.parts().iter().flat_map(|part| &part.inputs).map(|binary| of_path(binary));
                binaries.chain(suite.parts().iter().map(|part| format!("{:?}", part.programs))).collect()
            }
            None => return None,
        };
        let Request { settings, selection, policy, .. } = &self.request;
        let has_another_root = settings.names_a_root() || self.source.arch().is_foreign();
        let vm = suite.settings.flags.run.vm.keys.apply(settings.vm.clone(), "".as_ref());
        if has_another_root || !lists.is_empty() || !vm.is_self_contained() {
            return None;
        }
        let mut parts = vec![
            format!("{name} {part}"),
            inputs,
            format!("{:?}", (&settings.vm, policy.retries)),
            selection.fingerprint(),
        ];
        let variables =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KSELFTEST_"));
        parts.extend(variables.map(|variable| format!("{variable:?}")));
        parts.extend(
            settings.file.iter().cloned().chain(std::env::current_exe().ok()).map(|file| of_path(&file)),
        );
        Some(kernel.ready.kernel.dir().join(format!("run-{}.json", key(parts))))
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
