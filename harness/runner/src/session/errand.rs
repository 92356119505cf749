//! Judges work that is no test by its exit status.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kernbed_results::{Cause, Evidence};

use crate::causes::killed_by;
use crate::suite::{Parsed, Parser};

const MOST_CULPRITS: usize = 20;

pub struct ErrandOutput {
    culprit_in: fn(&str) -> Option<&str>,
    culprits: BTreeSet<String>,
}

impl ErrandOutput {
    pub fn new(culprit_in: fn(&str) -> Option<&str>) -> Self {
        Self { culprit_in, culprits: BTreeSet::new() }
    }
}

impl Parser for ErrandOutput {
    fn line(&mut self, line: &str) -> Parsed {
        let culprit = (self.culprit_in)(line).filter(|_| self.culprits.len() < MOST_CULPRITS);
        self.culprits.extend(culprit.map(|name| format!("{name:.200}")));
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let causes = match status.map(|status| (status.code(), status.signal())) {
            None => return Evidence::default(),
            Some((Some(0), _)) => Vec::new(),
            Some((None, signal)) => vec![killed_by(signal.unwrap_or_default())],
            Some((Some(code), _)) if self.culprits.is_empty() => {
                vec![Cause::ReportedFailure(format!("it exited with status {code}"))]
            }
            Some(_) => {
                let failure =
                    |name| Cause::ReportedFailure(format!("{name} fails among the others, and not alone"));
                self.culprits.iter().map(failure).collect()
            }
        };
        Evidence::finished("", causes)
    }
}
