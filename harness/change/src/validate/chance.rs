//! Tells a change that makes a test fail now and then from a test that does so anyway.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kernbed_kernels::BuildError;
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::gate::{Attempts, compare};
use kernbed_results::text::one_line;
use kernbed_results::{Finding, Judgement, Outcome, Run, Status, Subject, Test};

use super::programs::add_faults;
use super::sides::{Samples, Side, Sides, TestId, find, tests_of};
use crate::statistics::Rate;
use crate::workbench::Sampling;

/// So often do the tests run in all that reach the change, as far as the first budget goes.
const RUNS: u32 = 10;
const TO_REPEAT: Duration = Duration::from_secs(30);
/// Where the kernels seem to differ, each gets so many runs, and then twice as many, as far as the second budget goes.
const FIRST_RUNS: u32 = 5;
const MOST_RUNS: u32 = 40;
const TO_DECIDE: Duration = Duration::from_secs(300);
/// A difference that chance gives more often than this is not significant.
const SIGNIFICANT: f64 = 0.01;
/// One that it gives no more often than this leaves the validation incomplete, if there was no time for all the runs.
const SUSPICIOUS: f64 = 0.15;
/// What a run costs beyond the test's own time, where it leaves its guest as it was and where it does not.
const TO_START: Duration = Duration::from_millis(100);
const TO_START_A_GUEST: Duration = Duration::from_secs(2);

/// The further runs of tests on both kernels.
#[derive(Default)]
pub struct Chance {
    before: Samples,
    after: Samples,
    /// On telling the kernels apart.
    spent: Duration,
    /// The tests in which they may differ, each with its counts.
    undecided: Vec<String>,
}

/// A finding that chance may have brought about.
struct Doubt {
    id: TestId,
    /// Where the failure was seen.
    worse: Side,
    rates: [Rate; 2],
    /// The titles of the kernel faults that the base has not shown. One report is proof of a bug, so all that is open
    /// then is whether the base has that too.
    new_faults: Vec<String>,
    cost: Duration,
}

fn cost_of(test: &Test) -> Duration {
    Duration::from_millis(test.duration_ms)
        + if test.status.is_failure() { TO_START_A_GUEST } else { TO_START }
}

/// Whether it, or a subtest, has passed in a rerun.
pub fn is_unsteady(test: &Test) -> bool {
    test.reruns.iter().chain(test.subtests.iter().flat_map(|it| &it.reruns)).any(|it| it.passes > 0)
}

fn with_unowned(mut run: Run, samples: &Samples) -> Run {
    let own = Vec::from_iter(
        samples.unowned.iter().filter(|(suite, _)| *suite == run.suite).map(|(_, fault)| fault.clone()),
    );
    add_faults(&mut run, own);
    run
}

/// Whether `sample` goes wrong as `example` does in `finding`, so that it would have excused that as a base.
fn shows(sample: &Test, example: &Test, finding: &Finding) -> bool {
    let run_of = |test: &Test| {
        let mut test = Test { reruns: None, ..test.clone() };
        test.subtests.iter_mut().for_each(|subtest| subtest.reruns = None);
        Run { faults: test.faults.clone(), tests: vec![test], ..Run::default() }
    };
    let mut judged = vec![run_of(example)];
    let is_it = |it: &Finding| it.blocks && (it.subtest.is_none() || it.subtest == finding.subtest);
    compare(&mut [run_of(sample)], &mut judged, None).is_ok()
        && !judged[0].findings.iter().flatten().any(is_it)
}

impl Doubt {
    fn is_significant(&self) -> bool {
        self.rates[0].chance_of_lead_over(self.rates[1]) <= SIGNIFICANT
    }

    fn is_gone(&self) -> bool {
        !self.rates[0].is_above(self.rates[1])
    }

    /// How many runs each side can use. A fault is looked for on the base at least once more.
    fn most_runs(&self) -> u32 {
        if self.new_faults.is_empty() {
            return MOST_RUNS;
        }
        1 + (TO_REPEAT.div_duration_f64(self.cost) as u32).clamp(1, FIRST_RUNS - 1)
    }

    fn is_open(&self) -> bool {
        let has_few_runs = self.rates[1].runs < FIRST_RUNS;
        let is_unclear = !self.is_significant() && (!self.is_gone() || has_few_runs);
        self.rates[1].runs < self.most_runs() && (is_unclear || !self.new_faults.is_empty())
    }

    /// Whether it would be excused only for want of time.
    fn is_suspicious(&self) -> bool {
        let [worse, better] = self.rates;
        self.worse == Side::After && better.failures > 0 && worse.chance_of_lead_over(better) <= SUSPICIOUS
    }

    /// Gives `finding`, which is about the test `now`, its counts and what follows from them. Only a base that fails too excuses a failure.
    fn decide(&self, finding: &mut Finding, now: &Test) {
        let [worse, better] = self.rates;
        if !self.new_faults.is_empty() && better.failures == 0 || better.runs == 1 {
            return;
        }
        let never_passes = worse.failures == worse.runs && !self.is_gone() && self.new_faults.is_empty();
        let is_real =
            self.is_significant() || self.worse == Side::After && (better.failures == 0 || never_passes);
        (finding.judgement, finding.blocks) = match self.worse {
            _ if !is_real => (Judgement::Flaky, false),
            Side::Before => (Judgement::Fixed, false),
            Side::After if finding.blocks => (finding.judgement, true),
            Side::After => (Judgement::Regressed, true),
        };
        let [after, before] = if self.worse == Side::After { self.rates } else { [better, worse] };
        let caveat = if is_real && !self.is_significant() { ", which may be chance" } else { "" };
        let reruns = now.reruns.iter().chain(now.subtests.iter().flat_map(|it| &it.reruns));
        let why =
            reruns.filter_map(|it| finding.note.strip_prefix(&it.preface())).next().unwrap_or(&finding.note);
        finding.note = format!("failed {after} after the change and {before} before{caveat}: {why}")
            .trim_end_matches(": ")
            .into();
    }
}

impl Chance {
    /// Repeats the `reaching` tests after the change, which come the best first. `runs` is how often the user wants them run.
    pub fn repeat(
        &mut self,
        sides: &mut Sides,
        after: &[Run],
        reaching: &[TestId],
        runs: Option<u32>,
    ) -> Result<(), BuildError> {
        let ends_by_itself =
            |test: &&Test| [Status::Pass, Status::Fail].contains(&test.status) && test.faults.is_empty();
        let costs =
            reaching.iter().filter_map(|id| Some((id, cost_of(find(after, id).filter(ends_by_itself)?))));
        let (mut times, mut left, mut wanted) = (runs.unwrap_or(RUNS) - 1, TO_REPEAT, Vec::new());
        for (id, cost) in costs {
            if wanted.is_empty() && runs.is_none() && cost <= left {
                // The best is not passed over for being slow.
                times = times.min(left.div_duration_f64(cost) as u32);
            }
            if runs.is_some() || cost * times <= left {
                left = left.saturating_sub(cost * times);
                wanted.push(id.clone());
            }
        }
        if wanted.is_empty() || times == 0 {
            return Ok(());
        }
        say(format_args!("repeating {} {times} times on {}", names(&wanted), sides.after.name));
        sides.sample(
            Side::After,
            &wanted,
            &Sampling { times, looks_for_leaks: false, injector: None },
            &mut self.after,
        )
    }

    /// How often each test has run after the change that was repeated.
    pub fn remark(&self) -> Option<String> {
        let counts = Vec::from_iter(
            self.after.tests.iter().map(|((_, name), more)| format!("{name} {} times", more.len() + 1)),
        );
        (!counts.is_empty())
            .then(|| format!("After the change, these ran more than once: {}.", counts.join(", ")))
    }

    /// Why nothing can be said of some tests.
    pub fn undecided(&self) -> Option<String> {
        let help = "help: validate again with -a for that test alone, or with -d to leave it out";
        let first = self.undecided.first()?;
        Some(format!("{first}, and there was no time to tell whether that is chance\n  {help}"))
    }

    /// Judges `after` against `before`. Where they seem to differ, it runs both again until that is significant or gone.
    pub fn judge(
        &mut self,
        sides: &mut Sides,
        before: &[Run],
        after: &[Run],
        most_growth: Option<f64>,
    ) -> Result<Vec<Run>, BuildError> {
        let mut wanted = FIRST_RUNS;
        loop {
            let mut judged = Vec::from_iter(after.iter().map(|run| self.with_later_failures(run)));
            compare(
                &mut Vec::from_iter(before.iter().map(|run| with_unowned(run.clone(), &self.before))),
                &mut judged,
                most_growth,
            )?;
            let (mut doubts, mut told, mut has_proof) = (Vec::new(), BTreeSet::new(), false);
            for run in &mut judged {
                for finding in run.findings.iter_mut().flatten() {
                    let Some(now) = run.tests.iter().find(|test| one_line(&test.name) == finding.test) else {
                        continue;
                    };
                    let Some(doubt) = self.doubt(finding, &run.suite, now, [before, after]) else { continue };
                    doubt.decide(finding, now);
                    if doubt.is_open() {
                        doubts.push(doubt);
                    } else {
                        has_proof |= finding.blocks;
                    }
                }
            }
            doubts.sort_by_key(|doubt| doubt.cost);
            // Of the tests that bring the same faults, one is enough to tell whether the base has those.
            doubts.retain(|doubt| doubt.new_faults.is_empty() || told.insert(doubt.new_faults.clone()));
            // One regression decides, whatever becomes of the other doubts.
            if has_proof {
                self.undecided.clear();
                return Ok(judged);
            }
            if wanted > MOST_RUNS || !self.sample_more(sides, &doubts, wanted)? {
                let counts = |it: &Doubt| {
                    format!(
                        "{} failed {} after the change and {} before",
                        one_line(&it.id.1),
                        it.rates[0],
                        it.rates[1]
                    )
                };
                self.undecided = doubts.iter().filter(|it| it.is_suspicious()).map(counts).collect();
                return Ok(judged);
            }
            wanted *= 2;
        }
    }

    /// `run`, in which each test has also what went wrong only when it was repeated.
    fn with_later_failures(&self, run: &Run) -> Run {
        let mut run = run.clone();
        for test in &mut run.tests {
            let Some(later) = self.after.tests.get(&(run.suite.clone(), test.name.clone())) else { continue };
            let outcome = |test: &Test| Outcome { tests: vec![test.clone()], left_out: Vec::new() };
            let mut attempts = Attempts::new(outcome(test));
            later.iter().for_each(|sample| attempts.add(outcome(sample)));
            *test = attempts.into_outcome(&[]).tests.remove(0);
        }
        let owned = Vec::from_iter(run.tests.iter().flat_map(|test| test.faults.clone()));
        add_faults(&mut run, owned);
        with_unowned(run, &self.after)
    }

    /// `now` is the test that `finding` is about, and `firsts` has the first runs before and after the change.
    fn doubt(&self, finding: &Finding, suite: &str, now: &Test, firsts: [&[Run]; 2]) -> Option<Doubt> {
        let id = (suite.to_owned(), now.name.clone());
        let (first_before, first_after) = (find(firsts[0], &id)?, find(firsts[1], &id)?);
        let base_is_unsteady = is_unsteady(first_before);
        let worse = match finding.judgement {
            // Run by itself, it would pass.
            _ if first_after.reruns.as_ref().is_some_and(|reruns| !reruns.fails_after.is_empty()) => {
                return None;
            }
            _ if finding.subject != Subject::Test => return None,
            Judgement::Costlier | Judgement::Cheaper => return None,
            _ if finding.blocks => Side::After,
            Judgement::StillFailing if base_is_unsteady => Side::After,
            Judgement::Fixed if base_is_unsteady => Side::Before,
            _ => return None,
        };
        let example = if worse == Side::After { now } else { first_before };
        let rate = |first: &Test, samples: &Samples| {
            let all = Vec::from_iter([first].into_iter().chain(samples.tests.get(&id).into_iter().flatten()));
            Rate {
                failures: all.iter().filter(|sample| shows(sample, example, finding)).count() as u32,
                runs: all.len() as u32,
            }
        };
        let mut rates = [rate(first_after, &self.after), rate(first_before, &self.before)];
        rates.rotate_left(usize::from(worse == Side::Before));
        rates[0].failures = rates[0].failures.max(1);
        let new_faults = now.faults.iter().filter(|fault| !fault.is_among(&first_before.faults));
        let new_faults = Vec::from_iter(new_faults.map(|fault| fault.title.clone()));
        // A command that reports tests runs whole.
        let whole = |runs: &[Run], test| {
            tests_of(runs)
                .find(|(other, it)| other.0 == id.0 && it.reports_tests)
                .map_or(cost_of(test), |(_, it)| cost_of(it))
        };
        let cost = whole(firsts[0], first_before)
            + if new_faults.is_empty() { whole(firsts[1], now) } else { Duration::ZERO };
        Some(Doubt { cost, id, worse, rates, new_faults })
    }

    /// Brings as many of `doubts` as there is time for to so many `runs` on each side. Returns whether there are any.
    fn sample_more(&mut self, sides: &mut Sides, doubts: &[Doubt], runs: u32) -> Result<bool, BuildError> {
        let (start, mut time, mut wanted) =
            (Instant::now(), TO_DECIDE.saturating_sub(self.spent), BTreeMap::new());
        for doubt in doubts {
            let runs = runs.min(doubt.most_runs());
            let cost = doubt.cost * runs.saturating_sub(doubt.rates[1].runs);
            if !wanted.contains_key(&doubt.id) && cost <= time {
                time -= cost;
                wanted.insert(doubt.id.clone(), runs);
            }
        }
        let looks_for_leaks =
            doubts.iter().flat_map(|doubt| &doubt.new_faults).any(|title| title.starts_with("kmemleak"));
        for (side, samples) in [(Side::Before, &mut self.before), (Side::After, &mut self.after)] {
            let mut by_need = BTreeMap::<_, Vec<_>>::new();
            let is_of_use = |id: &TestId| {
                side == Side::Before || doubts.iter().any(|it| it.id == *id && it.new_faults.is_empty())
            };
            for (id, runs) in wanted.iter().filter(|(id, _)| is_of_use(id)) {
                let done = 1 + samples.tests.get(id).map_or(0, Vec::len) as u32;
                by_need.entry(runs.saturating_sub(done)).or_default().push(id.clone());
            }
            for (times, ids) in by_need.into_iter().filter(|(times, _)| *times > 0) {
                let kernel = &sides.kernel(side).name;
                say(format_args!(
                    "the kernels seem to differ in {}, so {kernel} gets {times} more runs",
                    names(&ids)
                ));
                sides.sample(side, &ids, &Sampling { times, looks_for_leaks, injector: None }, samples)?;
            }
        }
        self.spent += start.elapsed();
        Ok(!wanted.is_empty())
    }
}

fn names(ids: &[TestId]) -> String {
    match ids {
        [_, _, _, _, ..] => format!("{} tests", ids.len()),
        _ => one_line(&Vec::from_iter(ids.iter().map(|(_, name)| &name[..])).join(", ")),
    }
}

/// The tests of `runs` that have these `names`, in their order. A command stands for all that it reports too.
pub fn ids_of(runs: &[Run], names: &[&str]) -> Vec<TestId> {
    let of_name = |name: &&str| {
        let is_named = |run: &Run, test: &Test| {
            test.name == *name || run.tests.last().is_some_and(|it| it.reports_tests && it.name == *name)
        };
        let all = runs.iter().flat_map(|run| run.tests.iter().map(move |test| (run, test)));
        Vec::from_iter(
            all.filter(|(run, test)| is_named(run, test))
                .map(|(run, test)| (run.suite.clone(), test.name.clone())),
        )
    };
    let mut seen = BTreeSet::new();
    names.iter().flat_map(of_name).filter(|id| seen.insert(id.clone())).collect()
}
