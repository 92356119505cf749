//! Hands the suites of the settings to the runner, for one kernel.

mod flags;
mod placeholders;
mod progress;
pub mod targets;
pub mod typed;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use kernbed_change::kselftests::Installed;
use kernbed_kernels::BuildError;
use kernbed_kernels::arch::Arch;
use kernbed_kernels::notice::say;
use kernbed_results::gate::{Baseline, Expectations, Kind, is_part_of};
use kernbed_results::overview::tally;
use kernbed_results::{Abort, AbortKind, Run, Selection, Shard, escape_entry};
use kernbed_runner::adapters::{self, Prepared, Tests};
use kernbed_runner::settings::{Settings, SuiteSettings};
use kernbed_runner::{Args, Events, GateOptions, Plan, RunError, Seats, interrupts};
use kernbed_vm::{Error, Result, Vm};

pub use self::flags::Flags;
pub use self::placeholders::uses_the_tree;
use self::progress::Progress;
pub use self::progress::Screen;
use crate::kernel_names::NamedKernel;
use crate::kernels::KernelUnderTest;
use crate::needs::Needs;
use crate::plain_agent;
use crate::verify::Verify;

/// What one pass over the suites is asked for, beyond the flags.
#[derive(Clone, Copy, Default)]
pub struct Pass<'a> {
    pub expectations: Option<&'a Expectations>,
    pub baseline: Option<&'a Baseline>,
    pub shard: Option<(u32, u32)>,
    /// Run each test this often, and retry none.
    pub repeat: Option<NonZeroU32>,
    /// Each suite starts with another shard, which evens the shards out. This counts the suites before.
    pub turn: u32,
}

impl Pass<'_> {
    fn turns_later(self, turns: usize) -> Self {
        Self { turn: self.turn + turns as u32, ..self }
    }
}

/// A suite of the settings.
#[derive(Clone)]
pub struct ConfiguredSuite {
    pub settings: SuiteSettings,
    /// What it comes to, if that is the same on every kernel of one architecture.
    pub prepared: Option<Vec<Prepared>>,
}

/// A run, and what the flags and the lists have selected for it.
pub struct SelectedRun {
    pub run: Run,
    pub selection: Selection,
    /// Its tests are in the kernel's source, and that is at fault for its error.
    pub does_not_build: bool,
}

pub struct Suites {
    pub settings: Settings,
    pub flags: Flags,
    pub all: Vec<ConfiguredSuite>,
    /// What the suites have been prepared for. For a kernel of another architecture, each is prepared again.
    arch: &'static Arch,
    progress: Progress,
    pub seats: Arc<Seats>,
}

impl Suites {
    /// Builds the suites that need no kernel for that. Settings that name none stand for Cargo's tests.
    pub fn prepare(settings: Settings, flags: Flags, screen: Screen) -> Result<Self> {
        let arch = settings.vm.kernel.arch();
        Self::prepare_for_arch(arch, settings, flags, screen)
    }

    /// The same, where the kernels may have another architecture than that of the settings.
    pub fn prepare_for_arch(
        arch: &'static Arch,
        mut settings: Settings,
        flags: Flags,
        screen: Screen,
    ) -> Result<Self> {
        let mut configured = std::mem::take(&mut settings.suites);
        if configured.is_empty() {
            configured.push(SuiteSettings { cargo: Some(Vec::new()), ..SuiteSettings::default() });
        }
        let names: Vec<_> = configured.iter().map(|suite| suite.name.clone()).collect();
        let has_file = configured.iter().all(|suite| suite.line > 0);
        let unknown = |wanted: &str| {
            Error::usage(format_args!("there is no suite called {wanted}")).help(format_args!(
                "{}: {}",
                if has_file { "kernbed.toml has" } else { "there are" },
                names.join(", ")
            ))
        };
        if let Some(wanted) =
            flags.suite.iter().find(|wanted| !names.iter().any(|name| is_part_of(wanted, name)))
        {
            return Err(unknown(wanted));
        }
        if !flags.suite.is_empty() {
            configured.retain(|suite| flags.suite.iter().any(|wanted| is_part_of(wanted, &suite.name)));
        }
        flags.selection()?;

        let progress = Progress::new(flags.report_dir.as_deref(), screen);
        let mut this = Self { settings, flags, all: Vec::new(), arch, progress, seats: Arc::default() };
        for settings in configured {
            let is_fixed =
                !placeholders::depends_on_the_kernel(&settings) && !targets::are_kselftests(&settings);
            let prepared = if is_fixed { Some(this.prepare_one(&settings, arch)?) } else { None };
            if prepared.as_ref().is_some_and(Vec::is_empty) {
                return Err(unknown(&this.flags.suite.join(" or ")));
            }
            this.all.push(ConfiguredSuite { settings, prepared });
        }
        Ok(this)
    }

    /// Those of its parts that the flags ask for.
    fn prepare_one(&self, suite: &SuiteSettings, arch: &'static Arch) -> Result<Vec<Prepared>> {
        let mut parts =
            adapters::prepare(suite, &self.settings, arch).map_err(|error| match &suite.name[..] {
                "" => error,
                name => error.within(format_args!("cannot prepare the suite {name}")),
            })?;
        let wanted = &self.flags.suite;
        if !wanted.is_empty() && !wanted.contains(&suite.name) {
            parts.retain(|part| wanted.contains(&part.name));
        }
        Ok(parts)
    }

    /// The parts of the suites that are the same on every kernel.
    pub fn prepared(&self) -> impl Iterator<Item = &Prepared> {
        self.all.iter().flat_map(|suite| suite.prepared.iter().flatten())
    }

    /// The settings' way to build a kernel, with all that the suites require of it.
    pub fn needs(&self) -> Result<Needs> {
        let mut needs =
            Needs { recipe: self.settings.vm.recipe(), kselftests: Vec::new(), kunit: Vec::new() };
        for ConfiguredSuite { settings, .. } in &self.all {
            needs.recipe.options.extend(adapters::kernel_options(settings));
            let named =
                if targets::are_kselftests(settings) { &mut needs.kselftests } else { &mut needs.kunit };
            named.extend(settings.targets.clone());
        }
        for prepared in self.prepared() {
            prepared.add_requirements(&mut needs.recipe)?;
        }
        Ok(needs)
    }

    /// Whether they can run on `kernel` while they run on another. Nothing may have to be built for it, which would
    /// starve the other's tests, and no guest may be able to touch what another uses.
    pub fn can_share_the_host(&self, kernel: &NamedKernel) -> bool {
        let is_ready = matches!(&kernel.resolved, Some(Ok(resolved)) if resolved.arch() == self.arch);
        let mut vm = self.settings.vm.clone();
        if let Some(keys) = &kernel.vm {
            vm = keys.apply(vm, &self.settings.place(""));
        }
        let is_sealed = |part: &Prepared| match &part.tests {
            Tests::Adapter { .. } => {
                Args::of_suite(&part.flags, &part.dir).is_ok_and(|args| args.vm.apply(vm.clone()).is_sealed())
            }
            Tests::Annotated => {
                Verify::of_suite(part).is_ok_and(|verify| verify.args.vm.apply(vm.clone()).is_sealed())
            }
            // It is its own runner, and knows of no other's guests.
            Tests::FirstRelease(_) => false,
        };
        let is_built = |suite: &ConfiguredSuite| suite.prepared.is_some() && suite.settings.tree.is_none();
        is_ready && self.all.iter().all(is_built) && self.prepared().all(is_sealed)
    }

    /// A run for each part of each suite.
    pub fn run_all(&self, kernel: &KernelUnderTest, pass: Pass) -> Result<Vec<SelectedRun>> {
        let mut runs = Vec::new();
        for (index, suite) in self.all.iter().enumerate() {
            runs.extend(self.run(suite, kernel, pass.turns_later(index))?);
        }
        // The flags' entries go to every suite, and need match in only one.
        for entry in self.flags.selection()?.stale(std::iter::empty()) {
            if runs.iter().any(|it| !it.run.unmatched.iter().any(|stale| stale == entry)) {
                for it in &mut runs {
                    it.run.unmatched.retain(|stale| stale != entry);
                }
            }
        }
        Ok(runs)
    }

    /// An error here is the user's. Any other ends only a run, and is in that.
    pub fn run(
        &self,
        suite: &ConfiguredSuite,
        kernel: &KernelUnderTest,
        pass: Pass,
    ) -> Result<Vec<SelectedRun>> {
        let mut installed = None;
        let parts = match (&suite.prepared, &kernel.resolved) {
            (Some(prepared), resolved) if kernel.arch == self.arch || resolved.is_err() => {
                Ok(prepared.clone())
            }
            (_, Ok(_)) => self.prepare_for(kernel, &suite.settings, &mut installed),
            (_, Err(error)) => Err(error.clone().into()),
        };
        let parts = match parts {
            Ok(parts) => parts,
            Err(error) => {
                let does_not_build = matches!(error, BuildError::DoesNotBuild(_));
                let mut run = Run {
                    suite: suite.settings.name.clone(),
                    error: Some(Error::from(error).to_string()),
                    ..Run::default()
                };
                label(&mut run, kernel, pass, &self.flags);
                return Ok(vec![SelectedRun { run, selection: Selection::default(), does_not_build }]);
            }
        };
        let mut runs = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            runs.extend(self.run_part(&suite.settings, part, kernel, pass.turns_later(index))?);
        }
        Ok(runs)
    }

    /// The parts of a suite that differs from kernel to kernel. They can be run while `installed` is held.
    fn prepare_for(
        &self,
        kernel: &KernelUnderTest,
        suite: &SuiteSettings,
        installed: &mut Option<Installed>,
    ) -> Result<Vec<Prepared>, BuildError> {
        let mut suite = placeholders::fill_in_suite(suite, kernel)?;
        *installed = targets::install(&mut suite, kernel)?;
        Ok(self.prepare_one(&suite, kernel.arch)?)
    }

    /// `None` if the flags are meant for other suites, and nothing of this one has run.
    fn run_part(
        &self,
        suite: &SuiteSettings,
        part: &Prepared,
        kernel: &KernelUnderTest,
        pass: Pass,
    ) -> Result<Option<SelectedRun>> {
        let start = Instant::now();
        // A kernel that was not built has no tree to find a list in.
        let options = match kernel.resolved {
            Ok(_) => self.gate_options(suite, part, kernel, pass)?,
            Err(_) => GateOptions::default(),
        };
        let selection = options.select(Selection::default())?;
        let started = match interrupts::caught() {
            Some(interruption) => Err(interruption),
            None => self.start(part, kernel, &options).map_err(Abort::from),
        };
        let blank = || Run { suite: part.name.clone(), ..Run::default() };
        let events = started.unwrap_or_else(|abort| Events::aborted(blank(), abort));
        let place = format!("{} on {}", part.name, kernel.name);
        let (mut run, abort) = self.progress.follow(events, &place, kernel.tally.as_ref(), &|run| {
            run.suite.clone_from(&part.name);
            label(run, kernel, pass, &self.flags);
        });

        if abort.is_some_and(|abort| abort.kind == AbortKind::NothingSelected) {
            let has_vanished = pass.baseline.is_some_and(|baseline| baseline.has_any(&part.name, &selection));
            let is_for_others = !self.flags.allow.is_empty();
            let has_run = !run.tests.is_empty() || !run.left_out.is_empty();
            if is_for_others && !has_vanished && !has_run {
                return Ok(None);
            }
            if is_for_others || has_vanished {
                run.error = None;
                run.unmatched =
                    self.flags.selection()?.stale(std::iter::empty()).into_iter().map(Into::into).collect();
            }
        }
        say(format_args!("{place}: {} in {:.1} s", tally(&run), start.elapsed().as_secs_f64()));
        Ok(Some(SelectedRun { run, selection, does_not_build: false }))
    }

    fn gate_options(
        &self,
        suite: &SuiteSettings,
        part: &Prepared,
        kernel: &KernelUnderTest,
        pass: Pass,
    ) -> Result<GateOptions> {
        let listed = |kind| pass.expectations.map(|all| all.as_lists(&part.name, kind)).unwrap_or_default();
        let mut options = self.flags.gate_options();
        if options.allow.is_empty() {
            options.allow = self.list_files(&suite.allow, kernel)?;
        }
        options.deny.extend(self.list_files(&suite.deny, kernel)?);
        options.deny.extend(listed(Kind::Deny));
        options.known_failures = listed(Kind::Fail);
        // A failure is called one only when a fresh VM has shown it again.
        options.retries =
            if pass.repeat.is_some() { 0 } else { self.settings.tests.retries.unwrap_or(0).max(1) };
        options.repeat = pass.repeat;
        // A command that reports many tests runs whole, so its failure may not be that of the test that is repeated.
        let reports_tests = matches!(&part.tests, Tests::Adapter { adapter, .. } if adapter.reports_tests());
        options.fail_fast = pass.repeat.is_some() && !reports_tests;
        options.timeout = suite.timeout;
        options.seats = self.seats.clone();
        options.shard =
            pass.shard.map(|(index, count)| ((index - 1 + count - pass.turn % count) % count + 1, count));
        Ok(options)
    }

    /// The files that a suite's `allow` or `deny` names, as values for `-a` or `-d`.
    fn list_files(&self, names: &[String], kernel: &KernelUnderTest) -> Result<Vec<String>> {
        let mut lists = Vec::new();
        for name in names {
            let file = self.settings.place(&placeholders::fill_in(name, kernel)?);
            if file.exists() || !placeholders::is_for_one_kernel(name) {
                lists.push(format!("@{}", file.display()));
            }
        }
        Ok(lists)
    }

    fn start(
        &self,
        part: &Prepared,
        kernel: &KernelUnderTest,
        gate: &GateOptions,
    ) -> Result<Events, RunError> {
        let resolved = kernel.resolved.clone()?;
        // The gate's flags beat those of the suite.
        let mut before_flags = self.settings.vm_before_flags.clone();
        if let Some(keys) = &kernel.vm {
            before_flags = keys.apply(before_flags, &self.settings.place("")).with_env()?;
        }
        let machine = |own: Option<&Args>| -> Vm {
            let mut vm = before_flags.clone();
            if let Some(tally) = &kernel.tally {
                vm.counter_files = tally.borrow().survey().counter_files().into();
            }
            vm.in_reach.extend(part.inputs.iter().cloned().chain([self.settings.place("")]));
            let vm = if let Some(own) = own { own.vm.apply(vm) } else { vm };
            self.flags.vm.apply(vm).gdb(false).resolved_kernel(resolved.clone())
        };
        let (suite, args, vm) = match &part.tests {
            Tests::FirstRelease(binary) => {
                return Ok(binary.start(part, gate, &self.flags.vm, &machine(None), &self.settings.tests));
            }
            Tests::Adapter { adapter, agent } => {
                let args = on_kernel(Args::of_suite(&part.flags, &part.dir)?, kernel)?;
                let vm = machine(Some(&args));
                part.check_arch(&vm)?;
                let agent = match agent {
                    Some(own) => own.clone(),
                    None => plain_agent::for_guests_of(&vm)?.into(),
                };
                (part.suite(adapter.clone(), agent), args, vm)
            }
            Tests::Annotated => {
                let mut verify = Verify::of_suite(part)?;
                verify.args = on_kernel(verify.args, kernel)?;
                let mut vm = machine(Some(&verify.args));
                let selection = gate.select(verify.args.selection()?)?;
                let suite = verify.compile(&part.dir, &selection, &mut vm)?;
                (kernbed_runner::Suite { env: part.env.clone(), ..suite }, verify.args, vm)
            }
        };
        let options = gate.apply(args.options(&self.settings.tests, false)?)?;
        Ok(kernbed_runner::start(Plan::new(suite, options, vm)?.into()))
    }
}

/// A suite's own flags, with the kernel that the gate has named. Only where it has named none can they
/// lead to this machine's own.
fn on_kernel(mut args: Args, kernel: &KernelUnderTest) -> Result<Args> {
    if !args.vm.kernel.is_empty() || args.no_vm && kernel.name_for_rerun().is_some() {
        return Err(Error::usage("the suite's flags choose a kernel, and so does the gate")
            .help("take -k and --no-vm out of its flags"));
    }
    if args.vm.arch.is_some() {
        return Err(Error::usage("the suite's flags choose an architecture, and so does the gate's kernel")
            .help("take --arch out of its flags, and give the kernel `arch`"));
    }
    args.vm.kernel.extend(kernel.name_for_rerun());
    args.vm.gdb = false;
    Ok(args)
}

/// Makes a run tell of this kernel, this shard and this command.
pub fn label(run: &mut Run, kernel: &KernelUnderTest, pass: Pass, flags: &Flags) {
    // A run that never came to its kernel is of the one that was resolved for it.
    if let (Ok(resolved), true) = (&kernel.resolved, run.kernel.release.is_empty()) {
        run.kernel.release = resolved.release().into();
        run.kernel.sha256 = resolved.sha256().into();
    }
    if let Ok(resolved) = &kernel.resolved {
        run.kernel.digest = resolved.digest().map(Into::into);
    }
    run.kernel.arch = kernel.arch.name.into();
    run.kernel.name.clone_from(&kernel.name);
    run.kernel.spec.clone_from(&kernel.spec);
    run.invocation = None;
    run.package.clear();
    let elsewhere = run.shard.take().map(|shard| shard.elsewhere).unwrap_or_default();
    run.shard = pass.shard.map(|(index, count)| Shard { index, count, elsewhere });
    let mut vm = flags.vm.clone();
    vm.kernel = kernel.name_for_rerun().into_iter().collect();
    let machine = vm.words();
    for test in run.tests.iter_mut().filter(|test| test.status.is_failure()) {
        let entry = escape_entry(&test.name);
        let mut words = vec!["kernbed", "gate"];
        if flags.command.is_empty() {
            words.extend(["--suite", &run.suite, "-a", &entry]);
        }
        words.extend(machine.iter().map(String::as_str));
        if !flags.command.is_empty() {
            words.push("--");
            words.extend(flags.command.iter().map(String::as_str));
        }
        test.rerun = shlex::try_join(words).ok();
    }
}
