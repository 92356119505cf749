//! Judges work that is no test by its exit status.

use std::collections::BTreeSet;
use std::process::ExitStatus;

use kernbed_results::{Cause, Evidence};

use crate::causes::end_causes;
use crate::kinds::program::tells_of_a_panic;
use crate::suite::{Errand, Failing, Parsed, Parser};

const MOST_CULPRITS: usize = 20;

pub struct ErrandOutput {
    errand: Errand,
    failing: Failing,
    /// One of those has failed, which explains an exit status.
    has_known_failure: bool,
    culprits: BTreeSet<String>,
    complaints: Vec<Cause>,
    /// A Rust program's message is on the line after its panic.
    has_panicked: bool,
    has_ended: bool,
}

impl ErrandOutput {
    pub fn new(errand: Errand, failing: Failing) -> Self {
        Self {
            errand,
            failing,
            has_known_failure: false,
            culprits: BTreeSet::new(),
            complaints: Vec::new(),
            has_panicked: false,
            has_ended: false,
        }
    }
}

impl Parser for ErrandOutput {
    fn line(&mut self, line: &str) -> Parsed {
        match (self.errand.culprit)(line).map(|name| format!("{}{name}", self.errand.prefix)) {
            Some(name) if self.failing.contains(&name) => self.has_known_failure = true,
            Some(name) if self.culprits.len() < MOST_CULPRITS => {
                _ = self.culprits.insert(format!("{name:.200}"))
            }
            _ => {}
        }
        let is_a_message = std::mem::replace(&mut self.has_panicked, tells_of_a_panic(line));
        let complaint = (self.errand.complaint)(line).or(is_a_message.then_some(line));
        let complaint = complaint.filter(|_| self.complaints.len() < MOST_CULPRITS);
        self.complaints.extend(complaint.map(|text| Cause::ReportedFailure(format!("{:.300}", text.trim()))));
        self.has_ended |= (self.errand.is_the_end)(line);
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let has_failed = status.and_then(|status| status.code()).is_some_and(|code| code != 0);
        let culprits = self.culprits.into_iter().filter(|_| has_failed);
        let mut causes = Vec::from_iter(culprits.map(Cause::FailedAmongOthers));
        // A failed test does not explain why the process has stopped short.
        causes.extend(end_causes(status, self.has_ended && (self.has_known_failure || !causes.is_empty())));
        if has_failed && causes != [Cause::Finished] {
            causes.extend(self.complaints);
        }
        Evidence { causes, ..Evidence::default() }
    }
}
