//! What is to be run: kernels, suites, a selection and a policy. Every command and every test binary makes one.

use std::collections::BTreeMap;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::{BuildError, Content, Recipe};
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::gate::suite_of;
use kernbed_results::text::{did_you_mean, nearest};
use kernbed_results::{Kernel, Run, Selection, Shard};
use kernbed_vm::Vm;

use crate::agent_file::AgentFile;
use crate::builds::LastBuild;
use crate::kernel::{NamedKernel, ReadyKernel};
use crate::kind::SuiteSettings;
use crate::options::{Purpose, Rerun};
use crate::settings::{Policy, Settings};
use crate::suite::{Agent, Linking, Suite};

#[derive(Clone)]
pub struct Request {
    pub settings: Settings,
    pub kernels: Vec<NamedKernel>,
    pub suites: Vec<RequestedSuite>,
    /// The names of the suites, or of their parts, that are wanted. With none, all are.
    pub suite_names: Vec<String>,
    /// It adds to the lists of each suite. If it allows any test, it stands in the place of a suite's `allow`.
    pub selection: Selection,
    /// It beats that of each suite, which beats that of the settings.
    pub policy: Policy,
    pub purpose: Purpose,
    pub command_as_agent: CommandAsAgent,
    pub rerun: Rerun,
    pub last_build: LastBuild,
    /// Why each of these suites could not be prepared. That is an error of its runs, and the other suites run.
    pub unprepared: BTreeMap<String, Error>,
}

/// Gives a build of the `kernbed` command that the guests of a machine can run.
pub type CommandAsAgent = fn(&Vm, Linking) -> Result<AgentFile>;

#[derive(Clone)]
pub struct RequestedSuite {
    pub settings: SuiteSettings,
    /// What it comes to, if that is the same on every kernel of this architecture.
    pub prepared: Option<(&'static Arch, Vec<Suite>)>,
}

impl RequestedSuite {
    /// Those of its parts that have been prepared.
    pub fn parts(&self) -> &[Suite] {
        self.prepared.as_ref().map_or(&[], |(_, parts)| parts)
    }
}

impl Request {
    /// One that has no kernel and no suite yet.
    pub fn new(settings: Settings, purpose: Purpose, command_as_agent: CommandAsAgent, rerun: Rerun) -> Self {
        let (kernels, suites, suite_names, selection, policy, last_build, unprepared) = Default::default();
        Self {
            settings,
            kernels,
            suites,
            suite_names,
            selection,
            policy,
            purpose,
            command_as_agent,
            rerun,
            last_build,
            unprepared,
        }
    }

    /// Adds those of `suites` that are wanted, and builds the ones that need no kernel for that. They are built for
    /// this machine's architecture if any of the kernels may need that.
    pub fn add_suites(&mut self, suites: Vec<SuiteSettings>) -> Result<()> {
        self.add(suites)?;
        self.unprepared.pop_first().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The same, where a suite that cannot be prepared is an error only if no other can.
    pub fn add_suites_that_build(&mut self, suites: Vec<SuiteSettings>) -> Result<()> {
        self.add(suites)?;
        let last = (self.unprepared.len() == self.suites.len()).then(|| self.unprepared.pop_last()).flatten();
        self.unprepared.values().for_each(|error| say(format_args!("error: {error}")));
        last.map_or(Ok(()), |(_, error)| Err(error))
    }

    fn add(&mut self, mut suites: Vec<SuiteSettings>) -> Result<()> {
        let names: Vec<_> = suites.iter().map(|suite| suite.name.clone()).collect();
        let unknown = |wanted: &str| {
            Error::usage(format_args!("there is no suite called {wanted}"))
                .details(nearest(wanted, names.iter().map(String::as_str)).map(did_you_mean))
                .help(format_args!("there are: {}", names.join(", ")))
        };
        if let Some(wanted) = self.suite_names.iter().find(|it| suite_of(it, &names).is_none()) {
            return Err(unknown(wanted));
        }
        if !self.suite_names.is_empty() {
            suites
                .retain(|suite| self.suite_names.iter().any(|it| suite_of(it, &names) == Some(&suite.name)));
        }
        let vm = &self.settings.vm;
        let of_kernels = self.kernels.iter().map(|kernel| kernel.in_machine(vm).kernel.arch());
        let arch = of_kernels.min_by_key(|arch| arch.is_foreign()).unwrap_or(vm.kernel.arch());
        for settings in suites {
            let prepared = (!settings.depends_on_the_kernel()).then(|| self.prepare(&settings, arch, None));
            let parts = prepared.transpose().unwrap_or_else(|error| {
                self.unprepared.insert(settings.name.clone(), error.into());
                None
            });
            let is_no_part = |wanted: &&String| {
                suite_of(wanted, &names) == Some(&settings.name)
                    && **wanted != settings.name
                    && parts.as_ref().is_some_and(|parts| parts.iter().all(|part| part.name != **wanted))
            };
            if let Some(wanted) = self.suite_names.iter().find(is_no_part) {
                return Err(unknown(wanted));
            }
            self.suites.push(RequestedSuite { settings, prepared: parts.map(|parts| (arch, parts)) });
        }
        Ok(())
    }

    /// Those parts of `suite` that are wanted.
    pub(crate) fn prepare(
        &self,
        suite: &SuiteSettings,
        arch: &'static Arch,
        kernel: Option<&ReadyKernel>,
    ) -> Result<Vec<Suite>, BuildError> {
        self.last_build.build((suite, &self.settings), arch.name, || self.wanted_parts(suite, arch, kernel))
    }

    /// The same for one that has been prepared for `arch`, and is about to run.
    pub(crate) fn take_up(
        &self,
        suite: &SuiteSettings,
        arch: &'static Arch,
        parts: &[Suite],
    ) -> Result<Vec<Suite>, BuildError> {
        self.last_build.still_or_again((suite, &self.settings), (arch.name, parts), || {
            self.wanted_parts(suite, arch, None)
        })
    }

    /// Whether one suite's build may spoil another's, so that the two must not run at one time.
    pub(crate) fn has_rival_builds(&self) -> bool {
        let builds =
            Vec::from_iter(self.suites.iter().filter_map(|suite| suite.settings.build_in_the_project()));
        builds.windows(2).any(|pair| pair[0] != pair[1])
    }

    fn wanted_parts(
        &self,
        suite: &SuiteSettings,
        arch: &'static Arch,
        kernel: Option<&ReadyKernel>,
    ) -> Result<Vec<Suite>, BuildError> {
        let mut parts = suite.prepare(&self.settings, arch, kernel)?;
        if !self.suite_names.is_empty() && !self.suite_names.contains(&suite.name) {
            parts.retain(|part| self.suite_names.contains(&part.name));
        }
        Ok(parts)
    }

    /// The settings' way to build a kernel, with what the suites require of it whatever its source is. That is what any
    /// of their tests requires, so that every selection gets the same kernel.
    pub fn recipe(&self) -> Recipe {
        let mut recipe = self.settings.vm.recipe();
        for suite in &self.suites {
            recipe.options.extend(suite.settings.keys.kernel_options().iter().map(|option| (*option).into()));
            for part in suite.parts() {
                if let Agent::Own(agent) = part.adapter.agent() {
                    agent.add_requirements(&mut recipe);
                }
            }
        }
        recipe
    }

    /// The same for the kernels on both sides of a change, whose own tests say there what they need.
    pub fn recipe_between(&self, before: &Content, after: &Content) -> Result<Recipe> {
        let mut recipe = self.recipe();
        for tests in self.suites.iter().filter_map(|suite| suite.settings.keys.in_tree()) {
            tests.add_needs(before, after, &mut recipe)?;
        }
        Ok(recipe)
    }

    /// The run of the suite of this name on `kernel`, before anything is known of either.
    pub fn blank_run(&self, kernel: &NamedKernel, suite: &str) -> Run {
        let spec = kernel.spec.as_ref().map(|spec| spec.written.clone()).unwrap_or_default();
        let arch = kernel.in_machine(&self.settings.vm).kernel.arch().name.into();
        Run {
            suite: suite.into(),
            kernel: Kernel { name: kernel.name.clone(), spec, arch, ..Kernel::default() },
            shard: self.policy.shard.map(|(index, count)| Shard { index, count, elsewhere: Vec::new() }),
            ..Run::default()
        }
    }

    /// The policy that holds for `suite`.
    pub fn policy_for(&self, suite: &SuiteSettings) -> Policy {
        self.policy.over(&suite.flags.run.policy).over(&self.settings.tests)
    }

    /// The machine for `kernel`, with the flags of a suite and its folder, if there is one.
    pub(crate) fn machine(
        &self,
        kernel: &NamedKernel,
        suite: Option<(&SuiteSettings, &Suite)>,
    ) -> Result<Vm> {
        let mut vm = self.settings.vm_before_flags.clone();
        if let Some(keys) = &kernel.keys {
            vm = keys.apply(vm, &self.settings.place("")).with_env()?;
        }
        if let Some((suite, part)) = suite {
            vm = suite.flags.run.vm.keys.apply(vm, &part.dir);
            vm.in_reach.extend(part.inputs.iter().cloned().chain([self.settings.place("")]));
        }
        Ok(kernel.in_machine(&self.settings.flags.apply(vm)))
    }
}
