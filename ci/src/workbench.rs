//! A source tree, the way to build it and the suites to run on it, which `validate` and `bisect` share.

use std::path::{Path, PathBuf};

use kernbed::internal::{SuiteKind, SuiteSettings};
use kernbed_build::internal::Clang;
use kernbed_results::Run;
use kernbed_vm::internal::{Cache, Entry, Recipe, Source, key, of_path, say};
use kernbed_vm::{Error, Result};

use crate::suites::{Driver, Flags, Orders, Side, Suite};

#[derive(Debug, clap::Args)]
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
}

/// The suites for a tree: those of the settings, or with no `kernbed.toml`, its own annotated cases.
pub fn driver(flags: Flags) -> Result<Driver> {
    let settings = crate::settings(&flags.vm)?;
    let own =
        SuiteSettings { kind: SuiteKind::Verify, tree: Some("{tree}".into()), ..SuiteSettings::default() };
    let fallback = settings.file.is_none().then_some(("verify", own));
    Driver::new(settings, flags, fallback)
}

pub struct Workbench {
    pub source: Source,
    pub cache: Cache,
    pub recipe: Recipe,
}

/// What has come of one content.
pub enum Trial {
    /// With the files that went into the kernel, if they are known.
    Ran(Vec<Run>, Option<Vec<String>>),
    DoesNotBuild(Error),
}

impl Workbench {
    pub fn open(tree: &Path, flags: &Flags) -> Result<Self> {
        let vm = crate::settings(&flags.vm)?.vm;
        let cache = Cache::open(&vm)?;
        Ok(Self { source: Source::open(&cache, tree, &vm.recipe)?, cache, recipe: vm.recipe })
    }

    /// Builds, from now on, what `driver`'s suites require.
    pub fn configure(&mut self, driver: &Driver, flags: BuildFlags) -> Result<()> {
        self.recipe = flags.apply(driver.recipe()?);
        Ok(())
    }

    /// Builds `content` and runs the suites on it. With `reuse`, a run that was kept stands in for a new one.
    pub fn try_out(
        &self,
        driver: &Driver,
        content: &str,
        name: &str,
        orders: Orders,
        reuse: bool,
    ) -> Result<Trial> {
        let mut side = Side {
            name: name.into(),
            spec: String::new(),
            kernel: Err(Error::infrastructure("it is not built")),
            tree: None,
            build: None,
        };
        let build = |side: &mut Side, in_place| -> Result<Result<Option<Entry>>> {
            match self.source.build(content, &self.recipe, name, in_place)? {
                Ok(build) => side.take(build, &self.source, content, in_place).map(Ok),
                Err(error) => Ok(Err(error)),
            }
        };
        let (mut runs, mut held) = (Vec::new(), build(&mut side, false)?);
        for suite in &driver.suites {
            let note = self.note_for(driver, suite, &side, content).filter(|_| reuse);
            if let Some(mut kept) = note.as_ref().and_then(|note| kernbed_results::read(note).ok()) {
                kept.runs.iter().for_each(|run| {
                    say(format_args!(
                        "{} on {name}: neither has changed, so their last run stands",
                        run.suite
                    ))
                });
                kept.runs.iter_mut().for_each(|run| driver.label(run, &side, orders));
                runs.extend(kept.runs);
                continue;
            }
            if held.is_ok() && suite.uses_the_tree() && side.tree.is_none() {
                held = build(&mut side, true)?;
            }
            if let Err(error) = held {
                return Ok(Trial::DoesNotBuild(error));
            }
            let new: Vec<_> = driver.run(suite, &side, orders)?.into_iter().map(|(run, _)| run).collect();
            // A failure may have been down to a file that has been mended since, and would then hide a regression.
            let is_sound = |run: &Run| {
                run.error.is_none() && (!run.failed() || suite.settings.kind == SuiteKind::Verify)
            };
            if let Some(note) = note.filter(|_| new.iter().all(is_sound)) {
                let _ = kernbed_results::write_atomically(
                    &note,
                    &serde_json::json!({ "format": kernbed_results::FORMAT, "runs": new }).to_string(),
                );
            }
            runs.extend(new);
        }
        Ok(Trial::Ran(runs, side.kernel.ok().and_then(|(kernel, _)| kernel.sources())))
    }

    /// Where a run is kept, beside its kernel, if all that it depends on is known.
    fn note_for(&self, driver: &Driver, suite: &Suite, side: &Side, content: &str) -> Option<PathBuf> {
        let inputs = match (&suite.fixed, suite.settings.kind) {
            (Some(binaries), SuiteKind::Kernbed) => {
                binaries.iter().map(|binary| of_path(&binary.program)).collect()
            }
            (None, SuiteKind::Verify)
                if suite.settings.tree.as_deref() == Some("{tree}") && suite.settings.build.is_empty() =>
            {
                format!("{content} {}", Clang::choose(None).ok()?.version)
            }
            _ => return None,
        };
        let (flags, lists) = (&driver.flags, [&suite.settings.allow, &suite.settings.deny]);
        if flags.allow.iter().chain(&flags.deny).any(|list| list.starts_with('@'))
            || lists.iter().any(|files| !files.is_empty())
        {
            return None;
        }
        let settings = format!("{:?}", (&driver.settings.vm, &flags.allow, &flags.deny));
        let files = driver
            .settings
            .file
            .iter()
            .cloned()
            .chain(std::env::current_exe().ok())
            .map(|file| of_path(&file));
        let (kernel, _) = side.kernel.as_ref().ok()?;
        Some(kernel.dir().join(format!(
            "run-{}.json",
            key([suite.name.clone(), inputs, settings].into_iter().chain(files))
        )))
    }
}
