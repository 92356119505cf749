//! What is known of a BPF program beyond its verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Effort {
    /// How many the verifier went through, on all paths.
    pub instructions: u64,
    pub states: u64,
    /// In bytes, for all its functions together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<u32>,
}

/// A real program, under all the settings that it was loaded with.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Program {
    /// How many lines have code. It is 0 if the program has not loaded, or has no table of lines.
    pub lines: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<UnseenLine>,
    /// Why it was loaded and not attached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unattached: Option<String>,
    /// Only a costly program has them, and the costliest is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub costliest: Vec<CostlyLine>,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct CodeLine {
    pub file: String,
    pub number: u32,
    pub text: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct UnseenLine {
    pub line: CodeLine,
    /// The last branch on the way to it that the verifier has seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<CodeLine>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct CostlyLine {
    pub line: CodeLine,
    pub instructions: u64,
    /// How many were counted in all. A long trace is cut short.
    pub traced: u64,
}

impl CostlyLine {
    pub fn share(&self) -> String {
        format!("{} of {} traced instructions", self.instructions, self.traced)
    }
}

impl CodeLine {
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or(&self.file)
    }
}

impl From<(String, u32, String)> for CodeLine {
    fn from((file, number, text): (String, u32, String)) -> Self {
        Self { file, number, text }
    }
}

/// As in `tool.bpf.c:12: if (verbose)`.
impl fmt::Display for CodeLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file_name(), self.number)?;
        if self.text.trim().is_empty() { Ok(()) } else { write!(out, ": {}", self.text.trim()) }
    }
}
