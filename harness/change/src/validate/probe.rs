//! Looks for what one run of each test on both kernels may not show.

use kernbed_kernels::BuildError;
use kernbed_results::Run;
use kernbed_results::gate::compare;
use kernbed_results::validation::Change;

use super::chance::{Chance, ids_of};
use super::error_paths;
use super::rules::Rules;
use super::sides::{Sides, TestId};
use super::verdicts::{error_run, has_got_worse, has_stopped_lockdep};
use crate::coverage::Reached;

pub struct Probe<'a, 'b> {
    pub sides: Sides<'a, 'b>,
    pub rules: &'a Rules,
    /// The first runs on each side.
    pub before: &'a [Run],
    pub after: &'a [Run],
    /// A compilation or a boot has gone wrong after the change.
    pub is_broken: bool,
    pub chance: &'a mut Chance,
}

impl Probe<'_, '_> {
    /// With retries, the user has said that one pass is enough.
    fn repeats(&self) -> bool {
        let request = &self.sides.bench.request;
        let policies = request.suites.iter().map(|suite| request.policy_for(&suite.settings));
        let has_retries =
            policies.chain([request.policy.over(&request.settings.tests)]).any(|it| it.retries > Some(0));
        self.rules.repeat.map_or(!has_retries, |runs| runs > 1)
    }

    fn can_run_again(&self) -> bool {
        self.before.iter().chain(self.after).all(|run| run.error.is_none())
    }

    fn seems_sound(&self, judged: &[Run]) -> bool {
        !self.is_broken && !has_got_worse(judged)
    }

    /// The runs after the change against those before it. What may be chance is first run again.
    pub fn judged(&mut self) -> Result<Vec<Run>, BuildError> {
        if self.repeats() && self.can_run_again() {
            return self.chance.judge(&mut self.sides, self.before, self.after, self.rules.max_growth);
        }
        let mut judged = self.after.to_vec();
        compare(&mut self.before.to_vec(), &mut judged, self.rules.max_growth)?;
        Ok(judged)
    }

    /// The tests that reach the change, the best first. If that is not known, only `--repeat` makes them all count.
    fn reaching(&self, reached: Option<&Reached>) -> Vec<TestId> {
        let all = self.after.iter().flat_map(|run| &run.tests).map(|test| &test.name[..]);
        let mut names = match reached.filter(|it| it.is_counted) {
            Some(reached) => reached.tests(),
            None => all.filter(|_| self.rules.repeat.is_some()).collect(),
        };
        names.sort_by_key(|name| self.sides.programs.iter().position(|program| program.name == *name));
        ids_of(self.after, &names)
    }

    /// Repeats those tests and makes their calls fail, for as long as nothing has got worse. Gives the judged runs.
    pub fn look_further(
        &mut self,
        reached: Option<&Reached>,
        change: &mut Change,
    ) -> Result<Vec<Run>, BuildError> {
        let mut judged = self.judged()?;
        if !self.can_run_again() {
            return Ok(judged);
        }
        if !self.rules.counts_lines && reached.is_some() {
            change.remarks.push("Without counts, no test is known to reach the change, so none was repeated or had a call fail.".into());
        }
        let reaching = self.reaching(reached);
        if self.repeats() && self.seems_sound(&judged) {
            self.chance.repeat(&mut self.sides, self.after, &reaching, self.rules.repeat)?;
            judged = self.judged()?;
        }
        change.remarks.extend(self.chance.remark());
        judged.extend(self.chance.undecided().map(|why| error_run("chance", &self.sides.after.name, why)));
        if let Some(reached) = reached.filter(|_| self.rules.injects && self.seems_sound(&judged)) {
            let found = error_paths::try_out(
                &mut self.sides,
                [self.before, self.after],
                &reached.functions,
                &reaching,
            )?;
            judged.extend(found.run);
            change.failed_calls = found.failed_calls;
            change.remarks.extend(found.remarks);
        }
        if !has_got_worse(&judged) {
            change.remarks.extend(remarks_on_lockdep(&judged));
        }
        Ok(judged)
    }
}

fn remarks_on_lockdep(runs: &[Run]) -> impl Iterator<Item = String> {
    let tests = runs.iter().flat_map(|run| &run.tests);
    tests.filter(|test| test.faults.iter().any(has_stopped_lockdep)).map(|test| {
        format!("lockdep turns itself off during {} on both kernels, and checks none of the rest.", test.name)
    })
}
