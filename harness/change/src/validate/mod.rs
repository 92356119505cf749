//! Builds a tree before and after a change, and compares the suites' results.

mod chance;
mod compiles;
mod error_paths;
mod failing_calls;
mod lines;
mod own_tests;
mod patches;
mod plan;
mod probe;
mod programs;
mod rounds;
mod rules;
mod series;
mod sides;
mod trial;
mod verdicts;

use std::path::PathBuf;

use kernbed_kernels::Checks;
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::text::one_line;
use kernbed_results::validation::Validation;
use kernbed_results::{Run, escape_entry};
use kernbed_runner::interrupts;
use kernbed_runner::settings::units::{parse_percent, parse_share};

use self::programs::Program;
use self::rounds::Rounds;
use self::rules::Rules;
use self::series::Series;
use self::trial::Trials;
use crate::diff::{Diff, LIMITS};
use crate::pick::Memory;
use crate::workbench::Workbench;

// A change, and what it is held to.
#[derive(clap::Args)]
pub struct ChangeFlags {
    /// The commit before the change
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Patch files, folders of them, or mailboxes
    #[arg(value_name = "PATCH")]
    patches: Vec<PathBuf>,
    /// Judge each patch or commit against the one before
    #[arg(long)]
    each: bool,
    /// Show the tests that would be tried, and build nothing
    #[arg(long, conflicts_with = "report_dir")]
    pub plan: bool,
    /// Run the tests that reach the change N times [default: 10, as far as 30 s go]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: Option<u32>,
    /// Make no allocation or copy fail
    #[arg(long)]
    no_inject: bool,
    /// Fail if a smaller part of the changed lines has run; 0 accepts a change that no test reaches
    #[arg(long, value_name = "PERCENT", value_parser = parse_share)]
    min_coverage: Option<f64>,
    /// Build the changed code without gcov's counters
    #[arg(long)]
    no_coverage: bool,
    /// Build both kernels without KASAN, lockdep, kmemleak and their like
    #[arg(long, conflicts_with = "debug")]
    no_checkers: bool,
    /// Fail if a case takes the verifier this many percent more instructions
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_growth: Option<f64>,
}

impl ChangeFlags {
    fn series(&self, bench: &Workbench) -> Result<Series> {
        let series = if self.patches.is_empty() {
            Series::of_own_changes(bench, self.base.as_deref())?
        } else {
            Series::of_patches(bench, self.base.as_deref(), &self.patches)?
        };
        if series.steps.is_empty() || series.last().id == series.base.content.id && !self.each {
            return Err(Error::usage(format_args!(
                "there is no change to validate since {}",
                series.base.title
            ))
            .help("give patches, or an earlier --base"));
        }
        say(format_args!("base: {}", one_line(&series.base.title)));
        for (number, step) in (1..).zip(&series.steps) {
            say(format_args!("patch {number}: {}", one_line(&step.title)));
        }
        Ok(series)
    }

    /// What `--plan` shows.
    pub fn plan(&self, bench: &mut Workbench) -> Result<String> {
        let series = self.series(bench)?;
        let diff = Diff::between(&series.base.content, series.last())?;
        let picks = plan::choose_suites(bench, &diff, &Memory::recall(&bench.source))?;
        Ok(plan::text_of(bench, picks.as_ref()))
    }

    /// Gives the judged runs, and notes all else in `validation`.
    pub fn validate(&self, bench: &mut Workbench, validation: &mut Validation) -> Result<Vec<Run>> {
        validation.architecture = bench.source.arch().name.into();
        let series = self.series(bench)?;
        validation.base.clone_from(&series.base.title);
        validation.patches = series.steps.iter().map(|step| step.title.clone()).collect();
        let diff = Diff::between(&series.base.content, series.last())?;
        let counts_lines = self.counts_lines(bench, &diff)?;

        let memory = Memory::recall(&bench.source);
        let picks = plan::choose_suites(bench, &diff, &memory)?;
        validation.picks = picks.iter().flat_map(|picks| plan::announce(picks, &diff)).collect();
        let are_the_trees_own = picks.is_some() || !bench.flags.targets.tests().is_empty();
        bench.plan_builds(&diff.before, &diff.after)?;
        let checks = if self.no_checkers { Checks::Injection } else { Checks::Checkers };
        bench.recipe.checks = bench.recipe.checks.max(checks);
        bench.recipe.options.extend(counts_lines.then(|| "GCOV_KERNEL".into()));
        plan::build_the_changed_lines(bench, &diff)?;
        plan::describe(bench, &diff, validation)?;

        let Self { repeat, min_coverage, max_growth, .. } = *self;
        let rules = Rules {
            has_own_suites: !are_the_trees_own,
            are_picked: picks.is_some() && !bench.request.selection.is_restricted(),
            counts_lines,
            injects: !self.no_inject,
            repeat,
            min_coverage,
            max_growth,
        };
        let rounds =
            Rounds::new(picks.unwrap_or_default().candidates, memory, &diff.before, bench.recipe.checks);
        let mut trials = Trials::begin(bench, [diff.before, diff.after], rounds, rules)?;
        let judged = &series.steps[if self.each { 0 } else { series.steps.len() - 1 }..];
        for (number, step) in (1..).zip(judged).take_while(|_| interrupts::caught().is_none()) {
            trials.try_out(
                &step.content,
                &if self.each { format!("patch-{number}") } else { "patched".into() },
            )?;
        }
        validation.picks.extend(trials.rounds.chosen.iter().filter_map(Program::as_pick));
        validation.changes = std::mem::take(&mut trials.changes);
        let mut runs = trials.into_runs();
        // The gate knows no suite that the settings do not name, and makes no call fail.
        let own = runs.iter_mut().filter(|run| are_the_trees_own || run.suite == error_paths::SUITE);
        for test in own.flat_map(|run| &mut run.tests).filter(|test| test.rerun.is_some()) {
            let words =
                ["kernbed", "validate"].into_iter().chain(bench.flags_for_a_rerun.iter().map(String::as_str));
            let entry = escape_entry(&test.name);
            test.rerun = shlex::try_join(words.chain(["-a", &entry])).ok();
        }
        Ok(runs)
    }

    fn counts_lines(&self, bench: &Workbench, diff: &Diff) -> Result<bool> {
        let (obstacle, remedy) = if !bench.recipe.command.is_empty() {
            ("build.command makes the kernel".to_owned(), "take that out of kernbed.toml")
        } else if diff.is_too_large {
            (format!("the change has more than {LIMITS}"), "validate a part of it, with a later --base")
        } else if self.no_coverage {
            ("--no-coverage is given".to_owned(), "leave out one of the two")
        } else {
            return Ok(true);
        };
        let text = format!("no lines are counted, as {obstacle}");
        if self.min_coverage > Some(0.0) {
            return Err(Error::usage(text).within("cannot heed --min-coverage").help(remedy));
        }
        say(text);
        Ok(false)
    }
}
