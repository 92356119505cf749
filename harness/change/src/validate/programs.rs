//! Single programs of the kselftests. Those of several targets share their guests, and are reported as a suite for each.

use std::collections::BTreeMap;

use kernbed_kernels::BuildError;
use kernbed_messages::notice::say;
use kernbed_results::validation::Pick;
use kernbed_results::{Abort, Fault, Recorded, Run};
use kernbed_runner::RequestedSuite;
use kernbed_runner::kind::SuiteSettings;
use kernbed_runner::kinds::kselftest::KselftestKeys;

use crate::pick::Standing;
use crate::tree_suites::suite_of_target;
use crate::workbench::{Built, Reuse, Workbench};

#[derive(Clone)]
pub struct Program {
    /// As in `timers:nanosleep`.
    pub name: String,
    pub target: String,
    /// A part of that does not build on the base.
    pub is_of_a_broken_target: bool,
    pub standing: Standing,
    /// Why it was picked by itself.
    pub why: Option<String>,
    /// Its time limit, unless its own holds.
    pub seconds: Option<u64>,
}

impl Program {
    /// `None` for one that runs only as a part of its target.
    pub fn as_pick(&self) -> Option<Pick> {
        self.why.clone().map(|why| Pick { tests: self.name.clone(), why })
    }
}

pub fn suite_of<'a>(programs: impl IntoIterator<Item = &'a Program>) -> RequestedSuite {
    let (mut targets, mut limits, mut broken_targets) = (Vec::new(), BTreeMap::new(), Vec::new());
    for program in programs {
        targets.extend((!targets.contains(&program.target)).then(|| program.target.clone()));
        broken_targets.extend(program.is_of_a_broken_target.then(|| program.target.clone()));
        limits.insert(program.name.clone(), program.seconds);
    }
    let name = if let [only] = &targets[..] { suite_of_target(only) } else { "kselftests".into() };
    RequestedSuite {
        settings: SuiteSettings::new(
            &name,
            KselftestKeys { targets, programs: Some(limits), broken_targets },
        ),
        prepared: None,
    }
}

/// Gives a run for each of `programs` that `kernel`'s tree has.
pub fn run(
    bench: &mut Workbench,
    programs: &[Program],
    kernel: &mut Built,
    reuse: Reuse,
) -> Result<Vec<Recorded>, BuildError> {
    let (tests, mut runs, mut new) = (kernel.content.clone(), Vec::<Recorded>::new(), Vec::new());
    for program in programs {
        match (reuse == Reuse::Allowed)
            .then(|| bench.kept(&suite_of([program]), kernel, &tests, &program.name))
            .flatten()
        {
            Some(kept) => runs.extend(kept.into_iter().map(Into::into)),
            None => new.push(program),
        }
    }
    if !runs.is_empty() {
        let names = Vec::from_iter(runs.iter().flat_map(|it| &it.run.tests).map(|test| &test.name[..]));
        say(format_args!(
            "{} on {}: neither has changed, so their last run stands",
            names.join(", "),
            kernel.name
        ));
    }
    let all = if new.is_empty() {
        Vec::new()
    } else {
        bench.run(&suite_of(new.iter().copied()), kernel, &tests, Reuse::Never)?
    };
    for Recorded { run: whole, abort, selection } in all {
        for program in &new {
            let mut run = Run { suite: suite_of_target(&program.target), ..whole.clone() };
            run.tests.retain(|test| test.name == program.name);
            run.left_out.retain(|test| test.name == program.name);
            run.faults.retain(|fault| fault.owner.as_ref().is_none_or(|owner| *owner == program.name));
            if reuse == Reuse::Allowed {
                bench.keep(&suite_of([*program]), kernel, &tests, &program.name, std::slice::from_ref(&run));
            }
            let abort = abort.clone().filter(|abort| !matches!(abort, Abort::NothingSelected(_)));
            runs.push(Recorded { run, abort, selection: selection.clone() });
        }
    }
    Ok(runs)
}

/// Adds `new` to the run of the same suite among `runs`, if there is one.
pub fn add_run(runs: &mut Vec<Run>, new: Run) {
    let Some(run) = runs.iter_mut().find(|run| run.suite == new.suite) else { return runs.push(new) };
    add_faults(run, new.faults);
    run.tests.extend(new.tests);
    run.left_out.extend(new.left_out);
    run.unmatched.retain(|entry| new.unmatched.contains(entry));
    run.error = run.error.take().or(new.error);
}

/// Adds those that `run` lacks.
pub fn add_faults(run: &mut Run, faults: impl IntoIterator<Item = Fault>) {
    for fault in faults {
        if run.faults.iter().all(|it| (&it.title, &it.owner) != (&fault.title, &fault.owner)) {
            run.faults.push(fault);
        }
    }
}
