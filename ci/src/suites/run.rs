//! Hands the suites to the runner, for one kernel.

use std::num::NonZeroU32;
use std::time::Instant;

use kernbed_change::kselftests::Installed;
use kernbed_kernels::BuildError;
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::gate::{Baseline, Expectations, Kind};
use kernbed_results::overview::tally;
use kernbed_results::{Abort, AbortKind, Run, Selection};
use kernbed_runner::adapters::{Prepared, Tests};
use kernbed_runner::settings::SuiteSettings;
use kernbed_runner::{Args, Events, GateOptions, Plan, RunError, interrupts};
use kernbed_vm::Vm;

use super::{ConfiguredSuite, Suites, label, placeholders, targets};
use crate::kernels::KernelUnderTest;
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

/// A run, and what the flags and the lists have selected for it.
pub struct SelectedRun {
    pub run: Run,
    pub selection: Selection,
    /// Its tests are in the kernel's source, and that is at fault for its error.
    pub does_not_build: bool,
}

impl Suites {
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
