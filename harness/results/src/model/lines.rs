//! Lines of source and what became of each, whatever has counted them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct SourceFile {
    pub path: String,
    pub hunks: Vec<Hunk>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Hunk {
    /// In a diff, the line that starts with `@@`.
    pub header: String,
    pub lines: Vec<SourceLine>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct SourceLine {
    pub edit: Edit,
    /// In the new file, or for a line that was removed, in the old one.
    pub number: u32,
    pub text: String,
    /// Every added line has one. A removed line may have that of the place where it stood.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    /// How often it ran, in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The tests during which it ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
    /// Why it was left out, or not counted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    #[default]
    Kept,
    Added,
    Removed,
}

/// What became of a line.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Ran,
    /// It ran only when a call was made to fail.
    Injected,
    BootOnly,
    NeverRan,
    LeftOut,
    /// It is of a BPF program, and the verifier has not come to it.
    NeverVerified,
    /// It was built, and nothing tells whether it ran.
    NotCounted,
    /// It is in a branch that the compiler has merged with another, or dropped.
    Merged,
    NotCode,
}

impl Edit {
    pub fn sign(self) -> char {
        match self {
            Self::Kept => ' ',
            Self::Added => '+',
            Self::Removed => '-',
        }
    }
}

impl Reach {
    pub fn words(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::Injected => "injected",
            Self::BootOnly => "boot only",
            Self::NeverRan => "never ran",
            Self::LeftOut => "left out",
            Self::NeverVerified => "never verified",
            Self::NotCounted => "not counted",
            Self::Merged => "merged away",
            Self::NotCode => "not code",
        }
    }
}

impl SourceLine {
    /// Whether a test has run it.
    pub fn is_reached(&self) -> bool {
        matches!(self.reach, Some(Reach::Ran | Reach::Injected))
    }

    /// Whether it is code that no test is known to have reached.
    pub fn is_unreached(&self) -> bool {
        matches!(
            self.reach,
            Some(
                Reach::BootOnly | Reach::NeverRan | Reach::LeftOut | Reach::NeverVerified | Reach::NotCounted
            )
        )
    }
}

impl SourceFile {
    pub fn lines(&self) -> impl Iterator<Item = &SourceLine> {
        self.hunks.iter().flat_map(|hunk| &hunk.lines)
    }
}
