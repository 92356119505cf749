//! Builds and tests one change, and holds it against the kernel before it.

use std::time::Duration;

use kernbed_kernels::{BuildError, Content, Recipe};
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::gate::{has_a_pass, judge_plainly};
use kernbed_results::validation::Change;
use kernbed_results::{Abort, Recorded, Run, Test};
use kernbed_runner::RequestedSuite;
use kernbed_runner::kernel::Foreseen;

use super::chance::{Chance, is_unsteady};
use super::compiles::{Complaint, first_complaint};
use super::lines::{Progress, judge_lines, nothing_built, place_faults};
use super::own_tests::run_without_the_fix;
use super::probe::Probe;
use super::programs::{self, Program, add_run};
use super::rounds::{self, Rounds};
use super::rules::Rules;
use super::sides::Sides;
use super::verdicts::{
    broken_boot, broken_build, error_run, has_got_worse, has_stopped_lockdep, new_warning,
};
use crate::coverage::{Phase, Reached, Survey, Tally, builds_any_of};
use crate::diff::Diff;
use crate::pick::Standing;
use crate::tree_suites::{BOOT_SUITE, boot_suite};
use crate::workbench::{Built, Reuse, Workbench};

pub struct Trials<'a, 'b> {
    bench: &'a mut Workbench<'b>,
    rules: Rules,
    pub rounds: Rounds,
    /// The base, and the content after the last patch.
    ends: [Content; 2],
    /// The last kernel that was built, and the last runs that came to their end.
    before: Built,
    runs_before: Vec<Run>,
    runs_of_base: Vec<Run>,
    /// Those of the changes so far.
    runs: Vec<Run>,
    pub changes: Vec<Change>,
}

/// The kernel after a change, and what has become of its tests.
struct After {
    built: Built,
    runs: Vec<Run>,
    /// For the first compilation or boot that has gone wrong, where that worked before.
    broken: Option<Run>,
    chance: Chance,
}

fn run_all(bench: &mut Workbench, kernel: &mut Built, reuse: Reuse) -> Result<Vec<Recorded>, BuildError> {
    let (mut runs, tests) = (Vec::new(), kernel.content.clone());
    for suite in bench.request.suites.clone() {
        runs.extend(bench.run(&suite, kernel, &tests, reuse)?);
    }
    Ok(runs)
}

fn has_a_new_fault(after: &[Run], before: &[Run]) -> bool {
    after
        .iter()
        .flat_map(|run| &run.faults)
        .any(|fault| !fault.is_among(before.iter().flat_map(|run| &run.faults)))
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

impl After {
    fn add(&mut self, new: Vec<Recorded>, before: &[Run]) {
        for Recorded { run, abort, .. } in new {
            let has_worked_before = !before.iter().any(|old| old.suite == run.suite && old.error.is_some());
            let broken = match abort.filter(|_| has_worked_before) {
                Some(Abort::DoesNotBuild(error)) => Some(broken_build(&self.built.name, &error)),
                Some(Abort::Other(error)) if error.is_of_the_kernel() && has_a_pass(before) => {
                    Some(broken_boot(&self.built.name, &error))
                }
                _ => None,
            };
            self.broken = self.broken.take().or(broken);
            add_run(&mut self.runs, run);
        }
    }

    fn reached(&mut self, diff: &Diff) -> Result<Option<Reached>> {
        self.built.tally.as_mut().map(|tally| Reached::of(diff, tally, &self.runs)).transpose()
    }

    fn has_ended_well(&self) -> bool {
        self.runs.iter().all(|run| run.error.is_none())
    }
}

impl<'a, 'b> Trials<'a, 'b> {
    /// Builds and tests the base, which is the first of `ends`.
    pub fn begin(
        bench: &'a mut Workbench<'b>,
        ends: [Content; 2],
        rounds: Rounds,
        rules: Rules,
    ) -> Result<Self> {
        let tried = build_base(bench, &ends[0])
            .and_then(|mut built| Ok((run_all(bench, &mut built, Reuse::Allowed)?, built)));
        let (runs, before) = match tried {
            Err(BuildError::DoesNotBuild(error)) => return Err(error.within("cannot build the base")),
            result => result?,
        };
        let runs_before = Vec::from_iter(runs.into_iter().map(|it| it.run));
        let (runs_of_base, runs, changes) = (runs_before.clone(), Vec::new(), Vec::new());
        let mut trials =
            Self { bench, rules, rounds, ends, before, runs_before, runs_of_base, runs, changes };
        trials.begin_round(Standing::Guessed)?;
        let runs = &trials.runs_before;
        if !runs.is_empty() && runs.iter().all(|run| run.error.is_none()) && !has_a_pass(runs) {
            say("warning: no test passes on the base, so none can regress");
        }
        Ok(trials)
    }

    pub fn into_runs(self) -> Vec<Run> {
        self.rounds.memory.keep(&self.bench.source);
        let of_base = self.runs_of_base.into_iter().map(|run| Run { findings: Some(Vec::new()), ..run });
        of_base.chain(self.runs).collect()
    }

    /// Runs more programs of at least this `standing` on the kernel before the change, and gives them. There are none
    /// once all have run, or the time is up.
    fn begin_round(&mut self, standing: Standing) -> Result<Vec<Program>, BuildError> {
        loop {
            let mut round =
                self.rounds.next(standing, self.ends.each_ref(), &self.bench.request.selection)?;
            if round.is_empty() {
                return Ok(round);
            }
            round.iter().filter_map(Program::as_pick).for_each(|pick| say(pick.sentence()));
            self.before.foreseen.after = Some(Duration::from_secs(rounds::SECONDS - 1));
            let runs = programs::run(self.bench, &round, &mut self.before, Reuse::Allowed)?;
            let mut runs = Vec::from_iter(runs.into_iter().map(|it| it.run));
            self.rounds.judge_pace(&mut round, &mut runs);
            for run in runs {
                if self.before.content.id == self.ends[0].id {
                    add_run(&mut self.runs_of_base, run.clone());
                }
                add_run(&mut self.runs_before, run);
            }
            if !round.is_empty() {
                return Ok(round);
            }
        }
    }

    /// Judges `after`, whose kernel is to be called `name`, against the last content that was built.
    pub fn try_out(&mut self, after: &Content, name: &str) -> Result<()> {
        match self.judge(&Diff::between(&self.before.content, after)?, name) {
            Err(BuildError::DoesNotBuild(error)) => self.runs.push(broken_build(name, &error)),
            result => result?,
        }
        Ok(())
    }

    fn judge(&mut self, diff: &Diff, name: &str) -> Result<(), BuildError> {
        let unfixed = run_without_the_fix(self.bench, &self.rounds.chosen, &mut self.before, diff)?;
        let mut after = After {
            built: self.build(diff, name)?,
            runs: Vec::new(),
            broken: None,
            chance: Chance::default(),
        };
        if let Some(tally) = &mut after.built.tally {
            let is_the_boot = |suite: &RequestedSuite| suite.settings.name == BOOT_SUITE;
            if !self.rules.has_own_suites && self.bench.request.suites.iter().any(is_the_boot) {
                tally.phase = Phase::Boot;
            }
            after.broken = first_complaint(diff, tally.survey(), &self.bench.recipe)?.map(
                |Complaint { error, is_a_warning }| {
                    if is_a_warning { new_warning(name, &error) } else { broken_build(name, &error) }
                },
            );
        }
        let mut reached = self.run_tests(diff, &mut after, self.rules.are_picked)?;
        let booted = self.boot_if_nothing_has_run(diff, &mut after)?;
        if !booted.is_empty() {
            reached = after.reached(diff)?;
        }
        let touched_names = diff.touched_names();
        let own_tests =
            unfixed.iter().flat_map(|it| it.own_tests(&self.runs_before, &after.runs, &touched_names));
        let mut change = Change { kernel: name.into(), own_tests: own_tests.collect(), ..Change::default() };

        let mut judged = self.probe(&mut after).look_further(reached.as_ref(), &mut change)?;
        if !change.failed_calls.is_empty() {
            reached = after.reached(diff)?;
        }
        judged.extend(booted);
        place_faults(&mut judged, diff);
        // Nobody has asked for those, and the kernels may well lack their options.
        judged
            .iter_mut()
            .filter(|run| self.rounds.has_only_guessed(&run.suite))
            .for_each(|run| run.has_unaccepted_skip = false);
        if after.has_ended_well() {
            Self::check_that_something_was_shown(name, &mut judged);
            self.runs_before = after.runs;
        }
        if reached.is_some() || !self.rules.min_coverage.is_some_and(|percent| percent > 0.0) {
            let has_failed = after.broken.is_some()
                || has_got_worse(&judged)
                || judged.iter().any(|run| run.error.is_some());
            let verdict = judge_lines(diff, reached, &self.rules, &judged, &mut change);
            // That no test has come as far as the change is no news then.
            judged.extend(verdict.filter(|run| !has_failed || run.error.is_none()));
        } else {
            judged.push(error_run(
                "coverage",
                name,
                "the patch is too large for its lines to be counted".into(),
            ));
        }
        change.remarks.extend(self.rounds.remarks());
        self.runs.extend(judged.into_iter().chain(after.broken));
        self.changes.push(change);
        (after.built.tally, after.built.foreseen) = Default::default();
        self.before = after.built;
        Ok(())
    }

    /// Runs the suites and the programs so far, and then further rounds for as long as they bring the change nearer.
    /// It `may_end_early`, as one report is proof of a bug, and tests may take long on a kernel that has it.
    fn run_tests(
        &mut self,
        diff: &Diff,
        after: &mut After,
        may_end_early: bool,
    ) -> Result<Option<Reached>, BuildError> {
        after.built.foreseen = self.foreseen(may_end_early);
        let runs = run_all(self.bench, &mut after.built, Reuse::Never)?;
        after.add(runs, &self.runs_before);
        let (mut round, mut progress) = (self.rounds.chosen.clone(), Progress::default());
        loop {
            after.built.foreseen = self.foreseen(may_end_early);
            let runs = programs::run(self.bench, &round, &mut after.built, Reuse::Never)?;
            after.add(runs, &self.runs_before);
            let has_new_fault = has_a_new_fault(&after.runs, &self.runs_before);
            let has_ended_early = std::mem::take(&mut after.built.foreseen.ends_at_a_fault) && has_new_fault;
            let reached = after.reached(diff)?;
            reached.iter().for_each(|reached| self.rounds.remember(reached));
            if !after.has_ended_well() {
                return Ok(reached);
            }
            round = match after.broken.is_some() || has_got_worse(&self.probe(after).judged()?) {
                // The base has turned out to have that fault too.
                false if has_ended_early => {
                    after.runs.clear();
                    return self.run_tests(diff, after, false);
                }
                true if has_new_fault || after.broken.is_some() => self.begin_round(Standing::Required)?,
                false if reached.as_ref().is_some_and(|it| progress.is_worth_more(it)) => {
                    self.begin_round(Standing::Guessed)?
                }
                _ => self.begin_round(Standing::Named)?,
            };
            if round.is_empty() {
                return Ok(reached);
            }
        }
    }

    fn foreseen(&self, may_end_early: bool) -> Foreseen {
        let always_fails = |test: &&Test| test.status.is_failure() && !is_unsteady(test);
        let failed = self.runs_before.iter().flat_map(|run| &run.tests).filter(always_fails);
        Foreseen {
            tests: failed.map(|test| test.name.clone()).collect(),
            after: None,
            ends_at_a_fault: may_end_early && self.runs_before.iter().all(|run| run.faults.is_empty()),
        }
    }

    /// The picks may have come to nothing, or a later patch of the series may bring the tests.
    fn boot_if_nothing_has_run(&mut self, diff: &Diff, after: &mut After) -> Result<Vec<Run>, BuildError> {
        if !after.runs.is_empty() || self.bench.request.selection.is_restricted() {
            return Ok(Vec::new());
        }
        after.built.tally.iter_mut().for_each(|tally| tally.phase = Phase::Boot);
        let suite = RequestedSuite { settings: boot_suite(), prepared: None };
        let booted = self.bench.run(&suite, &mut after.built, &diff.after, Reuse::Never)?;
        Ok(booted.into_iter().map(|it| judge_plainly(it.run)).collect())
    }

    fn probe<'s>(&'s mut self, after: &'s mut After) -> Probe<'s, 'b> {
        let After { built, runs, broken, chance } = after;
        Probe {
            sides: Sides {
                bench: self.bench,
                programs: &self.rounds.chosen,
                before: &mut self.before,
                after: built,
            },
            rules: &self.rules,
            before: &self.runs_before,
            after: runs,
            is_broken: broken.is_some(),
            chance,
        }
    }

    fn check_that_something_was_shown(name: &str, judged: &mut Vec<Run>) {
        if has_got_worse(judged) {
            return;
        }
        if !has_a_pass(&*judged) {
            judged.push(error_run("validation", name, "no test passed, so it has shown nothing".into()));
        } else if judged.iter().flat_map(Run::unowned_faults).any(has_stopped_lockdep) {
            let why = "lockdep turns itself off before any test on both kernels, so it has checked none\n  help: mend what it reports, or give --no-checkers";
            judged.push(error_run("checkers", name, why.into()));
        }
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
}
