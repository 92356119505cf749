//! The kernels before and after a change, and further runs of tests that have had their verdicts there.

use std::collections::BTreeMap;

use kernbed_kernels::BuildError;
use kernbed_results::gate::suite_of;
use kernbed_results::{Fault, Run, Test};

use super::programs::{self, Program};
use crate::tree_suites::suite_of_target;
use crate::workbench::{Built, Sampling, Workbench};

/// The name of a test's suite, and its own.
pub type TestId = (String, String);

#[derive(Default)]
pub struct Samples {
    pub tests: BTreeMap<TestId, Vec<Test>>,
    /// The kernel faults that none of them was found to cause, each with a suite that was running.
    pub unowned: Vec<(String, Fault)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Before,
    After,
}

pub struct Sides<'a, 'b> {
    pub bench: &'a Workbench<'b>,
    /// The kselftests that are in none of the suites of `bench`.
    pub programs: &'a [Program],
    pub before: &'a mut Built,
    pub after: &'a mut Built,
}

pub fn tests_of(runs: &[Run]) -> impl Iterator<Item = (TestId, &Test)> {
    runs.iter().flat_map(|run| run.tests.iter().map(|test| ((run.suite.clone(), test.name.clone()), test)))
}

pub fn find<'a>(runs: &'a [Run], (suite, name): &TestId) -> Option<&'a Test> {
    runs.iter().filter(|run| run.suite == *suite).flat_map(|run| &run.tests).find(|test| test.name == *name)
}

impl Sides<'_, '_> {
    pub fn kernel(&mut self, side: Side) -> &mut Built {
        if side == Side::Before { self.before } else { self.after }
    }

    /// Runs the `wanted` tests again, and adds their results to `samples`.
    pub fn sample(
        &mut self,
        side: Side,
        wanted: &[TestId],
        how: &Sampling,
        samples: &mut Samples,
    ) -> Result<(), BuildError> {
        let (bench, all_programs) = (self.bench, self.programs);
        let program_of = |(suite, name): &TestId| {
            all_programs.iter().find(|it| it.name == *name && suite_of_target(&it.target) == *suite)
        };
        let (of_programs, of_suites): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|id| program_of(id).is_some());
        let mut groups =
            vec![(programs::suite_of(of_programs.iter().filter_map(|id| program_of(id))), of_programs)];
        let names = Vec::from_iter(bench.request.suites.iter().map(|suite| suite.settings.name.clone()));
        for suite in &bench.request.suites {
            let is_its_own =
                |id: &&TestId| suite_of(&id.0, &names).is_none_or(|name| *name == suite.settings.name);
            groups.push((suite.clone(), of_suites.iter().copied().filter(is_its_own).collect()));
        }
        for (suite, ids) in groups.into_iter().filter(|(_, ids)| !ids.is_empty()) {
            let runs = bench.sample(
                &suite,
                self.kernel(side),
                &Vec::from_iter(ids.iter().map(|id| &id.1[..])),
                how,
            )?;
            if let Some(error) = runs.iter().find_map(|run| run.error.as_ref()) {
                return Err(kernbed_messages::Error::infrastructure("the tests could not be run again")
                    .detail(error)
                    .into());
            }
            samples.unowned.extend(
                runs.iter().flat_map(Run::unowned_faults).map(|fault| (ids[0].0.clone(), fault.clone())),
            );
            for ((suite, name), test) in tests_of(&runs) {
                let id = ids.iter().find(|id| id.1 == name && (id.0 == suite || program_of(id).is_some()));
                id.into_iter()
                    .for_each(|id| samples.tests.entry((*id).clone()).or_default().push(test.clone()));
            }
        }
        Ok(())
    }
}
