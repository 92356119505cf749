//! Runs the suites of a request on one of its kernels.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_kernels::arch::Arch;
use kernbed_messages::{Error, Result};
use kernbed_results::overview::github;
use kernbed_results::{Abort, Event, Kernel, List, Recorder, RunId, Selection};

use super::message::{Message, Post, panicked};
use crate::kernel::{NamedKernel, ReadyKernel};
use crate::kind::SuiteSettings;
use crate::options::{Options, Purpose};
use crate::plan::Plan;
use crate::request::{Request, RequestedSuite};
use crate::schedule::together::{self, Part};
use crate::seats::Seats;
use crate::suite::{Agent, Place, Suite};
use crate::{interrupts, schedule};

pub struct Turn<'a> {
    pub request: &'a Request,
    /// That of the kernel among the others.
    pub place: usize,
    pub kernel: &'a NamedKernel,
    /// `None` is the machine's own kernel. One that cannot be had is an error of each run on it.
    pub ready: Option<Result<ReadyKernel>>,
    pub seats: &'a Arc<Seats>,
    pub send: Post<'a>,
}

impl Turn<'_> {
    /// Those at these `places` of the request.
    pub fn run_suites(&self, places: Range<usize>) -> Result<()> {
        for (place, suite) in places.clone().zip(&self.request.suites[places]) {
            let id = RunId { kernel: self.place, suite: place, part: 0 };
            interrupts::caught().map_or(Ok(()), Err)?;
            match self.prepare(suite) {
                Ok((settings, parts)) => self.run_parts(id, &settings, &parts)?,
                Err(error) => {
                    self.begin(id, &suite.settings.name, None, Selection::default());
                    self.finish(
                        id,
                        Err(match error {
                            BuildError::DoesNotBuild(error) => Abort::DoesNotBuild(error),
                            BuildError::Other(error) => Abort::Other(error),
                        }),
                    );
                }
            }
            (self.send)(Message::SuiteEnded(id));
        }
        Ok(())
    }

    /// Runs the tests of each of `parts` apart, and then those of all together.
    fn run_parts(&self, first: RunId, settings: &SuiteSettings, parts: &[Suite]) -> Result<()> {
        let (mut ids, mut unfinished) = (Vec::new(), Vec::new());
        for (place, part) in parts.iter().enumerate() {
            let (id, selection) = (RunId { part: place, ..first }, self.selection(settings, &part.name)?);
            self.begin(id, &part.name, Some(part), selection.clone());
            match without_a_panic(|| self.run(id, settings, part, selection)) {
                Ok(part) if !part.remainder.is_empty() => {
                    ids.push(id);
                    unfinished.push(part);
                }
                ending => self.finish(id, ending.and_then(|_| Ok(part.programs.check_unchanged()?))),
            }
        }
        let ending = without_a_panic(|| together::run(&mut unfinished));
        for (id, part) in ids.into_iter().zip(unfinished) {
            let ending = ending.clone().and_then(|()| part.plan.suite.programs.check_unchanged());
            self.finish(id, ending.map_err(Abort::from));
        }
        Ok(())
    }

    fn kernel_if_ready(&self) -> Option<&ReadyKernel> {
        self.ready.as_ref()?.as_ref().ok()
    }

    /// The settings and the parts of `suite` for this kernel.
    fn prepare(&self, suite: &RequestedSuite) -> Result<(SuiteSettings, Vec<Suite>), BuildError> {
        let RequestedSuite { settings, prepared } = suite;
        if let Some(error) = self.request.unprepared.get(&settings.name) {
            return Err(error.clone().into());
        }
        let suits = |arch: &Arch| self.kernel_if_ready().is_none_or(|ready| ready.kernel.arch() == arch);
        if let Some((arch, parts)) = prepared.as_ref().filter(|(arch, _)| suits(arch)) {
            return Ok((settings.clone(), self.request.take_up(settings, arch, parts)?));
        }
        let has_no_kernel =
            || Error::usage("its settings depend on the kernel, and none is named").help("name one with -k");
        let ready = self.ready.clone().ok_or_else(has_no_kernel)??;
        let settings = settings.for_kernel(&self.kernel.name, &ready)?;
        let parts = self.request.prepare(&settings, ready.kernel.arch(), Some(&ready))?;
        Ok((settings, parts))
    }

    /// What the request, the files of `suite` and the expectations select of its `part`.
    fn selection(&self, suite: &SuiteSettings, part: &str) -> Result<Selection> {
        let mut selection = self.request.selection.clone();
        // A kernel that was not built has no tree to find a list in.
        if !matches!(self.ready, Some(Err(_))) {
            suite.add_lists(
                &mut selection,
                &self.request.settings,
                &self.kernel.name,
                self.kernel_if_ready(),
            )?;
        }
        self.kernel.expected.expectations.deny(part, &mut selection);
        Ok(selection)
    }

    fn begin(&self, id: RunId, suite: &str, part: Option<&Suite>, selection: Selection) {
        let mut run = self.request.blank_run(self.kernel, suite);
        if let Some(part) = part {
            (run.package, run.folder) =
                (part.package.clone(), github::path_in_the_repository(&part.dir.join(&part.root)));
        }
        if let Some(identity) = self.kernel_if_ready().map(ReadyKernel::identity) {
            run.kernel = Kernel { name: run.kernel.name, ..identity };
        }
        (self.send)(Message::Begun(id, Recorder::new(run, selection).into()));
    }

    fn finish(&self, id: RunId, ending: Result<(), Abort>) {
        // A tool that Ctrl-C has ended has not failed.
        let ending = ending.map_err(|abort| interrupts::caught().map_or(abort, Abort::Other));
        (self.send)(Message::Event(id, Event::Finished(ending)));
    }

    fn run(
        &self,
        id: RunId,
        suite: &SuiteSettings,
        part: &Suite,
        selection: Selection,
    ) -> Result<Part<'_>, Abort> {
        let ready = self.ready.clone().transpose();
        // Without a kernel, only a test binary can say which tests have not run.
        if let (Err(error), Agent::Command(_)) = (&ready, part.adapter.agent()) {
            return Err(error.clone().into());
        }
        let options = self.options(id, suite, part, selection)?;
        let mut vm = self.request.machine(self.kernel, Some((suite, part)))?;
        if let Ok(Some(ready)) = ready.clone() {
            vm.counter_files = ready.counter_files;
            vm = vm.resolved_kernel(ready.kernel);
        }
        let arch = vm.kernel.arch();
        if options.place == Place::ThisKernel && arch.is_foreign() {
            let error =
                Error::usage(format_args!("without a VM, tests run on {}, and not on {arch}", Arch::HOST));
            return Err(error.help("leave out --no-vm, or else --arch and vm.arch").into());
        }
        part.check_arch(&vm)?;
        let adapter =
            part.adapter.equip(&mut vm, &options.selection, options.place)?.unwrap_or(part.adapter.clone());
        let agent = match adapter.agent() {
            Agent::Own(agent) => agent,
            Agent::Command(linking) => (self.request.command_as_agent)(&vm, linking)?.into(),
        };
        let emit = move |event| (self.send)(Message::Event(id, event));
        let plan = Plan::new(Suite { adapter, ..part.clone() }, agent, options, vm, &emit)?;
        let ready = ready?;
        if plan.options.policy.only_lists {
            return Err(Abort::OnlyListed(Error::usage("--list runs no test")));
        }
        let lacks_btf = || ready.and_then(|it| Some(it.kernel.config()?.get("DEBUG_INFO_BTF").is_none()));
        if plan.options.policy.packets_dir.is_some() && lacks_btf() == Some(true) {
            return Err(Error::usage("--pcap needs a kernel with CONFIG_DEBUG_INFO_BTF")
                .help("leave it out, or name another")
                .into());
        }
        let remainder = schedule::run(&plan, &emit)?;
        Ok(Part { plan, remainder, emit: Box::new(emit) })
    }

    fn options(
        &self,
        id: RunId,
        suite: &SuiteSettings,
        part: &Suite,
        mut selection: Selection,
    ) -> Result<Options> {
        let (request, mut policy) = (self.request, self.request.policy_for(suite));
        let own_lists = suite.flags.run.lists.read(&part.dir)?;
        selection.extend(&own_lists, List::Deny);
        if !request.selection.is_restricted() {
            selection.extend(&own_lists, List::Allow);
        }
        // A command that reports many tests runs whole, so its failure may not be that of the test that is looked at.
        policy.fail_fast |= request.purpose == Purpose::Search && !part.adapter.reports_tests();
        if let Some((index, count)) = request.policy.shard {
            // Each suite starts with another shard, which evens the shards out.
            let turn = (id.kernel * request.suites.len() + id.suite + id.part) as u32;
            let turn = if request.purpose == Purpose::Show { 0 } else { turn % count };
            policy.shard = Some(((index - 1 + count - turn) % count + 1, count));
        }
        if policy.no_vm && self.kernel.spec.is_some() {
            return Err(Error::usage("the suite's flags choose this machine's kernel, and the gate another")
                .help("take --no-vm out of its flags"));
        }
        let place = if policy.no_vm || self.ready.is_none() {
            Place::ThisKernel
        } else if request.settings.flags.gdb {
            Place::DebuggedVm
        } else {
            Place::Vm
        };
        Ok(Options {
            selection,
            filters: suite.flags.filters.clone(),
            policy,
            purpose: request.purpose,
            place,
            expected: self.kernel.expected.clone(),
            seats: self.seats.clone(),
            kernel_name: self.kernel.name.clone(),
            kernel: self.kernel.word_for_rerun().map(Into::into),
            rerun: request.rerun.clone(),
            injector: self.kernel_if_ready().and_then(|ready| ready.injector.clone()),
            foreseen: self.kernel_if_ready().map(|ready| ready.foreseen.clone()).unwrap_or_default(),
        })
    }
}

fn without_a_panic<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(panicked().into()))
}
