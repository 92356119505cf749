//! Finds the failures that are no single test's, and that the suite's own runner would show.
//!
//! That runs all of the suite's programs in one kernel, and often many tests in one process. One can spoil another.

use kernbed_messages::Result;
use kernbed_results::gate::{ATTEMPTS_AT_A_FLAKY_TEST, EntryKind};
use kernbed_results::{Cause, Event, Evidence, Reruns, Status, TOGETHER, Test};

use super::{Emit, outcome};
use crate::causes::{caused, to_reported_fault};
use crate::interrupts;
use crate::plan::{Job, Plan};
use crate::session::{AgentSession, Site};
use crate::suite::{Errand, Failing};

/// What is left to do about one part of a suite once each of its tests has its verdict.
#[derive(Default)]
pub struct Remainder {
    /// What its own runner would do, in that order.
    pub(super) steps: Vec<Step>,
    pub(super) failing: Failing,
    /// Whether those can show anything new where the suite has no other part.
    pub(super) is_news: bool,
    pub(super) at_exit: Option<Test>,
}

pub(super) enum Step {
    Test(Job),
    /// The job stands for it.
    Errand(Job, Box<Errand>),
}

/// One of a suite's parts.
pub struct Part<'a> {
    pub plan: Plan,
    pub remainder: Remainder,
    pub emit: Box<dyn Fn(Event) -> bool + Sync + 'a>,
}

impl Remainder {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.at_exit.is_none()
    }
}

/// Takes the steps of all `parts` in one kernel, and reports to each part what has failed of its own.
pub fn run(parts: &mut [Part]) -> Result<()> {
    let in_reach = Vec::from_iter(parts.iter().skip(1).flat_map(|part| part.plan.vm.in_reach.clone()));
    let Some(first) = parts.first_mut() else { return Ok(()) };
    first.plan.vm.in_reach.extend(in_reach);

    // One shard does it for all.
    let is_ours = first.plan.options.policy.shard.is_none_or(|(index, _)| index == 1);
    let is_wanted = is_ours && (first.remainder.is_news || parts.len() > 1);
    let steps = parts.iter().filter(|_| is_wanted);
    let steps =
        Vec::from_iter(steps.flat_map(|part| part.remainder.steps.iter().map(move |step| (part, step))));
    let ([first, last], attempts) =
        if steps.is_empty() { Default::default() } else { take_with_retries(&steps)? };

    let (mut first, mut last) = (first.into_iter(), last.into_iter());
    for Part { plan, remainder: Remainder { steps, at_exit, .. }, emit } in &*parts {
        let reruns = (attempts > 1).then(|| Reruns { attempts, passes: 0, fails_after: Vec::new() });
        let [first, last] = [&mut first, &mut last].map(|results| one_for_all(results.take(steps.len())));
        // Without `retries`, only what the expectations list has had another attempt.
        let flaky = first.filter(|_| plan.options.policy.retries.is_some()).map(|failure| {
            let mut passed = Evidence::finished(TOGETHER, []).to_test();
            passed.supersede(failure);
            passed
        });
        let together = last.map(|test| Test { reruns, ..test }).or(flaky);
        let is_news = |test: &Test| at_exit.as_ref().is_none_or(|exit| exit.reason != test.reason);
        for test in together.filter(is_news).into_iter().chain(at_exit.clone()) {
            emit(Event::SuiteFailed(test.into()));
        }
    }
    Ok(())
}

/// The first and the last evidence of each of `steps`, and the number of attempts. One that may have failed by chance has to pass once.
fn take_with_retries(steps: &[(&Part, &Step)]) -> Result<([Vec<Evidence>; 2], u32)> {
    let host = steps[0].0;
    let kernel = OneKernel { plan: &host.plan, site: Site::prepare(&host.plan)?, emit: &*host.emit };
    let first = kernel.take(steps)?;
    let (mut results, mut attempts) = (first.clone(), 1);
    loop {
        let gets_more =
            |place: usize, evidence: &_| attempts < attempts_after(&steps[place].0.plan, evidence);
        let Some(last) = (0..steps.len()).rfind(|place| gets_more(*place, &results[*place])) else {
            return Ok(([first, results], attempts));
        };
        for (place, again) in kernel.take(&steps[..=last])?.into_iter().enumerate() {
            let is_new = !has_failed(&results[place]) && !gets_more(place, &again);
            if is_new || gets_more(place, &results[place]) {
                results[place] = again;
            }
        }
        attempts += 1;
    }
}

struct OneKernel<'a> {
    /// Its agent takes the steps of every part.
    plan: &'a Plan,
    site: Site,
    emit: Emit<'a>,
}

impl OneKernel<'_> {
    fn start(&self) -> Result<AgentSession<'_>> {
        let mut session = AgentSession::start(self.plan, &self.site)?;
        session.spares_strays = true;
        for fault in session.take_faults() {
            (self.emit)(Event::UnownedFault(to_reported_fault(&fault)));
        }
        Ok(session)
    }

    /// The last step answers for the faults that come after it.
    fn take(&self, steps: &[(&Part, &Step)]) -> Result<Vec<Evidence>> {
        let (mut session, mut results) = (self.start()?, Vec::new());
        for (part, step) in steps {
            interrupts::caught().map_or(Ok(()), Err)?;
            if !session.is_answering() {
                session = self.start()?;
            }
            results.push(step.take(part, &mut session));
            session.check_flags()?;
        }
        let end = session.end(self.plan.options.policy.settle(), &|_| {});
        session.check_flags()?;
        if let Some(last) = results.last_mut() {
            let faults = end.faults.iter().filter(|fault| !fault.is_of_the_boot());
            last.causes.extend(faults.map(|fault| caused(fault, false)));
        }
        end.writes.map(|()| results)
    }
}

impl Step {
    fn take(
        &self,
        Part { plan, remainder: Remainder { failing, .. }, .. }: &Part,
        session: &mut AgentSession,
    ) -> Evidence {
        let attempt = match self {
            Self::Test(job) => session.run_test_of(&plan.suite, job),
            Self::Errand(job, errand) => {
                session.run_errand(&plan.suite, job, Errand::clone(errand), failing.clone())
            }
        };
        let mut evidence = match self {
            Self::Test(_) => {
                let failed = outcome::of(plan, &attempt).tests.into_iter().find(|it| it.status.is_failure());
                failed
                    .and_then(|test| failure_among_others(test, failing))
                    .unwrap_or(Evidence::finished(TOGETHER, []))
            }
            Self::Errand(..) => attempt.test,
        };
        evidence.causes.extend(attempt.faults.iter().map(|fault| caused(fault, false)));
        evidence
    }
}

/// The whole names of `test`, which has failed, and of its subtests that have.
pub(super) fn failures_in(test: &Test) -> Vec<String> {
    let failed = test.subtests.iter().filter(|subtest| subtest.status.is_failure());
    [test.name.clone()].into_iter().chain(failed.map(|it| format!("{}/{}", test.name, it.name))).collect()
}

/// The evidence against a run in which this `test` has failed, unless only what is `failing` anyway has.
fn failure_among_others(test: Test, failing: &Failing) -> Option<Evidence> {
    let mut names = failures_in(&test);
    names.retain(|name| test.status != Status::Fail || !failing.contains(name));
    names.first()?;
    let causes =
        names.into_iter().map(Cause::FailedAmongOthers).chain(test.reason.map(Cause::ReportedFailure));
    Some(Evidence {
        output: test.output,
        kernel_log: test.kernel_log,
        ..Evidence::finished(TOGETHER, causes)
    })
}

fn has_failed(evidence: &Evidence) -> bool {
    evidence.verdict().status.is_failure()
}

pub(super) fn is_flaky_within(plan: &Plan, test: &str) -> bool {
    plan.options.expected.expectations.has_within(EntryKind::Flaky, &plan.suite.name, test)
}

/// How many a step gets in all, if the last has left this `evidence`.
fn attempts_after(plan: &Plan, evidence: &Evidence) -> u32 {
    if !has_failed(evidence) || evidence.faults().next().is_some() {
        return 1;
    }
    let culprits = Vec::from_iter(evidence.causes.iter().filter_map(|cause| match cause {
        Cause::FailedAmongOthers(name) => Some(&name[..]),
        _ => None,
    }));
    let is_excused = |name: &&str| {
        let is_only_around = culprits.iter().any(|other| other.starts_with(&format!("{name}/")));
        let is_listed = |test, subtest| {
            plan.options.expected.expectations.has(EntryKind::Flaky, &plan.suite.name, test, subtest)
        };
        is_only_around
            || is_listed(name, None)
            || name.match_indices('/').any(|(at, _)| is_listed(&name[..at], Some(&name[at + 1..])))
    };
    let may_be_chance =
        is_flaky_within(plan, TOGETHER) || !culprits.is_empty() && culprits.iter().all(is_excused);
    match plan.options.policy.retries {
        Some(0) => 1,
        _ if may_be_chance => ATTEMPTS_AT_A_FLAKY_TEST,
        retries => retries.unwrap_or(0).saturating_add(1),
    }
}

/// One test with the failures of all these `results`, if they have any.
pub(super) fn one_for_all(results: impl Iterator<Item = Evidence>) -> Option<Test> {
    let mut failed = results.filter(has_failed);
    let mut first = failed.next()?;
    for evidence in failed {
        first.causes.extend(evidence.causes);
        first.output += &evidence.output;
    }
    Some(first.to_test())
}
