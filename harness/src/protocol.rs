//! What the runner and its agent in the guest say to each other.
//!
//! Requests are lines of JSON. The answers travel in the one pipe that also takes all that tests
//! print, which keeps the two in order. A record is set apart by a random marker, and is short
//! enough for one atomic `write`, so any thread, child or signal handler can send one.

use kernbed_results::SubtestFilter;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::registry::Work;

/// Followed by the key to the marker, this argument makes a test binary the agent.
pub const AGENT_FLAG: &str = "--kernbed-agent=";
pub const MARKER_LEN: usize = 16;
/// The marker, the kind, and the length of the fields, which NUL bytes separate.
pub const HEADER_LEN: usize = MARKER_LEN + 3;
/// Under `PIPE_BUF`, and small enough for a signal stack.
pub const MAX_RECORD: usize = 2048;

#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    Run(Order),
    /// Let deferred kernel work finish, then wait this much more.
    Settle {
        millis: u64,
    },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Order {
    pub test: String,
    /// Its place in `TESTS`, if it has one. A search by name would slow every test of a large suite.
    pub place: Option<usize>,
    /// What to do, for a test that is not part of the binary.
    pub work: Option<Work>,
    pub subtests: SubtestFilter,
    pub timeout_millis: Option<u64>,
    pub verbosity: u8,
    /// Only where nothing else makes kernel objects meanwhile can a leak be told.
    pub check_leaks: bool,
}

/// The kinds of record, each with its fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// The identity of the binary.
    Hello,
    /// File, line, message.
    Failure,
    /// Number, name.
    SubtestStart,
    /// Number, name.
    SubtestLeftOut,
    /// Number, name, failures in it, and if it skipped, why.
    SubtestEnd,
    /// The instructions and states of the verifier, for the subtest that is open.
    Verified,
    /// The reason.
    Skip,
    /// One field for each frame: `+OFFSET` in the binary, else a name.
    Backtrace,
    /// A process that the test left running.
    Stray,
    /// A kernel object that the test left behind.
    Leak,
    /// A pending insta snapshot's path.
    Snapshot,
    /// The next bytes of that file.
    SnapshotData,
    /// Wait status or `timeout`, failures, [`Ending`], microseconds.
    End,
    Settled,
}

impl Kind {
    const ALL: [Self; 14] = [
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
    ];
}

/// How far a test's own process got.
#[derive(Clone, Copy)]
pub enum Ending {
    Unfinished = 0,
    Returned = 1,
    Skipped = 2,
}

/// Tells one build of the test binary from the next, on the host and in the guest alike.
pub fn binary_identity() -> String {
    let meta = std::fs::metadata("/proc/self/exe");
    meta.map(|meta| format!("{} {:?}", meta.len(), meta.modified().ok())).unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    Output(Vec<u8>),
    Record(Kind, Vec<u8>),
}

/// Parts the agent's stream into output and records.
pub struct Splitter {
    finder: Finder<'static>,
    held: Vec<u8>,
}

impl Splitter {
    pub fn new(marker: &str) -> Self {
        Self { finder: Finder::new(marker).into_owned(), held: Vec::new() }
    }

    /// What has become whole with `bytes`.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Piece> {
        self.held.extend_from_slice(bytes);
        let (mut rest, mut pieces) = (&self.held[..], Vec::new());
        loop {
            let marker = self.finder.needle();
            let begun = || (1..MARKER_LEN).rev().find(|len| rest.ends_with(&marker[..*len])).unwrap_or(0);
            let (output, record) =
                rest.split_at(self.finder.find(rest).unwrap_or_else(|| rest.len() - begun()));
            if !output.is_empty() {
                pieces.push(Piece::Output(output.to_vec()));
            }
            rest = record;
            let Some(&[kind, low, high]) = rest.get(MARKER_LEN..HEADER_LEN) else { break };
            let len = HEADER_LEN + usize::from(u16::from_le_bytes([low, high]));
            // A dump of memory can hold the marker. Then it is only text.
            let Some(kind) = Kind::ALL.get(usize::from(kind)).filter(|_| len <= MAX_RECORD) else {
                pieces.push(Piece::Output(marker.to_vec()));
                rest = &rest[MARKER_LEN..];
                continue;
            };
            let Some(fields) = rest.get(HEADER_LEN..len) else { break };
            pieces.push(Piece::Record(*kind, fields.to_vec()));
            rest = &rest[len..];
        }
        self.held = rest.to_vec();
        pieces
    }
}

/// The marker for a key of hex digits. It differs from the key, which any test can see and print.
pub fn marker(key: &str) -> String {
    format!("\u{1e}{:0<1$.1$}", key.chars().rev().collect::<String>(), MARKER_LEN - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn records_and_output_come_apart_wherever_the_stream_is_cut(
            parts in prop::collection::vec(("(\u{1e}f?e?|x|\n){0,6}", 0..Kind::ALL.len(), prop::collection::vec(any::<u8>(), 0..9)), 1..5),
            size in 1..40usize,
        ) {
            let marker = marker("0123456789abcdef");
            let mut stream = Vec::new();
            for (output, kind, fields) in &parts {
                stream.extend([output.as_bytes(), marker.as_bytes(), &[Kind::ALL[*kind] as u8, fields.len() as u8, 0], fields].concat());
            }
            let (mut splitter, mut found, mut output) = (Splitter::new(&marker), Vec::new(), Vec::new());
            for piece in stream.chunks(size).flat_map(|chunk| splitter.push(chunk)) {
                match piece {
                    Piece::Output(bytes) => output.extend(bytes),
                    Piece::Record(kind, fields) => found.push((String::from_utf8(std::mem::take(&mut output)).unwrap(), kind as usize, fields)),
                }
            }
            prop_assert_eq!(found, parts);
        }
    }
}
