//! What a gate or a comparison has made of a verdict.

use serde::{Deserialize, Serialize};

use super::Status;

/// A test or a subtest that did anything but pass or skip as before.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Finding {
    #[serde(default, skip_serializing_if = "Subject::is_a_test")]
    pub subject: Subject,
    pub test: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subtest: Option<String>,
    #[serde(rename = "verdict")]
    pub judgement: Judgement,
    /// It fails the gate.
    pub blocks: bool,
    #[serde(default)]
    pub before: Option<Status>,
    #[serde(default)]
    pub now: Option<Status>,
    #[serde(default)]
    pub note: String,
}

/// What a finding is about.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    #[default]
    Test,
    /// A fault that no test owns. Its title stands in the place of a subtest.
    Kernel,
    /// How many lines have run.
    Coverage,
}

impl Subject {
    fn is_a_test(&self) -> bool {
        *self == Self::Test
    }
}

/// What the gate makes of a verdict, in the order in which these are shown.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    Regressed,
    NewlySkipped,
    Vanished,
    Fixed,
    Flaky,
    New,
    /// The verifier goes through more instructions, or fewer.
    Costlier,
    Cheaper,
    StillFailing,
}

impl Judgement {
    pub fn words(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::NewlySkipped => "newly skipped",
            Self::Vanished => "vanished",
            Self::Fixed => "fixed",
            Self::Flaky => "flaky",
            Self::New => "new",
            Self::Costlier => "costlier",
            Self::Cheaper => "cheaper",
            Self::StillFailing => "still failing",
        }
    }
}

impl Finding {
    pub fn name(&self) -> String {
        self.subtest.as_ref().map_or(self.test.clone(), |subtest| format!("{}/{subtest}", self.test))
    }
}
