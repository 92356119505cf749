//! Judges work that is no test by its exit status.

use std::collections::BTreeSet;
use std::process::ExitStatus;

use kernbed_results::{Cause, Evidence};

use crate::causes::end_causes;
use crate::suite::{Parsed, Parser};

const MOST_CULPRITS: usize = 20;

pub struct ErrandOutput {
    culprit_in: fn(&str) -> Option<&str>,
    prefix: String,
    culprits: BTreeSet<String>,
}

impl ErrandOutput {
    pub fn new(culprit_in: fn(&str) -> Option<&str>, prefix: String) -> Self {
        Self { culprit_in, prefix, culprits: BTreeSet::new() }
    }
}

impl Parser for ErrandOutput {
    fn line(&mut self, line: &str) -> Parsed {
        let culprit = (self.culprit_in)(line).filter(|_| self.culprits.len() < MOST_CULPRITS);
        self.culprits.extend(culprit.map(|name| format!("{}{name:.200}", self.prefix)));
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let has_failed = status.and_then(|status| status.code()).is_some_and(|code| code != 0);
        let culprits = self.culprits.iter().filter(|_| has_failed);
        let failure = |name| Cause::ReportedFailure(format!("{name} fails among the others, and not alone"));
        let mut causes = Vec::from_iter(culprits.map(failure));
        causes.extend(end_causes(status, !causes.is_empty()));
        Evidence { causes, ..Evidence::default() }
    }
}
