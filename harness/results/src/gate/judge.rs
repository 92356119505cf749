//! Decides, for each test and subtest of a run, whether it has got worse.

use std::collections::{HashMap, HashSet};

use super::expectations::Entry;
use super::{Baseline, Expectations, Item, Key, Kind, items};
use crate::text::one_line;
use crate::{Fault, Finding, Run, Selection, Status, Verdict};

/// What a run is held against.
#[derive(Clone, Copy)]
pub enum Standard<'a> {
    /// A failure must be expected.
    Gate {
        expectations: &'a Expectations,
        baseline: Option<&'a Baseline>,
        /// What it leaves out has not vanished.
        selection: &'a Selection,
    },
    /// A failure must be the base's too.
    Base {
        base: &'a Run,
        /// By how many percent a case's count of instructions may grow.
        most_growth: Option<f64>,
    },
}

struct Judge<'a> {
    standard: Standard<'a>,
    entries: Vec<&'a Entry>,
    /// `None` if nothing is known of earlier runs.
    before: Option<HashMap<Key, Status>>,
    base_items: HashMap<Key, Item<'a>>,
}

/// Fills in the run's findings, and adds the expectations that match nothing to its `unmatched`.
pub fn judge(run: &mut Run, standard: Standard) {
    let suite = run.suite.clone();
    let judge = match standard {
        Standard::Gate { expectations, baseline, .. } => Judge {
            standard,
            entries: expectations.of(&suite).collect(),
            before: baseline
                .map(|baseline| baseline.of(&suite).map(|(key, status)| (key.clone(), status)).collect()),
            base_items: HashMap::new(),
        },
        Standard::Base { base, .. } => {
            let base_items: HashMap<_, _> = items(base)
                .into_iter()
                .filter(|item| item.status() != Status::NotRun)
                .map(|item| (item.key.clone(), item))
                .collect();
            let before = Some(base_items.iter().map(|(key, item)| (key.clone(), item.status())).collect());
            Judge { standard, entries: Vec::new(), before, base_items }
        }
    };
    let items = items(run);
    let mut findings: Vec<_> = items.iter().filter_map(|item| judge.item(item)).collect();
    findings.extend(judge.vanished(run, &items, &findings));
    findings.extend(run.unowned_faults().map(|fault| judge.unowned(fault)));
    findings.sort_by(|a, b| (&a.test, &a.subtest).cmp(&(&b.test, &b.subtest)));
    let unmatched = judge.unmatched(run, &items);
    run.unmatched.extend(unmatched);
    run.findings = Some(findings);
}

impl Judge<'_> {
    fn entry(&self, kind: Kind, key: &Key) -> Option<&Entry> {
        self.entries.iter().copied().find(|entry| entry.kind == kind && entry.covers(key))
    }

    /// Why a kernel fault is no news, if it is not.
    fn excuse(&self, fault: &Fault) -> Option<String> {
        match self.standard {
            Standard::Gate { .. } => self
                .entries
                .iter()
                .find(|entry| entry.kind == Kind::Fault && entry.is_for_test(&fault.title))
                .map(|entry| entry.reason.clone()),
            Standard::Base { base, .. } => base
                .faults
                .iter()
                .any(|known| (&known.title, &known.owner) == (&fault.title, &fault.owner))
                .then(|| format!("kernel fault: {}", fault.title)),
        }
    }

    fn item(&self, item: &Item) -> Option<Finding> {
        let before = self.before.as_ref().and_then(|before| before.get(&item.key).copied());
        let is_new = self.before.is_some() && before.is_none();
        let has = |kind| self.entry(kind, &item.key).is_some();
        let (verdict, blocks, note) = match item.status() {
            Status::NotRun => return None,
            Status::Skip if is_new => (Verdict::New, false, item.reason().to_owned()),
            Status::Skip if before.is_some_and(|before| before != Status::Skip) && !has(Kind::Skip) => {
                (Verdict::NewlySkipped, true, item.reason().to_owned())
            }
            Status::Skip => return None,
            Status::Pass
                if item.subtest.map_or(
                    item.test.flaky && !item.test.subtests.iter().any(|subtest| subtest.flaky),
                    |subtest| subtest.flaky,
                ) =>
            {
                let first = item.test.attempts.first().and_then(|attempt| attempt.reason.as_deref());
                (
                    Verdict::Flaky,
                    false,
                    format!("passed in a fresh VM, after: {}", first.unwrap_or("a failure")),
                )
            }
            Status::Pass
                if before.is_some_and(|before| before != Status::Pass)
                    && !has(Kind::Flaky)
                    && !has(Kind::Skip) =>
            {
                (Verdict::Fixed, false, String::new())
            }
            Status::Pass
                if self
                    .entries
                    .iter()
                    .any(|entry| entry.kind == Kind::Fail && entry.is_exactly(&item.key)) =>
            {
                (Verdict::Fixed, false, "it is still listed as a known failure".into())
            }
            Status::Pass if is_new => (Verdict::New, false, String::new()),
            Status::Pass => self.effort(item)?,
            _ => self.failure(item, before)?,
        };
        let (test, subtest) = item.key.clone();
        Some(Finding {
            test,
            subtest,
            verdict,
            blocks,
            before,
            now: Some(item.status()),
            note: one_line(note.lines().next().unwrap_or_default()),
        })
    }

    fn failure(&self, item: &Item, before: Option<Status>) -> Option<(Verdict, bool, String)> {
        let worse = if before.is_some() { Verdict::Regressed } else { Verdict::New };
        let faults = &item.test.faults;
        if let Some(fault) =
            faults.iter().find(|fault| item.subtest.is_none() && self.excuse(fault).is_none())
        {
            return Some((worse, true, format!("kernel fault: {}", fault.title)));
        }
        let excused = || Some((Verdict::StillFailing, false, self.excuse(faults.first()?)?));
        // A subtest that was open when the kernel died shares its test's fate.
        let cut_short = item.subtest.is_some_and(|subtest| subtest.status == Status::Crash);
        if item.test.only_faults && (item.subtest.is_none() || cut_short)
            || item.subtest.is_none() && item.test.only_subtests_failed
        {
            return excused().filter(|_| item.subtest.is_none());
        }
        let failed_before = before.is_some_and(Status::is_failure);
        // What has been working is excused only by its own name, not by that of something around it.
        let entry = |kind| {
            let is_for_it = |entry: &&Entry| {
                if before.is_some() && !failed_before {
                    entry.names(&item.key)
                } else {
                    entry.covers(&item.key)
                }
            };
            self.entries.iter().copied().filter(|entry| entry.kind == kind).find(is_for_it)
        };
        Some(match (entry(Kind::Fail), self.entry(Kind::Flaky, &item.key), self.standard) {
            // The entry was written for a failure. A hang or a crash is news.
            (Some(_), None, _) if before == Some(Status::Fail) && item.status() != Status::Fail => {
                (worse, true, item.reason().into())
            }
            (Some(entry), ..) => (Verdict::StillFailing, false, listed(item, entry)),
            (_, Some(entry), _) => (Verdict::Flaky, false, entry.reason.clone()),
            (.., Standard::Base { .. }) if failed_before && !self.fails_anew(item) => {
                (Verdict::StillFailing, false, item.reason().into())
            }
            (.., Standard::Gate { .. }) if failed_before => {
                (Verdict::StillFailing, true, format!("{} (no entry expects that)", item.reason()))
            }
            _ => (worse, true, item.reason().into()),
        })
    }

    /// Whether what fails on both sides had no failure of its own in the base, or a milder one.
    fn fails_anew(&self, item: &Item) -> bool {
        let base = &self.base_items[&item.key];
        item.subtest.is_none() && (base.test.only_subtests_failed || base.test.only_faults)
            || base.status() == Status::Fail && item.status() != Status::Fail
    }

    fn effort(&self, item: &Item) -> Option<(Verdict, bool, String)> {
        let Standard::Base { most_growth, .. } = self.standard else { return None };
        let (before, now) =
            (self.base_items.get(&item.key)?.effort()?.instructions, item.effort()?.instructions);
        let growth = (now as f64 - before as f64) * 100.0 / before.max(1) as f64;
        let verdict = if now > before { Verdict::Costlier } else { Verdict::Cheaper };
        (now != before).then(|| {
            (
                verdict,
                most_growth.is_some_and(|most| growth > most),
                format!("{before} to {now} instructions ({growth:+.1}%)"),
            )
        })
    }

    fn unowned(&self, fault: &Fault) -> Finding {
        let (verdict, blocks, note) = match self.excuse(fault) {
            Some(reason) => (Verdict::StillFailing, false, reason),
            None => (Verdict::Regressed, true, "a kernel fault that no test was found to cause".into()),
        };
        Finding {
            test: "(kernel)".into(),
            subtest: Some(one_line(&fault.title)),
            verdict,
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
        let present: HashMap<_, _> = items.iter().map(|item| (&item.key, item)).collect();
        let blocking: HashSet<_> = findings
            .iter()
            .filter(|finding| finding.blocks && finding.subtest.is_none())
            .map(|finding| &finding.test)
            .collect();
        let is_gone = |key: &Key| {
            let whole = (key.0.clone(), None);
            let explained = match present.get(&whole) {
                None => {
                    key.1.is_some() && self.before.as_ref().is_some_and(|before| before.contains_key(&whole))
                }
                // What stops a test also stops its subtests, and is said once.
                Some(test) => {
                    blocking.contains(&key.0)
                        || test.status() == Status::Skip && self.entry(Kind::Skip, &whole).is_some()
                        || test.status().is_failure() && self.entry(Kind::Flaky, &whole).is_some()
                }
            };
            !present.contains_key(key) && !explained && !elsewhere.contains(&key.0) && self.is_selected(key)
        };
        let finding = |(key, before): (&Key, &Status)| Finding {
            test: key.0.clone(),
            subtest: key.1.clone(),
            verdict: Verdict::Vanished,
            blocks: true,
            before: Some(*before),
            now: None,
            note: String::new(),
        };
        self.before.iter().flatten().filter(|(key, _)| is_gone(key)).map(finding).collect()
    }

    fn unmatched(&self, run: &Run, items: &[Item]) -> Vec<String> {
        let Standard::Gate { selection, .. } = self.standard else { return Vec::new() };
        let elsewhere = run.shard.iter().flat_map(|shard| &shard.elsewhere);
        let is_used = |entry: &Entry| match entry.kind {
            // The runner, which leaves those tests out, reports these.
            Kind::Deny => true,
            Kind::Fault => {
                run.shard.is_some()
                    || selection.is_restricted()
                    || run.faults.iter().any(|fault| entry.is_for_test(&fault.title))
            }
            // The subtests of a test that did not pass may not have been reached.
            _ => {
                items.iter().any(|item| {
                    entry.covers(&item.key)
                        || item.subtest.is_none()
                            && item.status() != Status::Pass
                            && !item.test.only_subtests_failed
                            && entry.is_for_test(&item.key.0)
                }) || elsewhere.clone().any(|test| entry.is_for_test(test))
                    || selection.is_restricted()
            }
        };
        let can_tell = run.error.is_none() && (!items.is_empty() || run.shard.is_none());
        self.entries.iter().filter(|entry| can_tell && !is_used(entry)).map(|entry| entry.shown()).collect()
    }
}

/// Both reasons, so that a known failure that now has another cause can be seen to.
fn listed(item: &Item, entry: &Entry) -> String {
    match item.reason().lines().next().unwrap_or_default().trim() {
        now if now.is_empty() || now.starts_with(&entry.reason) => entry.reason.clone(),
        now => format!("{} (now: {now})", entry.reason),
    }
}
