//! Runs the suites that the settings name, on one kernel after another.
//!
//! Each suite is a process that takes a test binary's flags and leaves a `results.json`: the binary
//! itself, `kernbed verify`, or `kernbed foreign` around someone else's program.

mod cargo;
pub mod foreign;
mod prepare;
mod process;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use kernbed::internal::{Settings, SuiteKind, SuiteSettings, VmFlags};
use kernbed_results::gate::{Baseline, Expectations, Kind};
use kernbed_results::{Mode, Run, Selection, Shard, escape_entry};
use kernbed_vm::internal::{Kernel, Recipe, say};
use kernbed_vm::{Error, Result};

pub use self::prepare::Prepared;
pub use self::process::interruption;

/// What the runner's errors start with when the lists leave it nothing to do.
const NOTHING_SELECTED: &str = "the selection leaves no";

#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// Run only this suite of kernbed.toml
    #[arg(long, value_name = "NAME")]
    pub suite: Vec<String>,
    /// Run only these: a comma list of TEST[/SUBTEST] globs, or @FILE
    #[arg(short, long, value_name = "LIST")]
    pub allow: Vec<String>,
    /// Leave these out
    #[arg(short, long, value_name = "LIST")]
    pub deny: Vec<String>,
    /// VMs side by side [default: as many as suit this machine]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Write results.json, junit.xml, results.ktap, report.html and summary.md here
    #[arg(long, value_name = "DIR")]
    pub report_dir: Option<PathBuf>,
    #[command(flatten)]
    pub vm: VmFlags,
}

/// A kernel to run the suites on.
pub struct Side {
    /// What expectations and reports call it.
    pub name: String,
    /// What the user called it.
    pub spec: String,
    /// It, and what to pass to `-k` for it.
    pub kernel: Result<(Kernel, Option<OsString>)>,
    /// What `{tree}` and `{build}` stand for.
    pub tree: Option<PathBuf>,
    pub build: Option<PathBuf>,
}

/// What one run of the suites is told, beyond the flags.
#[derive(Clone, Copy, Default)]
pub struct Orders<'a> {
    pub expectations: Option<&'a Expectations>,
    pub baseline: Option<&'a Baseline>,
    pub shard: Option<(u32, u32)>,
    /// Run each test this often, and retry none.
    pub repeat: Option<u32>,
}

/// A suite of the settings.
pub struct Suite {
    /// Empty for the one that stands in when there are none.
    pub name: String,
    pub settings: SuiteSettings,
    /// What it comes to, if that is the same on every kernel.
    pub fixed: Option<Vec<Prepared>>,
}

pub struct Driver {
    pub settings: Settings,
    pub flags: Flags,
    pub suites: Vec<Suite>,
    /// How many suites have been run. Each starts with another shard, which evens the shards out.
    turn: std::cell::Cell<u32>,
}

impl Driver {
    /// Builds the suites that need no kernel for that. `fallback` is for settings that name none.
    pub fn new(
        mut settings: Settings,
        flags: Flags,
        fallback: Option<(&str, SuiteSettings)>,
    ) -> Result<Self> {
        let mut named = std::mem::take(&mut settings.suites);
        if named.is_empty() {
            let (name, suite) = fallback
                .unwrap_or(("", SuiteSettings { cargo: Some(Vec::new()), ..SuiteSettings::default() }));
            named.push((name.into(), suite));
        }
        let is_part = |wanted: &str, name: &str| {
            name.is_empty()
                || wanted == name
                || wanted.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'))
        };
        let all: Vec<_> = named.iter().map(|(name, _)| name.clone()).collect();
        let unknown = |wanted: &str| {
            Error::usage(format_args!("there is no suite called {wanted}"))
                .help(format_args!("kernbed.toml has: {}", all.join(", ")))
        };
        if let Some(wanted) = flags.suite.iter().find(|wanted| !all.iter().any(|name| is_part(wanted, name)))
        {
            return Err(unknown(wanted));
        }
        named.retain(|(name, _)| {
            flags.suite.is_empty() || flags.suite.iter().any(|wanted| is_part(wanted, name))
        });
        flags.selection(&[], &[])?;

        let mut driver = Self { settings, flags, suites: Vec::new(), turn: 0.into() };
        for (name, settings) in named {
            let mut suite = Suite { name, settings, fixed: None };
            if !suite.depends_on_the_kernel() {
                let prepared = driver.prepare(&suite, None)?;
                if prepared.is_empty() {
                    return Err(unknown(&driver.flags.suite.join(" or ")));
                }
                suite.fixed = Some(prepared);
            }
            driver.suites.push(suite);
        }
        Ok(driver)
    }

    /// The settings' way to build a kernel, with all that the suites require of it.
    pub fn recipe(&self) -> Result<Recipe> {
        let mut recipe = self.settings.vm.recipe.clone();
        for prepared in self
            .suites
            .iter()
            .flat_map(|suite| suite.fixed.iter().flatten())
            .filter(|prepared| prepared.kind == SuiteKind::Kernbed)
        {
            let [options, modules] = prepared.requirements()?;
            recipe.options.extend(options);
            recipe.modules.extend(modules);
        }
        Ok(recipe)
    }

    /// A run for each binary of each suite, and what selected its tests.
    pub fn run_all(&self, side: &Side, orders: Orders) -> Result<Vec<(Run, Selection)>> {
        let mut runs = Vec::new();
        for suite in &self.suites {
            runs.extend(self.run(suite, side, orders)?);
        }
        // The flags' entries go to every suite, and need match in only one.
        for entry in self.flags.selection(&[], &[])?.stale(std::iter::empty()) {
            if runs.iter().any(|(run, _)| !run.unmatched.iter().any(|stale| stale == entry)) {
                runs.iter_mut().for_each(|(run, _)| run.unmatched.retain(|stale| stale != entry));
            }
        }
        Ok(runs)
    }

    /// An error here is the user's. Any other ends only a run, and is in that.
    pub fn run(&self, suite: &Suite, side: &Side, orders: Orders) -> Result<Vec<(Run, Selection)>> {
        let failed = |name: &str, error: &Error| Run {
            suite: name.into(),
            error: Some(error.to_string()),
            ..Run::default()
        };
        let prepared = match (&suite.fixed, &side.kernel) {
            (Some(fixed), _) => Ok(fixed.clone()),
            (None, Ok(_)) => self.prepare(suite, Some(side)),
            (None, Err(error)) => Err(error.clone()),
        };
        let mut runs = Vec::new();
        for prepared in prepared.as_deref().unwrap_or_default() {
            let (start, (lists, selection)) = match self.lists(suite, prepared, side, orders) {
                // A kernel that was not built has no tree to find a list in.
                Err(_) if side.kernel.is_err() => (Instant::now(), Default::default()),
                lists => (Instant::now(), lists?),
            };
            let run = side.kernel.as_ref().map_err(Clone::clone).and_then(|(_, spec)| {
                self.execute(prepared, spec.as_deref(), &side.name, self.words(suite, lists, orders))
            });
            let mut run = run.unwrap_or_else(|error| failed(&prepared.name, &error));
            if prepared.kind == SuiteKind::Tap {
                foreign::split_up(&mut run, &selection);
            }
            let is_empty = run.error.as_ref().is_some_and(|error| error.starts_with(NOTHING_SELECTED))
                || run.tests.is_empty() && run.error.is_none() && orders.shard.is_none();
            let has_vanished = is_empty
                && orders.baseline.is_some_and(|baseline| baseline.has_any(&prepared.name, &selection));
            if has_vanished {
                run.error = None;
            }
            if !is_empty || has_vanished || self.flags.allow.is_empty() {
                say(format_args!(
                    "{} on {}: {} in {:.1} s",
                    prepared.name,
                    side.name,
                    kernbed_results::overview::tally(&run),
                    start.elapsed().as_secs_f64()
                ));
                runs.push((Run { suite: prepared.name.clone(), ..run }, selection));
            }
        }
        runs.extend(prepared.err().map(|error| (failed(&suite.name, &error), Selection::default())));
        runs.iter_mut().for_each(|(run, _)| self.label(run, side, orders));
        Ok(runs)
    }

    /// Makes a run tell of this side, this shard and this command.
    pub fn label(&self, run: &mut Run, side: &Side, orders: Orders) {
        (run.kernel.name, run.kernel.spec, run.invocation) = (side.name.clone(), side.spec.clone(), None);
        run.package.clear();
        let elsewhere = run.shard.take().map(|shard| shard.elsewhere).unwrap_or_default();
        run.shard = orders.shard.map(|(index, count)| Shard { index, count, elsewhere });
        // A kernel that was built from patches has no name that would bring it back, but its folder.
        let built =
            side.kernel.as_ref().ok().and_then(|(_, spec)| spec.as_ref()).filter(|_| side.spec.is_empty());
        let kernel = built
            .map(|dir| dir.display().to_string())
            .or(Some(side.spec.clone()).filter(|spec| !spec.is_empty()));
        let mut flags = self.flags.vm.clone();
        flags.kernel = kernel.map(Into::into).into_iter().collect();
        for test in run.tests.iter_mut().filter(|test| test.rerun.is_some()) {
            let words = ["kernbed", "gate", "--suite", &run.suite, "-a", &escape_entry(&test.name)]
                .map(String::from)
                .into_iter()
                .chain(flags.words());
            test.rerun = shlex::try_join(words.collect::<Vec<_>>().iter().map(String::as_str)).ok();
        }
    }

    /// The flags that select a suite's tests, and what they select.
    fn lists(
        &self,
        suite: &Suite,
        prepared: &Prepared,
        side: &Side,
        orders: Orders,
    ) -> Result<(Vec<String>, Selection)> {
        let files = |names: &[String]| -> Result<Vec<String>> {
            let paths = names
                .iter()
                .map(|name| Ok((name, self.settings.place(&prepare::fill_in(name, Some(side))?))));
            // Most kernels have no list of their own.
            let wanted = paths
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .filter(|(name, path)| !name.contains("{kernel}") || path.exists());
            Ok(wanted.map(|(_, path)| format!("@{}", path.display())).collect())
        };
        let expected = |kind| {
            orders
                .expectations
                .map(|expectations| expectations.as_lists(&prepared.name, kind))
                .unwrap_or_default()
        };
        let allow = if self.flags.allow.is_empty() { files(&suite.settings.allow)? } else { Vec::new() };
        let deny = [files(&suite.settings.deny)?, expected(Kind::Deny)].concat();
        let selection = self.flags.selection(&allow, &deny)?;

        let mut known = [expected(Kind::Fail), expected(Kind::Flaky)].concat();
        let mut lists = vec![
            (
                "--allow",
                self.flags.allow.iter().chain(&allow).map(|list| absolute_list(list)).collect::<Vec<_>>(),
            ),
            ("--deny", self.flags.deny.iter().chain(&deny).map(|list| absolute_list(list)).collect()),
        ];
        if prepared.kind == SuiteKind::Tap {
            // To the runner the command is one test, and what it reports are subtests.
            known = known.into_iter().flat_map(|entry| [format!("*/{entry}"), entry]).collect();
            lists.clear();
        }
        lists.push(("--known-failure", known));
        Ok((
            lists
                .into_iter()
                .flat_map(|(flag, values)| values.into_iter().map(move |value| format!("{flag}={value}")))
                .collect(),
            selection,
        ))
    }

    fn words(&self, suite: &Suite, mut words: Vec<String>, orders: Orders) -> Vec<String> {
        // A failure is called one only when a fresh VM has shown it again.
        words.push(format!(
            "--retries={}",
            if orders.repeat.is_some() { 0 } else { self.settings.retries().max(1) }
        ));
        words.extend(orders.repeat.map(|count| format!("--repeat={count}")));
        // A TAP command runs whole, so its failure may not be that of the test that is repeated.
        words.extend(
            (orders.repeat.is_some() && suite.settings.kind != SuiteKind::Tap).then(|| "--fail-fast".into()),
        );
        words.extend(self.flags.jobs.map(|count| format!("--jobs={count}")));
        words.extend(suite.settings.timeout.map(|limit| format!("--timeout={}", limit.as_secs_f64())));
        let turn = self.turn.replace(self.turn.get() + 1);
        words.extend(orders.shard.map(|(index, count)| {
            format!("--shard={}/{count}", (index - 1 + count - turn % count) % count + 1)
        }));
        words
    }
}

/// A suite may run in another folder.
fn absolute_list(list: &str) -> String {
    list.strip_prefix('@')
        .and_then(|file| std::path::absolute(file).ok())
        .map_or(list.into(), |file| format!("@{}", file.display()))
}

impl Flags {
    pub fn selection(&self, allow: &[String], deny: &[String]) -> Result<Selection> {
        let mut selection = Selection::default();
        let mut lists = self
            .allow
            .iter()
            .chain(allow)
            .map(|list| (true, list))
            .chain(self.deny.iter().chain(deny).map(|list| (false, list)));
        lists.try_for_each(|(allows, list)| selection.add(allows, Mode::Glob, list)).map_err(Error::usage)?;
        Ok(selection)
    }

    /// Whether they leave out some of the tests of a suite that is run.
    pub fn narrow(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty()
    }
}
