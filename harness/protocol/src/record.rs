//! The records that an agent sends. Their fields are text, with a NUL byte between them.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// Subtests have ids from 1 up, and this stands for none.
pub const NO_SUBTEST: u32 = 0;

/// The byte that tells each kind of [`Record`]. Its fields come in the order in which they stand there.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Kind {
    Hello = 0,
    Failure = 1,
    SubtestStart = 2,
    SubtestLeftOut = 3,
    SubtestEnd = 4,
    Verified = 5,
    Skip = 6,
    Backtrace = 7,
    Stray = 8,
    Leak = 9,
    Snapshot = 10,
    SnapshotData = 11,
    End = 12,
    Settled = 13,
    Injected = 14,
    Stuck = 15,
    Program = 16,
    Unseen = 17,
    Costly = 18,
    Packets = 19,
}

impl Kind {
    const ALL: [Self; 20] = [
        Self::Hello,
        Self::Failure,
        Self::SubtestStart,
        Self::SubtestLeftOut,
        Self::SubtestEnd,
        Self::Verified,
        Self::Skip,
        Self::Backtrace,
        Self::Stray,
        Self::Leak,
        Self::Snapshot,
        Self::SnapshotData,
        Self::End,
        Self::Settled,
        Self::Injected,
        Self::Stuck,
        Self::Program,
        Self::Unseen,
        Self::Costly,
        Self::Packets,
    ];
}

/// A record as the runner reads it.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// The first record. The runner holds `tests` against the number of the agent's notes.
    Hello {
        tests: usize,
    },
    /// `subtest` is the innermost that the failing thread itself has opened, and `thread` that thread's id.
    Failure {
        subtest: u32,
        thread: u32,
        file: String,
        line: u32,
        message: String,
    },
    /// `name` is without that of `outer`. A thread whose id is above `newest_thread` was started later.
    SubtestStart {
        id: u32,
        outer: u32,
        number: u32,
        newest_thread: u32,
        name: String,
    },
    /// The selection has left a subtest out. `name` is its whole name.
    SubtestLeftOut {
        number: u32,
        name: String,
    },
    /// `failures` counts those with its id, and those of the subtests inside it.
    SubtestEnd {
        id: u32,
        failures: u32,
        skip: Option<String>,
    },
    /// What the verifier went through for a subtest: its instructions, and its states. Last comes the depth of its stack in bytes, if
    /// that is known.
    Verified {
        subtest: u32,
        instructions: u64,
        states: u64,
        stack: Option<u32>,
    },
    Skip {
        reason: String,
    },
    /// One field for each frame: `+OFFSET` in hexadecimal from the start of the agent's image, else a name.
    Backtrace {
        frames: Vec<String>,
    },
    /// A process that the test left running.
    Stray {
        name: String,
    },
    /// A kernel object that the test left behind.
    Leak {
        what: String,
    },
    /// A pending snapshot of insta's, by its path in the workspace.
    Snapshot {
        path: String,
    },
    /// The next bytes of that file, which are not fields.
    SnapshotData(Vec<u8>),
    /// The next bytes of the test's capture.
    Packets(Vec<u8>),
    End(TestEnd),
    Settled,
    /// The kernel has failed the call that the order asked it to.
    Injected,
    /// A process of such a test has outlived its SIGKILL.
    Stuck,
    /// The subtest is of a real BPF program, which has so many lines of code. If it has loaded and was not attached,
    /// the last field says why.
    Program {
        subtest: u32,
        lines: u32,
        unattached: Option<String>,
    },
    /// One of those lines that the verifier has seen under no setting, and the condition that hides it. Each is a file, a
    /// number and a text.
    Unseen {
        subtest: u32,
        line: (String, u32, String),
        condition: Option<(String, u32, String)>,
    },
    /// One of those on which it has spent most instructions.
    Costly {
        subtest: u32,
        instructions: u64,
        traced: u64,
        line: (String, u32, String),
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TestEnd {
    /// That of the order.
    pub id: u32,
    /// The wait status. It is `stopped` in the record, and `None` here, after a request to stop.
    pub status: Option<ExitStatus>,
    /// How many failures the test has counted, whether or not their records arrived.
    pub failures: u32,
    pub ending: Ending,
    /// In microseconds, in the record.
    pub duration: Duration,
}

/// How far a test's own process got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Unfinished = 0,
    Returned = 1,
    Skipped = 2,
}

impl Record {
    /// Whether the record of this kind can be passed over, as one that a later release has added.
    pub(crate) fn is_unknown(kind: u8) -> bool {
        usize::from(kind) >= Kind::ALL.len()
    }

    /// `None` if a field is missing or makes no sense.
    pub(crate) fn parse(kind: u8, bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let mut fields = Fields(text.split('\0'));
        Some(match Kind::ALL.get(usize::from(kind))? {
            Kind::Hello => Self::Hello { tests: fields.next()? },
            Kind::Failure => Self::Failure {
                subtest: fields.next()?,
                thread: fields.next()?,
                file: fields.next()?,
                line: fields.next()?,
                message: fields.next()?,
            },
            Kind::SubtestStart => Self::SubtestStart {
                id: fields.next()?,
                outer: fields.next()?,
                number: fields.next()?,
                newest_thread: fields.next()?,
                name: fields.next()?,
            },
            Kind::SubtestLeftOut => Self::SubtestLeftOut { number: fields.next()?, name: fields.next()? },
            Kind::SubtestEnd => {
                Self::SubtestEnd { id: fields.next()?, failures: fields.next()?, skip: fields.next() }
            }
            Kind::Verified => Self::Verified {
                subtest: fields.next()?,
                instructions: fields.next()?,
                states: fields.next()?,
                stack: fields.next(),
            },
            Kind::Skip => Self::Skip { reason: fields.next()? },
            Kind::Backtrace => Self::Backtrace { frames: fields.0.map(String::from).collect() },
            Kind::Stray => Self::Stray { name: fields.next()? },
            Kind::Leak => Self::Leak { what: fields.next()? },
            Kind::Snapshot => Self::Snapshot { path: fields.next()? },
            Kind::SnapshotData => Self::SnapshotData(bytes.to_vec()),
            Kind::Packets => Self::Packets(bytes.to_vec()),
            Kind::End => Self::End(TestEnd {
                id: fields.next()?,
                status: match fields.0.next()? {
                    "stopped" => None,
                    status => Some(ExitStatus::from_raw(status.parse().ok()?)),
                },
                failures: fields.next()?,
                ending: *[Ending::Unfinished, Ending::Returned, Ending::Skipped]
                    .get(fields.next::<usize>()?)?,
                duration: Duration::from_micros(fields.next()?),
            }),
            Kind::Settled => Self::Settled,
            Kind::Injected => Self::Injected,
            Kind::Stuck => Self::Stuck,
            Kind::Program => {
                Self::Program { subtest: fields.next()?, lines: fields.next()?, unattached: fields.next() }
            }
            Kind::Unseen => {
                Self::Unseen { subtest: fields.next()?, line: fields.line()?, condition: fields.line() }
            }
            Kind::Costly => Self::Costly {
                subtest: fields.next()?,
                instructions: fields.next()?,
                traced: fields.next()?,
                line: fields.line()?,
            },
        })
    }
}

struct Fields<'a>(std::str::Split<'a, char>);

impl Fields<'_> {
    fn next<T: std::str::FromStr>(&mut self) -> Option<T> {
        self.0.next()?.parse().ok()
    }

    fn line(&mut self) -> Option<(String, u32, String)> {
        Some((self.next()?, self.next()?, self.next()?))
    }
}
