//! What running a failed test or subtest again has shown. Its failure stands all the same.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::one_line;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Reruns {
    /// With the first.
    pub attempts: u32,
    pub passes: u32,
    /// It has passed whenever it ran alone, and failed again after these tests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fails_after: Vec<String>,
}

impl Reruns {
    /// What the note of a finding says before the reason of the failure.
    pub fn preface(&self) -> String {
        format!("{}: ", one_line(&self.to_string()))
    }
}

impl fmt::Display for Reruns {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.fails_after.is_empty() {
            write!(out, "failed {} of {}", self.attempts.saturating_sub(self.passes), self.attempts)
        } else {
            write!(out, "fails after `{}`, passes alone", self.fails_after.join("`, `"))
        }
    }
}
