//! `kernbed validate`: builds a tree before and after a change, and compares the suites' results.

mod own_tests;
mod patches;
mod plan;
mod series;
mod trial;
mod verdicts;

use std::path::PathBuf;

use kernbed_change::{Diff, LIMITS};
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::text::one_line;
use kernbed_results::validation::Validation;
use kernbed_results::{Run, escape_entry};
use kernbed_runner::interrupts;

use self::series::Series;
use self::trial::{Rules, Trials};
use crate::build_flags::BuildFlags;
use crate::compare::{Growth, percent};
use crate::reporter::Reporter;
use crate::suites::Flags;
use crate::tree_suites::TargetFlags;
use crate::workbench::Workbench;

const NOTES: &str = "\
Patches go on top of --base, or of the tree as it is. With none, the change is the tree's own
commits and edits since --base, which by default is where its branch left its upstream, or else
HEAD. The tree is never written to. Unless flags or a kernbed.toml name the tests, those that suit
the change are picked from the tree's kselftests, KUnit suites and annotated BPF cases.

Exit status: 0 nothing got worse; 1 something did, the change does not build, or it is below
--min-coverage; 2 usage, or a patch does not apply; 3 not everything could run, or none of the
changed code was built.

Examples:
  kernbed validate --tree ~/linux                       what I have not pushed
  kernbed validate --tree ~/linux --base v6.12 fix.patch
  kernbed validate --tree ~/linux --kselftest prctl --min-coverage 80 --report-dir out
  kernbed validate --tree ~/linux --each --debug series.mbox";

/// Say what a change to a kernel's source breaks, what it fixes, and which of its lines were tested
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.hide(true).conflicts_with("tree")), mut_arg("gdb", |arg| arg.hide(true)))]
#[command(mut_arg("report_dir", |arg| arg.help("Write the reports here, with summary.txt for a cover letter and coverage.info for lcov")))]
pub struct Validate {
    /// The kernel's source
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    /// The commit before the change
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Patch files, folders of them, or mailboxes
    #[arg(value_name = "PATCH")]
    patches: Vec<PathBuf>,
    /// Judge each patch or commit against the one before
    #[arg(long)]
    each: bool,
    /// Fail if a smaller part of the changed lines has run
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    min_coverage: Option<f64>,
    /// Build the changed code without gcov's counters
    #[arg(long, conflicts_with = "min_coverage")]
    no_coverage: bool,
    #[command(flatten)]
    growth: Growth,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    build: BuildFlags,
}

fn share(text: &str) -> Result<f64, &'static str> {
    percent(text).ok().filter(|value| *value <= 100.0).ok_or("write a number from 0 to 100, as in 80")
}

impl Validate {
    pub fn run(self) -> Result<u8> {
        let arguments = std::env::args_os().skip(1).map(|word| word.display().to_string());
        let mut validation = Validation {
            command: ["kernbed".into()].into_iter().chain(arguments).collect(),
            ..Validation::default()
        };
        let mut reporter = Reporter::begin_with(self.flags.report_dir.clone(), Some(validation.clone()))?;
        let mut bench = Workbench::open(&self.tree, &self.flags)?;
        validation.architecture = bench.source.arch().name.into();
        let runs = self.validate(&mut bench, &mut validation)?;
        crate::kernels::leave(bench.source)?;
        reporter.validation = Some(validation);
        reporter.finish(&runs)
    }

    fn series(&self, bench: &Workbench) -> Result<Series> {
        let series = if self.patches.is_empty() {
            Series::of_own_changes(bench, self.base.as_deref(), &self.tree)?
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

    fn validate(&self, bench: &mut Workbench, validation: &mut Validation) -> Result<Vec<Run>> {
        let series = self.series(bench)?;
        validation.base.clone_from(&series.base.title);
        validation.patches = series.steps.iter().map(|step| step.title.clone()).collect();
        let diff = Diff::between(&series.base.content, series.last())?;
        let counts_lines = self.counts_lines(bench, &diff)?;

        let (suites, picks) = plan::suites(&diff, &self.targets, self.flags.clone())?;
        let are_the_trees_own = !picks.is_empty() || !self.targets.tests().is_empty();
        validation.picks = picks;
        let needs = suites.needs()?;
        let plain = self.build.clone().apply(needs.recipe.clone());
        bench.recipe = self.build.clone().apply(needs.recipe_between(&diff.before, &diff.after)?);
        bench.recipe.options.extend(counts_lines.then(|| "GCOV_KERNEL".into()));
        plan::build_the_changed_lines(bench, &diff)?;
        plan::describe(bench, &diff, &self.build.clone().apply(suites.settings.vm.recipe()), validation)?;

        let rules = Rules {
            plain,
            counts_lines,
            min_coverage: self.min_coverage,
            max_growth: self.growth.max_growth,
        };
        let mut trials = Trials::begin(bench, suites, &series.base.content, rules)?;
        let judged = &series.steps[if self.each { 0 } else { series.steps.len() - 1 }..];
        for (number, step) in (1..).zip(judged).take_while(|_| interrupts::caught().is_none()) {
            trials.try_out(
                &step.content,
                &if self.each { format!("patch-{number}") } else { "patched".into() },
            )?;
        }
        validation.changes = trials.changes;
        if are_the_trees_own {
            rerun_through(&validation.command, &mut trials.runs);
        }
        Ok(trials.runs)
    }

    fn counts_lines(&self, bench: &Workbench, diff: &Diff) -> Result<bool> {
        let (obstacle, remedy) = if !bench.recipe.command.is_empty() {
            ("build.command makes the kernel".to_owned(), "take that out of kernbed.toml")
        } else if diff.is_too_large {
            (format!("the change has more than {LIMITS}"), "validate a part of it, with a later --base")
        } else {
            return Ok(!self.no_coverage);
        };
        let text = format!("no lines are counted, as {obstacle}");
        if self.min_coverage.is_some() {
            return Err(Error::usage(text).within("cannot heed --min-coverage").help(remedy));
        }
        say(text);
        Ok(false)
    }
}

/// The gate knows no suite that the settings do not name, so a failure of one is run again by this `command`.
fn rerun_through(command: &[String], runs: &mut [Run]) {
    // It is not to write over the reports of the whole.
    let is_of_reports = |place: usize| {
        command[place].starts_with("--report-dir") || place > 0 && command[place - 1] == "--report-dir"
    };
    let words: Vec<_> =
        (0..command.len()).filter(|place| !is_of_reports(*place)).map(|place| &command[place][..]).collect();
    for test in runs.iter_mut().flat_map(|run| &mut run.tests).filter(|test| test.rerun.is_some()) {
        let entry = escape_entry(&test.name);
        test.rerun = shlex::try_join(words.iter().copied().chain(["-a", &entry])).ok();
    }
}
