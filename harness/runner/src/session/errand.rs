//! Judges work that is no test by its exit status.

use std::collections::BTreeSet;
use std::process::ExitStatus;

use kernbed_results::{Cause, Evidence};

use crate::causes::end_causes;
use crate::kinds::program::tells_of_a_panic;
use crate::suite::{Errand, Parsed, Parser};

const MOST_CULPRITS: usize = 20;

pub struct ErrandOutput {
    errand: Errand,
    culprits: BTreeSet<String>,
    complaints: Vec<Cause>,
    /// A Rust program's message is on the line after its panic.
    has_panicked: bool,
    has_ended: bool,
}

impl ErrandOutput {
    pub fn new(errand: Errand) -> Self {
        Self {
            errand,
            culprits: BTreeSet::new(),
            complaints: Vec::new(),
            has_panicked: false,
            has_ended: false,
        }
    }
}

impl Parser for ErrandOutput {
    fn line(&mut self, line: &str) -> Parsed {
        let culprit = (self.errand.culprit)(line).filter(|_| self.culprits.len() < MOST_CULPRITS);
        self.culprits.extend(culprit.map(|name| format!("{}{name:.200}", self.errand.prefix)));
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
        causes.extend(end_causes(status, self.has_ended && !causes.is_empty()));
        causes.extend(self.complaints.into_iter().filter(|_| has_failed));
        Evidence { causes, ..Evidence::default() }
    }
}
