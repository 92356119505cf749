//! Runs the tests that reach a changed function again, with each call below it made to fail in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernbed_kernels::BuildError;
use kernbed_kernels::outline::Outline;
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::text::one_line;
use kernbed_results::{Fault, Run, Status, Test};

use super::failing_calls::{FailedCall, Search};
use super::sides::{Samples, Side, Sides, TestId, find};
use super::verdicts::run_of_regressions;
use crate::coverage::{Phase, ReachedFunction};
use crate::workbench::{Built, Sampling};

pub const SUITE: &str = "error-paths";
/// For each kernel.
const BUDGET: Duration = Duration::from_secs(120);
/// A slower test is used only for a function that no quicker one reaches, and one ten times as slow never.
const QUICK: Duration = Duration::from_secs(3);
const TESTS_EACH: usize = 2;
/// Of the symbols that have a function's code, as an inline function's callers do.
const SYMBOLS_EACH: usize = 4;

/// For each test, the changed functions whose calls are to fail while it runs.
type Plan<'a> = BTreeMap<TestId, Vec<&'a ReachedFunction>>;

/// The search on one kernel.
struct Hunt {
    side: Side,
    search: Arc<Search>,
    /// The tests that may have more calls.
    wanted: Vec<TestId>,
    spent: Duration,
    calls: BTreeSet<String>,
    /// The runs that had a kernel fault, each with the calls that had been made to fail in its guest.
    faulty: Vec<(Test, Vec<FailedCall>)>,
    remarks: Vec<String>,
}

#[derive(Default)]
pub struct ErrorPaths {
    pub run: Option<Run>,
    pub failed_calls: Vec<String>,
    pub remarks: Vec<String>,
}

/// `reaching` has the tests among `after` that reach the change, the best first.
pub fn try_out(
    sides: &mut Sides,
    [before, after]: [&[Run]; 2],
    functions: &[ReachedFunction],
    reaching: &[TestId],
) -> Result<ErrorPaths, BuildError> {
    let (plan, mut remarks) = plan(after, functions, reaching);
    if plan.is_empty() {
        return Ok(ErrorPaths { remarks, ..ErrorPaths::default() });
    }
    sides.after.tally.iter_mut().for_each(|tally| tally.phase = Phase::Injection);
    let (mut found, mut of_base) = (Hunt::begin(sides, Side::After, &plan, after)?, None);
    let mut known =
        BTreeSet::from_iter(before.iter().flat_map(|run| &run.faults).map(|fault| fault.title.clone()));
    while found.titles().is_subset(&known) && found.advance(sides)? {
        if of_base.is_none() && !found.titles().is_subset(&known) {
            let mut plan = plan.clone();
            plan.retain(|id, _| find(before, id).is_some());
            of_base = Some(Hunt::begin(sides, Side::Before, &plan, after)?);
        }
        if let Some(of_base) = &mut of_base {
            while !found.titles().is_subset(&known) && of_base.advance(sides)? {
                known.extend(of_base.titles());
            }
        }
    }
    let last = of_base.as_ref().filter(|_| !found.titles().is_subset(&known)).unwrap_or(&found);
    if plan.keys().any(|(_, name)| last.search.runs_left(name) > 0) {
        remarks.push(format!(
            "For want of time, not every call was made to fail in {}.",
            sides.kernel(last.side).name
        ));
    }
    remarks.push(format!(
        "Calls were made to fail at {} of the places in the changed functions.",
        found.calls.len()
    ));
    let mut tests = Vec::<Test>::new();
    for (mut faulty, calls) in found.faulty {
        for Fault { title, .. } in faulty.faults.extract_if(.., |fault| known.contains(&fault.title)) {
            found.remarks.push(format!(
                "When a call is made to fail, the kernel before the change has this fault too: {title}."
            ));
        }
        if let Some(fault) = faulty.faults.first() {
            let reason = Some(format!(
                "kernel fault: {}, when this was made to fail: {}",
                fault.title,
                cause_of(fault, &calls)
            ));
            tests.push(Test { status: Status::Fail, reason, rerun: Some(String::new()), ..faulty });
        }
    }
    remarks.extend(BTreeSet::from_iter(found.remarks));
    let run = (!tests.is_empty()).then(|| run_of_regressions(SUITE, &sides.after.name, tests));
    Ok(ErrorPaths { run, failed_calls: Vec::from_iter(found.calls), remarks })
}

/// A leak is found only at the end, and its report names the process that has allocated the object.
fn cause_of(fault: &Fault, calls: &[FailedCall]) -> String {
    let is_its_process =
        |call: &&FailedCall| call.pid.is_some_and(|pid| fault.report.contains(&format!(", pid {pid},")));
    match calls.iter().find(is_its_process).or(calls.last().filter(|call| call.has_fault || calls.len() == 1))
    {
        Some(call) => call.words.clone(),
        None => format!("one of {} calls", calls.len()),
    }
}

fn plan<'a>(after: &[Run], functions: &'a [ReachedFunction], reaching: &[TestId]) -> (Plan<'a>, Vec<String>) {
    let (mut plan, mut remarks) = (Plan::new(), Vec::new());
    for function in functions.iter().filter(|it| it.is_changed && !it.tests.is_empty()) {
        let ends_by_itself = |test: &&Test| test.faults.is_empty() && test.status != Status::Timeout;
        let timed = reaching.iter().filter(|id| function.tests.contains(&id.1));
        let timed = Vec::from_iter(timed.filter_map(|id| {
            Some((id, Duration::from_millis(find(after, id).filter(ends_by_itself)?.duration_ms)))
        }));
        let mut tests = Vec::from_iter(timed.iter().filter(|(_, time)| *time <= QUICK).take(TESTS_EACH));
        if tests.is_empty() {
            tests.extend(timed.iter().filter(|(_, time)| *time <= 10 * QUICK).min_by_key(|(_, time)| time));
        }
        remarks.extend(tests.is_empty().then(|| {
            format!(
                "No call of {} was made to fail, as its tests are too slow or bring a fault.",
                function.name
            )
        }));
        tests.into_iter().for_each(|(id, _)| plan.entry((*id).clone()).or_default().push(function));
    }
    (plan, remarks)
}

/// Where `kernel` has the code of the functions in `plan`, and which of that each test is for.
fn prepare(kernel: &Built, plan: &Plan, after: &[Run], remarks: &mut Vec<String>) -> Result<Search> {
    let functions = BTreeSet::from_iter(plan.values().flatten().map(|it| (&it.path[..], &it.name[..])));
    let (mut names, mut lines) = (Vec::new(), Vec::new());
    for of_file in Vec::from_iter(functions).chunk_by(|a, b| a.0 == b.0) {
        let path = of_file[0].0;
        for function in Outline::of(&kernel.content.read(path)?, true).functions {
            if let Some(name) = of_file.iter().find(|(_, name)| *name == function.name()) {
                names.push(*name);
                lines.push((path, function.lines));
            }
        }
    }
    let symbols = kernel.ready.kernel.symbols(kernel.content.source.cache(), false)?;
    let (mut maps, mut owners) = (Vec::new(), Vec::new());
    for (name, of_function) in names.iter().zip(symbols.code_of(&lines).unwrap_or_default()) {
        for map in of_function.into_iter().take(SYMBOLS_EACH) {
            owners.push(name);
            maps.push(map);
        }
    }
    for (_, name) in BTreeSet::from_iter(names.iter().filter(|name| !owners.contains(name))) {
        remarks.push(format!(
            "No call of {name} was made to fail, as it is in a module, or the kernel has no table of lines."
        ));
    }
    let of_test = |(id, functions): (&TestId, &Vec<&ReachedFunction>)| {
        let is_its_own =
            |place: &usize| functions.iter().any(|it| (&it.path[..], &it.name[..]) == *owners[*place]);
        let seconds = 3 + find(after, id).map_or(0, |test| test.duration_ms / 500);
        (id.1.clone(), seconds, Vec::from_iter((0..owners.len()).filter(is_its_own)))
    };
    // After each allocation, kmemleak makes one of its own.
    Ok(Search::new(maps, symbols.addresses_of("kmemleak_alloc").unwrap_or(0..0), plan.iter().map(of_test)))
}

impl Hunt {
    fn begin(sides: &mut Sides, side: Side, plan: &Plan, after: &[Run]) -> Result<Self> {
        let (kernel, mut remarks) = (sides.kernel(side), Vec::new());
        let functions =
            Vec::from_iter(BTreeSet::from_iter(plan.values().flatten().map(|function| &function.name[..])));
        say(one_line(&format!(
            "making the calls of {} fail in turn, on {}",
            functions.join(", "),
            kernel.name
        )));
        let search = prepare(kernel, plan, after, &mut remarks)?.into();
        let (spent, calls, faulty) = Default::default();
        Ok(Self { side, search, wanted: plan.keys().cloned().collect(), spent, calls, faulty, remarks })
    }

    fn titles(&self) -> BTreeSet<String> {
        self.faulty.iter().flat_map(|(test, _)| &test.faults).map(|fault| fault.title.clone()).collect()
    }

    /// Gives each test a guest, which ends with the first fault. Returns whether there was anything left to try.
    fn advance(&mut self, sides: &mut Sides) -> Result<bool, BuildError> {
        let (start, search, mut samples) = (Instant::now(), &self.search, Samples::default());
        let mut wanted = std::mem::take(&mut self.wanted);
        wanted.retain(|(_, name)| {
            search.runs_left(name) > 0 && search.has_time_for(name) && self.spent < BUDGET
        });
        sides.sample(
            self.side,
            &wanted,
            &Sampling { times: 1, looks_for_leaks: true, injector: Some(search.clone()) },
            &mut samples,
        )?;
        for (id, test) in samples.tests.into_iter().filter_map(|(id, mut tests)| Some((id, tests.pop()?))) {
            let calls = search.take_calls(&id.1);
            self.calls.extend(calls.iter().map(|call| call.words.clone()));
            if !test.faults.is_empty() {
                self.faulty.push((test, calls));
                self.wanted.push(id);
            } else if test.status != Status::Pass {
                self.remarks.push(format!(
                    "Calls could not be made to fail during {}: {}.",
                    id.1,
                    test.reason.unwrap_or_default()
                ));
            }
        }
        self.spent += start.elapsed();
        Ok(!wanted.is_empty())
    }
}
