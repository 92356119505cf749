//! What the runner asks of an agent. Each request is a line of JSON on the agent's standard input.

use std::path::PathBuf;

use kernbed_results::SubtestFilter;
use serde::{Deserialize, Serialize};

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Run one test in a process of its own. The last record of the answer is `End`.
    Run(Order),
    /// The test that is running is out of time: show where it is, and end it. If it has ended
    /// meanwhile, this does nothing.
    Stop,
    /// Let deferred kernel work finish, wait this much more, and answer with `Settled`.
    Settle { millis: u64 },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Order {
    /// The `End` record repeats it, so that no test can take the end of another for its own.
    pub id: u32,
    pub test: String,
    pub work: Work,
    pub subtests: SubtestFilter,
    pub verbosity: u8,
    /// Only where nothing else makes kernel objects meanwhile can a leak be told.
    pub check_leaks: bool,
}

/// What a test's process does.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// It runs the agent's own test of that name.
    Linked,
    /// It runs the annotated programs of an object.
    Annotated(AnnotatedObject),
    /// It runs another program. What that prints is for the runner to understand.
    Program(Program),
}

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
}

/// It runs in the agent's folder and environment.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
}

impl Program {
    pub fn with_args<T: Into<String>>(&self, more: impl IntoIterator<Item = T>) -> Self {
        let mut program = self.clone();
        program.args.extend(more.into_iter().map(Into::into));
        program
    }
}
