//! Gathers the facts about each test and subtest of a run for the rules, and finds what has vanished.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::baseline::Baseline;
use super::costs::{Costs, costs_in, count_before, excess};
use super::expectations::{Entry, Expectations, Kind};
use super::kind_of_failure::{KindOfFailure, is_quoted};
use super::rules::{Against, Before, Facts, Faults, Ground, Listed, Ruling, Steadiness, rule};
use super::{ATTEMPTS_AT_A_FLAKY_TEST, Cuts, Item, Key, items};
use crate::model::KERNEL_TEST;
use crate::text::one_line;
use crate::{AT_EXIT, Fault, Finding, Judgement, NOT_OK, Run, Selection, Status, Subject, TOGETHER};

/// What a run is held against.
#[derive(Clone, Copy)]
pub enum Standard<'a> {
    /// A failure must be expected.
    Gate {
        expectations: &'a Expectations,
        baseline: Option<&'a Baseline>,
        costs: Option<&'a Costs>,
        /// What it leaves out has not vanished.
        selection: &'a Selection,
    },
    /// A failure must be the base's too.
    Base {
        base: &'a Run,
        /// By how many percent a case's count of instructions may grow, in the place of the usual rule.
        most_growth: Option<f64>,
    },
}

struct Judge<'a> {
    standard: Standard<'a>,
    suite: &'a str,
    /// `None` if nothing is known of earlier runs.
    before: Option<HashMap<Key, Status>>,
    base_items: HashMap<Key, Item<'a>>,
    /// `None` if no earlier costs are known.
    costs_before: Option<BTreeMap<Key, u64>>,
    costs: BTreeMap<Key, u64>,
}

/// `run` with its findings, and with the expectations that match nothing added to its `unmatched`.
pub fn judge(mut run: Run, standard: Standard) -> Run {
    let suite = run.suite.clone();
    let judge = match standard {
        Standard::Gate { baseline, costs, .. } => Judge {
            standard,
            suite: &suite,
            before: baseline
                .map(|baseline| baseline.of(&suite).map(|(key, status)| (key.clone(), status)).collect()),
            base_items: HashMap::new(),
            costs_before: costs.map(|costs| costs.of(&suite)),
            costs: costs_in(&run),
        },
        Standard::Base { base, .. } => {
            let base_items: HashMap<_, _> = items(base)
                .into_iter()
                .filter(|item| item.status() != Status::NotRun)
                .map(|item| (item.key.clone(), item))
                .collect();
            let before = Some(base_items.iter().map(|(key, item)| (key.clone(), item.status())).collect());
            Judge {
                standard,
                suite: &suite,
                before,
                base_items,
                costs_before: Some(costs_in(base)),
                costs: costs_in(&run),
            }
        }
    };
    let items = items(&run);
    let mut findings: Vec<_> = items.iter().filter_map(|item| judge.item(item)).collect();
    findings.extend(judge.vanished(&run, &items, &findings));
    if matches!(standard, Standard::Base { .. }) {
        tell_of_whole_tests(&mut findings, &judge.base_items);
    }
    findings.extend(run.unowned_faults().map(|fault| judge.unowned(fault)));
    findings.sort_by(|a, b| (&a.test, &a.subtest).cmp(&(&b.test, &b.subtest)));
    let unmatched = judge.unmatched(&run, &items);
    run.has_unaccepted_skip = items.iter().any(|item| judge.is_unaccepted_skip(item));
    run.unmatched.extend(unmatched);
    run.findings = Some(findings);
    run
}

/// A test that fails often gives its failure another name than its pass, and loses its later results. That is one
/// regression of the test, and not some subtests that are new and others that have vanished.
fn tell_of_whole_tests(findings: &mut Vec<Finding>, base_items: &HashMap<Key, Item>) {
    let has_failed = |finding: &Finding| finding.blocks && finding.now.is_some_and(Status::is_failure);
    let failed: HashSet<_> = findings.iter().filter(|it| has_failed(it)).map(|it| it.test.clone()).collect();
    let has_vanished = |it: &mut Finding| it.judgement == Judgement::Vanished && failed.contains(&it.test);
    let cut_short: HashSet<_> = findings.extract_if(.., has_vanished).map(|finding| finding.test).collect();
    for test in cut_short {
        let is_a_failed_subtest =
            |it: &mut Finding| it.test == test && it.subtest.is_some() && has_failed(it);
        let first = Vec::from_iter(findings.extract_if(.., is_a_failed_subtest)).into_iter().next();
        let is_told = findings.iter().any(|other| other.test == test && has_failed(other));
        if let Some(first) = first.filter(|_| !is_told) {
            let line = format!("{NOT_OK} {}", first.subtest.as_deref().unwrap_or_default());
            let note = if first.note.ends_with(NOT_OK) {
                first.note.replace(NOT_OK, &line)
            } else {
                format!("{line}: {}", first.note)
            };
            let before = base_items.get(&(test, None)).map(Item::status);
            findings.push(Finding { subtest: None, judgement: Judgement::Regressed, before, note, ..first });
        }
    }
}

/// Judges a run that no gate has, with nothing expected: every failure counts.
pub fn judge_plainly(run: Run) -> Run {
    if run.findings.is_some() {
        return run;
    }
    let (expectations, selection) = (&Expectations::default(), &Selection::default());
    judge(run, Standard::Gate { expectations, baseline: None, costs: None, selection })
}

impl Judge<'_> {
    /// The entries of one kind that hold for `key`.
    fn entries(&self, kind: Kind, key: &Key) -> Vec<&Entry> {
        let Standard::Gate { expectations, .. } = self.standard else { return Vec::new() };
        expectations.covering(self.suite, key).into_iter().filter(|entry| entry.kind == kind).collect()
    }

    fn entry(&self, kind: Kind, key: &Key) -> Option<&Entry> {
        self.entries(kind, key).first().copied()
    }

    /// Why a kernel fault is no news, if it is not.
    fn excuse(&self, fault: &Fault) -> Option<String> {
        match self.standard {
            Standard::Gate { .. } => {
                let entry = fault.titles().find_map(|title| self.entry(Kind::Fault, &(title.clone(), None)));
                entry.map(|entry| format!("{} (kernel fault: {})", entry.reason, fault.title))
            }
            Standard::Base { base, .. } => {
                let is_same = |known: &Fault| {
                    known.owner == fault.owner && fault.titles().any(|title| *title == known.title)
                };
                base.faults.iter().any(is_same).then(|| format!("kernel fault: {}", fault.title))
            }
        }
    }

    fn item(&self, item: &Item) -> Option<Finding> {
        let facts = self.facts(item);
        let of_its_verdict = rule(&facts)
            .map(|Ruling { judgement, blocks, ground }| (judgement, blocks, self.note(item, &facts, ground)));
        // The first that fails the gate, or else the first.
        let all = of_its_verdict.into_iter().chain(self.effort(item));
        let (judgement, blocks, note) = all.min_by_key(|(_, blocks, _)| !blocks)?;
        let (test, subtest) = item.key.clone();
        let before = if let Before::Was(status) = facts.before { Some(status) } else { None };
        let mut note = one_line(note.lines().next().unwrap_or_default());
        if let Some(reruns) = item.reruns().filter(|_| item.is_unsteady()) {
            note.insert_str(0, &reruns.preface());
        }
        Some(Finding {
            subject: Subject::Test,
            test,
            subtest,
            judgement,
            blocks,
            before,
            now: Some(facts.now),
            note,
        })
    }

    fn facts(&self, item: &Item) -> Facts {
        let before = match &self.before {
            None => Before::Unknown,
            Some(statuses) => statuses.get(&item.key).map_or(Before::Absent, |status| Before::Was(*status)),
        };
        let is_named = || self.entries(Kind::Fail, &item.key).iter().any(|entry| entry.is_exactly(&item.key));
        let as_flaky = self.entry(Kind::Flaky, &item.key).is_some();
        Facts {
            now: item.status(),
            before,
            passed_on_retry: item.passed_on_retry(),
            steadiness: match item.reruns() {
                _ if item.is_unsteady() => Steadiness::SometimesPasses,
                Some(reruns) if reruns.attempts >= ATTEMPTS_AT_A_FLAKY_TEST => Steadiness::NeverPasses,
                _ => Steadiness::Unknown,
            },
            has_new_cause: item.status().is_failure() && self.other_known_cause(item, before).is_some(),
            is_past_limit: item.test.past_limit && item.subtest.is_none(),
            faults: match self.unexcused_fault(item) {
                Some(_) => Faults::SomeUnexcused,
                None if item.faults().is_empty() => Faults::None,
                None => Faults::AllExcused,
            },
            // A test that is listed as flaky as a whole must pass as a whole.
            failure_is_not_its_own: item.failure_is_not_its_own() && !(as_flaky && item.fails_by_turns()),
            listed: Listed {
                as_failing: !self.known_failures(item, before).is_empty(),
                as_failing_by_name: item.status() == Status::Pass && is_named(),
                as_flaky,
                as_skipping: self.entry(Kind::Skip, &item.key).is_some(),
            },
            against: match self.standard {
                Standard::Gate { .. } => Against::Expectations,
                Standard::Base { .. } => {
                    let is_excused = |base: &Item| base.subtest.is_none() && base.failure_is_not_its_own();
                    Against::Base {
                        failure_was_not_its_own: self.base_items.get(&item.key).is_some_and(is_excused),
                        sometimes_passed: self.base_items.get(&item.key).is_some_and(Item::is_unsteady),
                    }
                }
            },
        }
    }

    fn unexcused_fault<'a>(&self, item: &Item<'a>) -> Option<&'a Fault> {
        item.faults().iter().find(|fault| self.excuse(fault).is_none())
    }

    /// The entries that list its failure. One for something around it covers only what is known to have failed with that.
    fn known_failures(&self, item: &Item, before: Before) -> Vec<&Entry> {
        let has_its_test = |known: &HashMap<Key, Status>| known.contains_key(&(item.key.0.clone(), None));
        let needs_its_own = match before {
            Before::Was(status) => !status.is_failure(),
            Before::Absent | Before::Unknown => self.before.as_ref().is_some_and(has_its_test),
        };
        let mut entries = self.entries(Kind::Fail, &item.key);
        entries.retain(|entry| item.status().is_failure() && (!needs_its_own || entry.names(&item.key)));
        entries
    }

    /// What `item` says now, and how it is known to fail, if those differ.
    fn other_known_cause<'a>(&self, item: &'a Item, before: Before) -> Option<(&'a str, String)> {
        let recorded = match self.standard {
            Standard::Gate { baseline, .. } => {
                baseline.and_then(|it| it.cause_of(self.suite, &item.key)).cloned()
            }
            Standard::Base { .. } => self.base_items.get(&item.key).map(KindOfFailure::of),
        };
        // Nothing but a baseline or a quotation can make a known failure of a hang or a crash.
        let known_status = match before {
            Before::Was(status) if status.is_failure() => status,
            _ => Status::Fail,
        };
        if let Some(known) = recorded {
            let news = known.news_in(item).or((item.status() != known_status).then(|| item.reason()));
            return news.map(|news| (news, known.to_string()));
        }
        let entries = self.known_failures(item, before);
        let is_for_it = |entry: &&Entry| {
            is_quoted(&entry.reason, item.own_reason()).unwrap_or(item.status() == known_status)
        };
        let other = entries.first().filter(|_| !entries.iter().any(is_for_it));
        other.map(|entry| (item.own_reason(), entry.reason.clone()))
    }

    fn is_unaccepted_skip(&self, item: &Item) -> bool {
        let is_blessed = matches!(self.standard, Standard::Gate { .. })
            && self.before.as_ref().is_some_and(|before| before.get(&item.key) == Some(&Status::Skip));
        let is_accepted = || is_blessed || self.entry(Kind::Skip, &item.key).is_some();
        let stands_for_its_test =
            || item.subtest.is_none() || item.test.status == Status::Pass && item.test.has_only_skipped();
        item.status() == Status::Skip && stands_for_its_test() && !is_accepted()
    }

    fn note(&self, item: &Item, facts: &Facts, ground: Ground) -> String {
        let note = match ground {
            Ground::Verdict => Some(item.own_reason().to_owned()),
            Ground::EarlierAttempt => {
                let first = item.test.attempts.first().and_then(|attempt| attempt.reason.as_deref());
                Some(format!("passed in a fresh VM, after: {}", first.unwrap_or("a failure")))
            }
            Ground::UnexcusedFault => {
                self.unexcused_fault(item).map(|fault| format!("kernel fault: {}", fault.title))
            }
            Ground::ExcusedFault => item.faults().first().and_then(|fault| self.excuse(fault)),
            Ground::ListedAsFailing => {
                self.known_failures(item, facts.before).first().map(|entry| listed(item, entry))
            }
            Ground::ListedAsFlaky => self.entry(Kind::Flaky, &item.key).map(|entry| entry.reason.clone()),
            Ground::NewCause => self.other_known_cause(item, facts.before).map(|(now, known)| {
                format!("{} (the known failure is another: {known})", now.lines().next().unwrap_or_default())
            }),
            Ground::NoLongerFlaky => Some(format!(
                "it is listed as flaky, and passed in none of {ATTEMPTS_AT_A_FLAKY_TEST} attempts, as a test that passes half of the time \
                 does once in {}: {}",
                2u32.pow(ATTEMPTS_AT_A_FLAKY_TEST),
                item.reason()
            )),
            Ground::StaleEntry => Some("it is still listed as a known failure".into()),
            Ground::NoEntry => Some(format!("{} (no entry expects that)", item.own_reason())),
        };
        note.unwrap_or_default()
    }

    /// How the verifier's work on a case has changed.
    fn effort(&self, item: &Item) -> Option<(Judgement, bool, String)> {
        let (known, now) = (self.costs_before.as_ref()?, *self.costs.get(&item.key)?);
        let before = count_before(known, &item.key, item.test.has_as_setting(item.key.1.as_ref()?));
        let growth = before.map(|before| (now as f64 - before as f64) * 100.0 / before.max(1) as f64);
        let (is_too_much, why) = match self.standard {
            Standard::Base { most_growth: Some(most), .. } => (growth > Some(most), None),
            _ => {
                let why = excess(before, now);
                (why.is_some(), why)
            }
        };
        if !is_too_much && known.get(&item.key).is_none_or(|before| *before == now) {
            return None;
        }
        let mut note = match before.zip(growth) {
            Some((before, growth)) => format!("{before} to {now} instructions ({growth:+.1}%)"),
            None => format!("{now} instructions"),
        };
        note.extend(why.map(|why| format!(", {why}")));
        Some((if before < Some(now) { Judgement::Costlier } else { Judgement::Cheaper }, is_too_much, note))
    }

    fn unowned(&self, fault: &Fault) -> Finding {
        let (judgement, blocks, note) = match self.excuse(fault) {
            Some(reason) => (Judgement::StillFailing, false, reason),
            None => (Judgement::Regressed, true, "a kernel fault that no test was found to cause".into()),
        };
        Finding {
            subject: Subject::Kernel,
            test: KERNEL_TEST.into(),
            subtest: Some(one_line(&fault.title)),
            judgement,
            blocks,
            before: None,
            now: Some(Status::Fail),
            note,
        }
    }

    fn is_selected(&self, (test, subtest): &Key) -> bool {
        match self.standard {
            Standard::Gate { selection, .. } => selection.includes(test, subtest.as_deref()),
            Standard::Base { .. } => true,
        }
    }

    fn vanished(&self, run: &Run, items: &[Item], findings: &[Finding]) -> Vec<Finding> {
        let elsewhere: HashSet<_> =
            run.shard.iter().flat_map(|shard| &shard.elsewhere).map(|name| one_line(name)).collect();
        // Where nothing ran, nothing can be told. Another shard has the suite, or the error is reported.
        if run.error.is_some() || items.is_empty() && !elsewhere.is_empty() {
            return Vec::new();
        }
        let left_out: HashSet<_> = run.left_out.iter().map(|test| one_line(&test.name)).collect();
        let present: HashMap<_, _> = items.iter().map(|item| (&item.key, item)).collect();
        let blocking: HashSet<_> = findings
            .iter()
            .filter(|finding| finding.blocks && finding.subtest.is_none())
            .map(|finding| &finding.test)
            .collect();
        let cuts = Cuts::of(run, items);
        let is_still_unreached = |key: &Key| match self.standard {
            Standard::Gate { baseline: Some(baseline), .. } => {
                baseline.has_as_unreached(self.suite, key) && cuts.may_hide(key)
            }
            _ => false,
        };
        let is_said_of_its_test = |(name, subtest): &Key| {
            let whole = (name.clone(), None);
            let Some(test) = present.get(&whole) else {
                let was_there = self.before.as_ref().is_some_and(|before| before.contains_key(&whole));
                return subtest.is_some() && was_there && !left_out.contains(name);
            };
            // What stops a test also stops its subtests.
            let may_skip = test.status() == Status::Skip && self.entry(Kind::Skip, &whole).is_some();
            let may_fail = test.status().is_failure()
                && !test.is_unsteady()
                && self.entry(Kind::Flaky, &whole).is_some();
            blocking.contains(name) || may_skip || may_fail || test.status() == Status::NotRun
        };
        let is_gone = |key: &Key| {
            let ran_unselected = key.1.is_none() && left_out.contains(&key.0);
            let has_passed_unsaid = [TOGETHER, AT_EXIT].contains(&&key.0[..]);
            // The settings that a program is tried under follow from its code.
            let was_a_setting = || {
                let test = present.get(&(key.0.clone(), None));
                test.zip(key.1.as_ref()).is_some_and(|(item, name)| item.test.has_as_setting(name))
            };
            let is_missing = !present.contains_key(key)
                && !was_a_setting()
                && !ran_unselected
                && !has_passed_unsaid
                && !elsewhere.contains(&key.0);
            is_missing && !is_said_of_its_test(key) && !is_still_unreached(key) && self.is_selected(key)
        };
        let finding = |(key, before): (&Key, &Status)| Finding {
            subject: Subject::Test,
            test: key.0.clone(),
            subtest: key.1.clone(),
            judgement: Judgement::Vanished,
            blocks: true,
            before: Some(*before),
            now: None,
            note: String::new(),
        };
        self.before.iter().flatten().filter(|(key, _)| is_gone(key)).map(finding).collect()
    }

    fn unmatched(&self, run: &Run, items: &[Item]) -> Vec<String> {
        let Standard::Gate { expectations, selection, .. } = self.standard else { return Vec::new() };
        let can_tell = run.error.is_none() && (!items.is_empty() || run.shard.is_none());
        if !can_tell || selection.is_restricted() {
            return Vec::new();
        }
        let mut used = Vec::new();
        for item in items {
            used.extend(expectations.covering(self.suite, &item.key));
            // The subtests of a test that did not pass may not have been reached.
            if item.subtest.is_none() && item.status() != Status::Pass && !item.test.only_subtests_failed {
                used.extend(expectations.within(self.suite, &item.key.0));
            }
        }
        for test in run.shard.iter().flat_map(|shard| &shard.elsewhere) {
            used.extend(expectations.within(self.suite, test));
        }
        let used: HashSet<_> = used.into_iter().map(|entry| (&entry.file, entry.line)).collect();
        let is_used = |entry: &Entry| match entry.kind {
            // The runner, which leaves those tests out, reports these.
            Kind::Deny => true,
            Kind::Fault => {
                run.shard.is_some()
                    || run.faults.iter().flat_map(Fault::titles).any(|title| entry.is_for_test(title))
            }
            _ => used.contains(&(&entry.file, entry.line)),
        };
        expectations.of(self.suite).filter(|entry| !is_used(entry)).map(Entry::shown).collect()
    }
}

/// Both reasons, so that a known failure that now has another cause can be seen to.
fn listed(item: &Item, entry: &Entry) -> String {
    match item.reason().lines().next().unwrap_or_default().trim() {
        now if now.is_empty() || now.starts_with(&entry.reason) => entry.reason.clone(),
        now => format!("{} (now: {now})", entry.reason),
    }
}
