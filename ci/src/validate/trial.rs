//! Builds and tests one change, and holds it against the kernel before it.

use std::cell::RefCell;

use kernbed_change::{Content, Diff, Reached, Survey, Tally, builds_any_of};
use kernbed_kernels::BuildError;
use kernbed_kernels::notice::say;
use kernbed_results::Run;
use kernbed_results::text::one_line;
use kernbed_results::validation::{Change, ChangedFile, Reach};
use kernbed_vm::Result;

use super::own_tests::run_without_the_fix;
use super::verdicts::{broken_build, error_run, has_a_pass, too_little_coverage};
use crate::compare::against;
use crate::suites::{SelectedRun, Suites};
use crate::workbench::{Built, Order, Workbench};

/// What every change of a series is held to.
#[derive(Clone, Copy)]
pub struct Rules {
    pub counts_lines: bool,
    pub min_coverage: Option<f64>,
    pub max_growth: Option<f64>,
}

pub struct Trials<'a> {
    bench: &'a Workbench,
    suites: Suites,
    rules: Rules,
    /// The last kernel that was built, and the last runs that came to their end.
    before: Built,
    runs_before: Vec<Run>,
    /// All that there are so far.
    pub runs: Vec<Run>,
    pub changes: Vec<Change>,
}

fn run_all(built: &mut Built, suites: &mut Suites, reuse: bool) -> Result<Vec<SelectedRun>, BuildError> {
    let mut runs = Vec::new();
    for suite in suites.all.clone() {
        runs.extend(built.run(suites, &suite, Order { reuse, ..Order::default() })?);
    }
    Ok(runs)
}

impl<'a> Trials<'a> {
    /// Builds and tests the `base`.
    pub fn begin(bench: &'a Workbench, mut suites: Suites, base: &Content, rules: Rules) -> Result<Self> {
        let tried = bench
            .build(base, "base")
            .and_then(|mut built| Ok((run_all(&mut built, &mut suites, true)?, built)));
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
        Ok(Self { bench, suites, rules, before, runs_before, runs, changes: Vec::new() })
    }

    /// Judges `after`, whose kernel is to be called `name`, against the last content that was built.
    pub fn try_out(&mut self, after: &Content, name: &str) -> Result<()> {
        match self.judge(&Diff::between(&self.before.content, after)?, name) {
            Err(BuildError::DoesNotBuild(error)) => {
                self.runs.push(broken_build("build", name, error.to_string()))
            }
            result => result?,
        }
        Ok(())
    }

    fn judge(&mut self, diff: &Diff, name: &str) -> Result<(), BuildError> {
        let unfixed = run_without_the_fix(self.bench, &mut self.suites, &mut self.before, diff)?;
        let mut built = self.build(diff, name)?;
        let (mut runs, mut broken) = (Vec::new(), Vec::new());
        for SelectedRun { run, does_not_build, .. } in run_all(&mut built, &mut self.suites, false)? {
            let has_built_before =
                !self.runs_before.iter().any(|old| old.suite == run.suite && old.error.is_some());
            if let Some(error) = run.error.clone().filter(|_| does_not_build && has_built_before) {
                broken.push(broken_build("build", name, error));
            }
            runs.push(run);
        }
        let touched_names = diff.touched_names();
        let own_tests =
            unfixed.iter().flat_map(|it| it.own_tests(&self.runs_before, &runs, &touched_names)).collect();

        against(&mut self.runs_before, &mut runs, self.rules.max_growth)?;
        if runs.iter().all(|run| run.error.is_none()) {
            self.runs_before.clone_from(&runs);
            let has_got_worse = runs.iter().flat_map(|run| run.findings.iter().flatten()).any(|it| it.blocks);
            if !has_a_pass(&runs) && !has_got_worse {
                runs.push(error_run("validation", name, "no test passed, so it has shown nothing".into()));
            }
        }
        self.runs.extend(runs.into_iter().chain(broken.into_iter().take(1)));
        if let Some(tally) = built.kernel.tally.take() {
            self.judge_lines(
                Reached::of(diff, &tally.into_inner())?,
                Change { kernel: name.into(), own_tests, ..Change::default() },
            );
        }
        self.before = built;
        Ok(())
    }

    /// The kernel after `diff`, with a tally if its lines can be looked at.
    fn build(&mut self, diff: &Diff, name: &str) -> Result<Built, BuildError> {
        let (Workbench { source, recipe }, content) = (self.bench, &diff.after);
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
        built.kernel.tally = Some(RefCell::new(Tally::new(survey, source.cache())?));
        Ok(built)
    }

    fn judge_lines(&mut self, reached: Reached, mut change: Change) {
        (change.files, change.remarks) = (reached.files, reached.remarks);
        change.coverage_kernel = reached.is_counted.then(|| change.kernel.clone());
        if reached.is_all_left_out {
            let left_out = |file: &ChangedFile| {
                let line = file.lines().find(|line| line.reach == Some(Reach::LeftOut))?;
                Some(one_line(&format!("{}: {}", file.path, line.why)))
            };
            let reasons: Vec<_> = change.files.iter().filter_map(left_out).collect();
            self.runs.push(nothing_built(&change.kernel, &reasons.join("\n  ")));
        } else if let Some(percent) =
            self.rules.min_coverage.filter(|percent| change.coverage().is_below(*percent))
        {
            self.runs.push(too_little_coverage(&change.kernel, change.coverage(), percent));
        }
        self.changes.push(change);
    }
}

fn nothing_built(kernel: &str, why: &str) -> Run {
    error_run("build", kernel, format!("this configuration does not compile the changed code\n  {why}"))
}
