//! Runs the KUnit cases that are built into a kernel, in as few boots as give each its own verdict.
//!
//! KUnit's filter is one glob. So a boot runs everything if everything is selected, else a whole suite if that is,
//! else one case. The cases that a boot has not come to are run in the same way.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kernbed_messages::Result;
use kernbed_results::{Cause, Evidence, Fault, Pattern};
use kernbed_vm::internal::{BootEnd, Machine, WatchedBoot};

use super::log::{self, Results};
use crate::causes::caused;
use crate::suite::BootOrder;

#[derive(Default)]
pub struct BuiltIn {
    /// In the order in which the kernel runs them.
    cases: Vec<String>,
    /// Of cases that have run, and that the scheduler has not asked for yet.
    waiting: HashMap<String, Evidence>,
    /// The globs that would run a case for a second time.
    spent: HashSet<String>,
}

fn whole_suite_of(case: &str) -> String {
    format!("{}.*", case.split('.').next().unwrap_or_default())
}

impl BuiltIn {
    pub fn new(cases: Vec<String>) -> Self {
        Self { cases, ..Self::default() }
    }

    pub fn run(&mut self, case: &str, order: &BootOrder) -> Evidence {
        loop {
            if let Some(evidence) = self.waiting.remove(case) {
                return evidence;
            }
            // Counts can be read only once a boot has ended, so each case needs its own.
            let is_counted = !order.vm.counter_files.is_empty();
            let glob = if is_counted { case.into() } else { self.widest_glob(case, order) };
            match boot(&glob, order) {
                Ok(boot) => {
                    let last = self.share_out(&glob, &boot, order);
                    if let Some(suspect) = last.filter(|_| glob != case && boot.end != BootEnd::Ready) {
                        self.clear_if_sound_alone(&suspect, order);
                    }
                    if is_counted {
                        (order.counted)(boot.counts);
                    }
                }
                Err(error) => return Evidence::finished(case, [Cause::CannotStart(error.to_string())]),
            }
            if glob == case && !self.waiting.contains_key(case) {
                return Evidence::finished(case, [Cause::NoVerdict]);
            }
        }
    }

    /// A boot of many cases has ended in `suspect`. That may be the doing of an earlier one, or of a later one if
    /// lines are missing from the console.
    fn clear_if_sound_alone(&mut self, suspect: &str, order: &BootOrder) {
        let Some(alone) = boot(suspect, order).ok().filter(|boot| boot.end == BootEnd::Ready) else { return };
        let blamed = self.waiting.remove(suspect).unwrap_or_default();
        let mut faults: Vec<_> = blamed.faults().cloned().collect();
        if faults.is_empty() {
            let title = "the kernel stopped among its built-in KUnit cases".into();
            faults.push(Fault { title, former_title: None, report: blamed.kernel_log, owner: None });
        }
        faults.into_iter().for_each(order.fault_seen);
        self.share_out(suspect, &alone, order);
    }

    fn matching(&self, glob: &str) -> Vec<String> {
        let pattern = Pattern::glob(glob);
        self.cases.iter().filter(|case| pattern.matches(case, 0)).cloned().collect()
    }

    fn widest_glob(&self, case: &str, order: &BootOrder) -> String {
        let selected: HashSet<_> = (order.selected)().into_iter().collect();
        let is_wanted = |glob: &String| {
            !self.spent.contains(glob) && self.matching(glob).iter().all(|case| selected.contains(&case[..]))
        };
        ["*".into(), whole_suite_of(case)].into_iter().find(is_wanted).unwrap_or(case.into())
    }

    /// Gives each case that `boot` has come to its result, its lines of the log and its faults. Returns the last of them.
    fn share_out(&mut self, glob: &str, boot: &WatchedBoot, order: &BootOrder) -> Option<String> {
        let results = Results::read(boot.lines.iter().map(String::as_str));
        let planned = self.matching(glob);
        // Each with the places of its lines.
        let mut reached: Vec<_> =
            results.cases.iter().map(|case| (case.evidence.name.clone(), case.lines.clone())).collect();
        let after_last = reached.last().and_then(|(last, _)| planned.iter().rposition(|case| case == last));
        let next = planned.get(after_last.map_or(0, |place| place + 1));
        if let Some(case) = next.filter(|_| boot.end != BootEnd::Ready || reached.is_empty()) {
            let start = reached.last().map_or(boot.lines.len().saturating_sub(200), |(_, lines)| lines.end);
            reached.push((case.clone(), start..boot.lines.len()));
        }

        let mut faults = boot.faults.iter().peekable();
        for (position, (case, lines)) in reached.iter().enumerate() {
            let is_last = position + 1 == reached.len();
            let unfinished = || Evidence { causes: vec![Cause::NoVerdict], ..Evidence::new(case, 0) };
            let evidence = self
                .waiting
                .entry(case.clone())
                .or_insert_with(|| results.evidence_of(case).unwrap_or_else(unfinished));
            evidence.kernel_log.extend(boot.lines[lines.clone()].iter().map(|line| format!("{line}\n")));
            while let Some((place, fault)) = faults.next_if(|(place, _)| is_last || *place < lines.end) {
                evidence.causes.push(caused(fault, *place >= lines.end));
            }
            match boot.end {
                BootEnd::Died if is_last => evidence.causes.push(Cause::GuestLost("the kernel died".into())),
                BootEnd::OutOfTime if is_last => {
                    evidence.causes.push(Cause::TimeLimit(order.time_limit.unwrap_or_default()))
                }
                _ => {}
            }
            self.spent.insert(whole_suite_of(case));
        }
        self.spent.extend(["*".into(), glob.into()]);
        reached.pop().map(|(case, _)| case)
    }
}

fn boot(glob: &str, order: &BootOrder) -> Result<WatchedBoot> {
    // A kernel that dies leaves only its console, and KUnit's lines are too mild for that otherwise.
    let vm = order.vm.clone().kernel_arg(format!("kunit.filter_glob=\"{glob}\"")).kernel_arg("loglevel=7");
    Machine::prepare(&vm)?.watch_boot(&mut |text| {
        let is_before_a_case = log::is_before_a_case(text)?;
        Some(if is_before_a_case { order.time_limit.unwrap_or(Duration::MAX) } else { vm.boot_timeout })
    })
}
