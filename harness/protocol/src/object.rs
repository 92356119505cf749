//! A BPF object for an agent to load, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A longer name of a setting is cut, and ends in a sum of the whole.
const LONGEST_NAME: usize = 72;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct AnnotatedObject {
    /// Absolute. A `__btf_path` starts beside it.
    pub path: PathBuf,
    /// The capabilities that even its privileged cases lack, a bit for each.
    pub dropped_capabilities: u64,
    /// Why its programs cannot be run, if they need more than the annotations say.
    pub cannot_run: Option<String>,
    /// Annotations that contradict each other are an error. In the kernel's own files the later one counts.
    pub strict: bool,
    /// What libbpf is to call it. The names of some of its maps start with that.
    pub name: String,
    /// A shared libbpf to load it with, in place of the agent's own.
    pub libbpf: Option<PathBuf>,
    /// Something that it may need and that could not be had. A case that then fails has not been tried.
    pub lacks: Option<String>,
    /// What the user has set.
    pub constants: Vec<Assignment>,
    /// These are by the names of programs. A type is written as the name of a section.
    pub targets: BTreeMap<String, Target>,
    pub types: BTreeMap<String, String>,
    /// Only an object without annotations has them, as its programs are someone's real ones.
    pub plans: BTreeMap<String, ProgramPlan>,
    pub attaching: Attaching,
}

/// A value for a global variable, or for a part of one.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Assignment {
    /// As a user would write them.
    pub name: String,
    pub value: String,
    pub variable: String,
    /// Which of the variable's bits get those of `bytes`.
    pub first_bit: u64,
    pub bits: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Target {
    /// The program is a placeholder, which its tool points somewhere or leaves out.
    None,
    /// One of the kernel's.
    Function(String),
    /// A function of another BPF program, which is loaded first.
    Program { object: Box<AnnotatedObject>, program: String, function: String },
}

/// What the host has found out about a program.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ProgramPlan {
    /// It is loaded under each of these too.
    pub settings: Vec<Setting>,
    /// The maps and the kernel's symbols that it names.
    pub uses: BTreeSet<String>,
    /// The helpers that it calls, each with its name and its age.
    pub helpers: BTreeMap<u32, String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Setting {
    pub name: String,
    pub assignments: Vec<Assignment>,
}

/// Which of the programs that load must also attach.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Attaching {
    #[default]
    Never,
    /// Outside a guest, the program would be at work in someone's real kernel.
    RealProgramsInAGuest,
    Always,
}

impl Setting {
    pub fn of(assignments: Vec<Assignment>) -> Self {
        let words = Vec::from_iter(assignments.iter().map(Assignment::to_string));
        let fitting =
            (1..=words.len()).take_while(|count| words[..*count].join(" ").len() <= LONGEST_NAME).count();
        let mut name = words[..fitting].to_vec();
        if fitting < words.len() {
            // Users store the name, so this sum must never change.
            let sum =
                words.concat().bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
            name.push(format!("+{} ({sum:08x})", words.len() - fitting));
        }
        Self { name: name.join(" "), assignments }
    }
}

impl Assignment {
    /// Changes a section's `content`, in which the variable has this `offset`.
    pub fn write_to(&self, content: &mut [u8], offset: u64) {
        for bit in 0..self.bits {
            let value = self.bytes.get((bit / 8) as usize).map_or(0, |byte| byte >> (bit % 8) & 1);
            let place = 8 * offset + self.first_bit + bit;
            if let Some(byte) = content.get_mut((place / 8) as usize) {
                *byte = *byte & !(1 << (place % 8)) | value << (place % 8);
            }
        }
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={}", self.name, self.value)
    }
}

/// As `--target` takes it.
impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => out.write_str("none"),
            Self::Function(function) => out.write_str(function),
            Self::Program { object, function, .. } => write!(out, "{}/{function}", object.name),
        }
    }
}
