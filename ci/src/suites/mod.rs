//! The suites of the settings, prepared once for all the kernels that they will run on.

mod flags;
mod label;
mod placeholders;
mod progress;
mod run;
pub mod targets;
pub mod typed;

use std::sync::Arc;

use kernbed_kernels::arch::Arch;
use kernbed_messages::{Error, Result};
use kernbed_results::gate::is_part_of;
use kernbed_runner::adapters::{self, Prepared, Tests};
use kernbed_runner::settings::{Settings, SuiteSettings};
use kernbed_runner::{Args, Seats};

pub use self::flags::Flags;
pub use self::label::label;
pub use self::placeholders::uses_the_tree;
use self::progress::Progress;
pub use self::progress::Screen;
pub use self::run::{Pass, SelectedRun};
use crate::kernel_names::NamedKernel;
use crate::needs::Needs;
use crate::verify::Verify;

/// A suite of the settings.
#[derive(Clone)]
pub struct ConfiguredSuite {
    pub settings: SuiteSettings,
    /// What it comes to, if that is the same on every kernel of one architecture.
    pub prepared: Option<Vec<Prepared>>,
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

    /// Whether they can run on `kernel` while they run on another. Neither a kernel nor a suite may have to be built
    /// for it, which would starve the other's tests, and no guest may be able to touch what another uses.
    pub fn can_share_the_host(&self, kernel: &NamedKernel) -> bool {
        let is_ready = matches!(&kernel.resolved, Some(Ok(resolved)) if resolved.arch() == self.arch);
        let mut vm = self.settings.vm.clone();
        if let Some(keys) = &kernel.vm {
            vm = keys.apply(vm, &self.settings.place(""));
        }
        // A suite that sets its own share of the host counts on having no other beside it.
        let flags_allow_it = |args: &Args| {
            let own = args.vm.apply(vm.clone());
            own.is_sealed() && args.jobs.is_none() && own.memory_mib == vm.memory_mib
        };
        let can_share = |part: &Prepared| match &part.tests {
            Tests::Adapter { .. } => {
                Args::of_suite(&part.flags, &part.dir).is_ok_and(|args| flags_allow_it(&args))
            }
            Tests::Annotated => Verify::of_suite(part).is_ok_and(|verify| flags_allow_it(&verify.args)),
            // It is its own runner, and knows of no other's guests.
            Tests::FirstRelease(_) => false,
        };
        let is_built = |suite: &ConfiguredSuite| suite.prepared.is_some() && suite.settings.tree.is_none();
        is_ready && self.all.iter().all(is_built) && self.prepared().all(can_share)
    }
}
