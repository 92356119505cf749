//! Builds and tests one change, and holds it against the kernel before it.

use kernbed_kernels::{BuildError, Content, Recipe};
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::gate::{compare, judge_plainly};
use kernbed_results::text::one_line;
use kernbed_results::validation::Change;
use kernbed_results::{Abort, Recorded, Run};
use kernbed_runner::RequestedSuite;

use super::own_tests::run_without_the_fix;
use super::verdicts::{broken_build, error_run, has_a_pass, too_little_coverage};
use crate::coverage::{Reached, Survey, Tally, builds_any_of, compile_with_unchanged_options};
use crate::diff::Diff;
use crate::tree_suites::boot_suite;
use crate::workbench::{Built, Reuse, Workbench};

/// What every change of a series is held to.
pub struct Rules {
    /// The recipe with no option added for the change, or for the tree's tests.
    pub plain: Recipe,
    pub counts_lines: bool,
    pub min_coverage: Option<f64>,
    pub max_growth: Option<f64>,
}

pub struct Trials<'a, 'b> {
    bench: &'a mut Workbench<'b>,
    rules: Rules,
    /// The last kernel that was built, and the last runs that came to their end.
    before: Built,
    runs_before: Vec<Run>,
    /// All that there are so far.
    pub runs: Vec<Run>,
    pub changes: Vec<Change>,
}

fn run_all(bench: &mut Workbench, kernel: &mut Built, reuse: Reuse) -> Result<Vec<Recorded>, BuildError> {
    let (mut runs, tests) = (Vec::new(), kernel.content.clone());
    for suite in bench.request.suites.clone() {
        runs.extend(bench.run(&suite, kernel, &tests, reuse)?);
    }
    Ok(runs)
}

/// A change may mend the very code that an option was turned on for.
fn build_base(bench: &Workbench, base: &Content) -> Result<Built, BuildError> {
    match bench.build(base, "base") {
        Err(BuildError::DoesNotBuild(_)) if !bench.recipe.conditions.is_empty() => {
            say(
                "the base does not build with the options that were turned on for the change, so it goes without them",
            );
            Built::by(&Recipe { conditions: Vec::new(), ..bench.recipe.clone() }, base, "base")
        }
        result => result,
    }
}

impl<'a, 'b> Trials<'a, 'b> {
    /// Builds and tests the `base`.
    pub fn begin(bench: &'a mut Workbench<'b>, base: &Content, rules: Rules) -> Result<Self> {
        let tried = build_base(bench, base)
            .and_then(|mut built| Ok((run_all(bench, &mut built, Reuse::Allowed)?, built)));
        let (runs, before) = match tried {
            Err(BuildError::DoesNotBuild(error)) => return Err(error.within("cannot build the base")),
            result => result?,
        };
        let runs_before: Vec<_> = runs.into_iter().map(|it| it.run).collect();
        if !runs_before.is_empty()
            && runs_before.iter().all(|run| run.error.is_none())
            && !has_a_pass(&runs_before)
        {
            say("warning: no test passes on the base, so none can regress");
        }
        let runs = runs_before.iter().map(|run| Run { findings: Some(Vec::new()), ..run.clone() }).collect();
        Ok(Self { bench, rules, before, runs_before, runs, changes: Vec::new() })
    }

    /// Judges `after`, whose kernel is to be called `name`, against the last content that was built.
    pub fn try_out(&mut self, after: &Content, name: &str) -> Result<()> {
        match self.judge(&Diff::between(&self.before.content, after)?, name) {
            Err(BuildError::DoesNotBuild(error)) => self.runs.push(broken_build("build", name, &error)),
            result => result?,
        }
        Ok(())
    }

    fn judge(&mut self, diff: &Diff, name: &str) -> Result<(), BuildError> {
        let unfixed = run_without_the_fix(self.bench, &mut self.before, diff)?;
        let mut built = self.build(diff, name)?;
        let (mut runs, mut broken) = (Vec::new(), Vec::new());
        for Recorded { run, abort, .. } in run_all(self.bench, &mut built, Reuse::Never)? {
            let has_built_before =
                !self.runs_before.iter().any(|old| old.suite == run.suite && old.error.is_some());
            if let Some(Abort::DoesNotBuild(error)) = abort.filter(|_| has_built_before) {
                broken.push(broken_build("build", name, &error));
            }
            runs.push(run);
        }
        let touched_names = diff.touched_names();
        let own_tests =
            unfixed.iter().flat_map(|it| it.own_tests(&self.runs_before, &runs, &touched_names)).collect();

        compare(&mut self.runs_before, &mut runs, self.rules.max_growth)?;
        if runs.iter().all(|run| run.error.is_none()) {
            self.runs_before.clone_from(&runs);
            if runs.is_empty() && !self.bench.request.selection.is_restricted() {
                // A later patch of the series brings the tests.
                let suite = RequestedSuite { settings: boot_suite(), prepared: None };
                let booted = self.bench.run(&suite, &mut built, &diff.after, Reuse::Never)?;
                runs.extend(booted.into_iter().map(|it| judge_plainly(it.run)));
            }
            let has_got_worse = runs.iter().flat_map(|run| run.findings.iter().flatten()).any(|it| it.blocks);
            if !has_a_pass(&runs) && !has_got_worse {
                runs.push(error_run("validation", name, "no test passed, so it has shown nothing".into()));
            }
        }
        self.runs.extend(runs.into_iter().chain(broken.into_iter().take(1)));
        let mut change = Change { kernel: name.into(), own_tests, ..Change::default() };
        match built.tally.take() {
            Some(tally) => {
                self.judge_lines(Reached::of(diff, &tally)?, &mut change);
                match compile_with_unchanged_options(diff, tally.survey(), &self.rules.plain) {
                    Err(BuildError::DoesNotBuild(error)) => {
                        let error =
                            error.detail("That is without the options that were turned on for the change.");
                        self.runs.push(broken_build("build without added options", name, &error));
                    }
                    result => result?,
                }
            }
            None if self.rules.min_coverage.is_some() => {
                self.runs.push(error_run(
                    "coverage",
                    name,
                    "the patch is too large for its lines to be counted".into(),
                ));
            }
            None => {}
        }
        self.changes.push(change);
        self.before = built;
        Ok(())
    }

    /// The kernel after `diff`, with a tally if its lines can be looked at.
    fn build(&mut self, diff: &Diff, name: &str) -> Result<Built, BuildError> {
        let (Workbench { source, recipe, .. }, content) = (&*self.bench, &diff.after);
        let Some(config) = source.configuration(&content.id, recipe)? else {
            return self.bench.build(content, name);
        };
        if diff.is_too_large {
            let build = source.build(&content.id, recipe, name, true)?;
            if !builds_any_of(
                &build.folder().unwrap_or_default(),
                &source.check_out(&content.id)?,
                &diff.paths,
            ) {
                self.runs.push(nothing_built(name, "add its options with --fragment"));
            }
            return Ok(Built::new(content, recipe, name, build));
        }
        let (build, survey) = Survey::take(diff, recipe, config, name, self.rules.counts_lines)?;
        let mut built = Built::new(content, &survey.recipe, name, build);
        built.tally = Some(Tally::new(survey, source.cache())?);
        Ok(built)
    }

    fn judge_lines(&mut self, reached: Reached, change: &mut Change) {
        (change.files, change.remarks) = (reached.files, reached.remarks);
        change.coverage_kernel = reached.is_counted.then(|| change.kernel.clone());
        if let Some(reasons) = reached.all_left_out {
            let lines: Vec<_> = reasons.iter().map(|reason| one_line(reason)).collect();
            self.runs.push(nothing_built(&change.kernel, &lines.join("\n  ")));
        } else if let Some(percent) =
            self.rules.min_coverage.filter(|percent| change.coverage().is_below(*percent))
        {
            self.runs.push(too_little_coverage(&change.kernel, change.coverage(), percent));
        }
    }
}

fn nothing_built(kernel: &str, why: &str) -> Run {
    error_run("build", kernel, format!("this configuration does not compile the changed code\n  {why}"))
}
