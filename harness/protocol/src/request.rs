//! What the runner asks of an agent. Each request is a line of JSON on the agent's standard input.

use std::ops::Range;
use std::path::PathBuf;

use kernbed_pattern::SubtestFilter;
use serde::{Deserialize, Serialize};

use crate::object::AnnotatedObject;

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Run one test in a process of its own. The last record of the answer is `End`.
    Run(Box<Order>),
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
    pub injection: Option<Injection>,
    /// The agent sends `Packets` before the `End`, if there have been any.
    pub captures_packets: bool,
    /// The processes that a program leaves go on until the next `Settle`, unless a test is stopped.
    pub spares_strays: bool,
}

/// One call of the kernel that is to fail while a test runs. The agent sends `Injected` if one has.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Injection {
    pub call: Fallible,
    /// Only a call counts whose stack has a return address in this range. It starts at the kernel's `_stext`.
    pub below: Range<u64>,
    /// None counts whose stack has one in this, which may be empty.
    pub except: Range<u64>,
    /// Which of those, from 1.
    pub nth: u64,
}

/// The calls that a kernel can be told to fail.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallible {
    Slab,
    UserCopy,
    Pages,
    Futex,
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
    /// It runs a program that loads BPF programs, each of which is a subtest.
    Loader(Program),
    /// It hands a line to a program that is slow to start, and so stays for the next test. The program is
    /// started if it is not running. It reads such lines from the file in `KERNBED_REQUESTS`, and writes a
    /// byte to that in `KERNBED_ANSWERS` when it is done with one.
    Resident { program: Program, request: String },
    /// The same with a line that has the program exit. If it is not running, there is nothing to do.
    Farewell { program: Program, request: String },
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// `None` for the agent's own.
    pub dir: Option<PathBuf>,
    /// On top of the agent's.
    pub env: Vec<(String, String)>,
    /// At SIGQUIT it prints where it is, and ends.
    pub shows_stacks: bool,
    /// It has not ended while a process that it has left can still write to its output.
    pub lasts_as_its_output: bool,
}

impl Program {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    pub fn with_args<T: Into<String>>(&self, more: impl IntoIterator<Item = T>) -> Self {
        let mut program = self.clone();
        program.args.extend(more.into_iter().map(Into::into));
        program
    }
}
