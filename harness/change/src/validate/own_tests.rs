//! The tests that come with a change, which are run on the kernel before it too.

use std::collections::{BTreeSet, HashMap};

use kernbed_kernels::BuildError;
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::validation::OwnTest;
use kernbed_results::{Recorded, Run, Status, Test};
use kernbed_runner::RequestedSuite;
use kernbed_runner::tree::kselftests;

use super::programs;
use super::programs::Program;
use crate::diff::Diff;
use crate::workbench::{Built, Reuse, Workbench};

/// What the names of the files start with that say how a test is built into a kernel.
const BUILD_FILES: [&str; 3] = ["Kconfig", "Kbuild", "Makefile"];

/// A suite that a change touches, as the change has it, on the kernel before the change.
pub struct WithoutTheFix {
    suite: String,
    /// None if it cannot be built or run there.
    tests: Vec<Test>,
}

/// `before` is the kernel before `diff`. The `programs` are those beside the suites of `bench`.
pub fn run_without_the_fix(
    bench: &mut Workbench,
    programs: &[Program],
    before: &mut Built,
    diff: &Diff,
) -> Result<Vec<WithoutTheFix>> {
    let mut all = Vec::new();
    let targets = BTreeSet::from_iter(programs.iter().map(|program| &program.target));
    let of_target =
        |target: &String| programs::suite_of(programs.iter().filter(|program| program.target == *target));
    for suite in bench.request.suites.clone().into_iter().chain(targets.into_iter().map(of_target)) {
        let Some(tests) = suite.settings.keys.in_tree() else { continue };
        let files = tests.files_among(&diff.paths, &diff.after);
        if files.is_empty() {
            continue;
        }
        let name = suite.settings.name.clone();
        say(format_args!(
            "the change touches the tests of {name}, so they are run without the rest of it too"
        ));
        let tests = match run_suite(bench, &suite, before, diff, files) {
            Ok(runs) => runs.into_iter().flat_map(|it| it.run.tests).collect(),
            Err(BuildError::DoesNotBuild(_)) => Vec::new(),
            Err(BuildError::Other(error)) => return Err(error),
        };
        all.push(WithoutTheFix { suite: name, tests });
    }
    Ok(all)
}

/// `files` are those of `suite` that `diff` touches.
fn run_suite<'a>(
    bench: &mut Workbench,
    suite: &RequestedSuite,
    before: &mut Built,
    diff: &'a Diff,
    mut files: Vec<&'a str>,
) -> Result<Vec<Recorded>, BuildError> {
    if files.iter().all(|path| path.starts_with(kselftests::FOLDER)) {
        return bench.run(suite, before, &diff.after, Reuse::Never);
    }
    // KUnit's tests are a part of the kernel, so they need one of their own.
    let is_a_build_file = |path: &&str| BUILD_FILES.iter().any(|name| path.contains(&format!("/{name}")));
    files.extend(diff.paths.iter().map(String::as_str).filter(is_a_build_file));
    let content = diff.before.with_files_of(&diff.after, &files)?;
    let mut kernel = bench.build(&content, &format!("{}+tests", before.name))?;
    bench.run(suite, &mut kernel, &content, Reuse::Allowed)
}

/// The status of each test and subtest, by its whole name.
fn statuses<'a>(tests: impl IntoIterator<Item = &'a Test>) -> HashMap<String, Status> {
    tests.into_iter().flat_map(named_statuses).collect()
}

/// The test itself comes first.
fn named_statuses(test: &Test) -> Vec<(String, Status)> {
    let subtests =
        test.subtests.iter().map(|subtest| (format!("{}/{}", test.name, subtest.name), subtest.status));
    [(test.name.clone(), test.status)].into_iter().chain(subtests).collect()
}

impl WithoutTheFix {
    /// The tests and subtests that are new, that the change has made give another result on the kernel before it, or
    /// that go by one of its `touched_names`. `before` and `after` are the runs of each side's own tests.
    pub fn own_tests(&self, before: &[Run], after: &[Run], touched_names: &BTreeSet<&str>) -> Vec<OwnTest> {
        let [old, new] = [before, after]
            .map(|runs| runs.iter().filter(|run| run.suite == self.suite).flat_map(|run| &run.tests));
        let (old, unfixed) = (statuses(old), statuses(&self.tests));
        let is_changed = |(name, _): &(String, Status)| {
            !old.contains_key(name) || unfixed.get(name).is_some_and(|status| Some(status) != old.get(name))
        };
        let mut own = Vec::new();
        for test in new {
            let mut results = named_statuses(test);
            let whole = results.remove(0);
            results.retain(|subtest| old.contains_key(&test.name) && is_changed(subtest));
            // As in `folder:program.sh`, `suite.case` and `file`.
            let own_name = match test.name.rsplit_once(':') {
                Some((_, program)) => program.split('.').next(),
                None => test.name.rsplit('.').next(),
            };
            if results.is_empty()
                && (is_changed(&whole) || own_name.is_some_and(|it| touched_names.contains(it)))
            {
                results.push(whole);
            }
            own.extend(results.into_iter().map(|(name, after)| OwnTest {
                suite: self.suite.clone(),
                before: unfixed.get(&name).copied(),
                name,
                after,
            }));
        }
        own
    }
}
