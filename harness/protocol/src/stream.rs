//! The one pipe that carries an agent's records and all that its tests print, which keeps the two in order.
//!
//! A record is set apart by a random marker, and is short enough for one atomic `write`, so any
//! thread, child or signal handler can send one.

use memchr::memmem::Finder;

use crate::record::Record;

pub const MARKER_LEN: usize = 16;
/// The marker, the kind, and the length of the fields as two bytes, the low one first.
pub const HEADER_LEN: usize = MARKER_LEN + 3;
/// Under `PIPE_BUF`, and small enough for a signal stack.
pub const MAX_RECORD: usize = 2048;

/// The marker for a key of 16 hex digits. It differs from the key, which any test can see and print.
pub fn marker(key: &str) -> String {
    format!("\u{1e}{:0<1$.1$}", key.chars().rev().collect::<String>(), MARKER_LEN - 1)
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    Output(Vec<u8>),
    Record(Record),
    /// A record of a known kind that cannot be read. It may have told of a failure.
    Garbled,
}

/// Parts an agent's stream into output and records.
pub struct Splitter {
    finder: Finder<'static>,
    /// What may be the start of a record.
    held: Vec<u8>,
}

impl Splitter {
    pub fn new(marker: &str) -> Self {
        Self { finder: Finder::new(marker).into_owned(), held: Vec::new() }
    }

    /// What has become whole with `bytes`.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Piece> {
        self.held.extend_from_slice(bytes);
        let marker = self.finder.needle();
        let (mut rest, mut pieces) = (&self.held[..], Vec::new());
        loop {
            let begun = || (1..MARKER_LEN).rev().find(|len| rest.ends_with(&marker[..*len])).unwrap_or(0);
            let (output, record) =
                rest.split_at(self.finder.find(rest).unwrap_or_else(|| rest.len() - begun()));
            if !output.is_empty() {
                pieces.push(Piece::Output(output.to_vec()));
            }
            rest = record;
            let Some(&[kind, low, high]) = rest.get(MARKER_LEN..HEADER_LEN) else { break };
            let len = HEADER_LEN + usize::from(u16::from_le_bytes([low, high]));
            // A dump of memory can hold the marker. Then it is only text. Kinds are control characters.
            if len > MAX_RECORD || kind >= b' ' {
                pieces.push(Piece::Output(marker.to_vec()));
                rest = &rest[MARKER_LEN..];
                continue;
            }
            let Some(fields) = rest.get(HEADER_LEN..len) else { break };
            if !Record::is_unknown(kind) {
                pieces.push(Record::parse(kind, fields).map_or(Piece::Garbled, Piece::Record));
            }
            rest = &rest[len..];
        }
        self.held = rest.to_vec();
        pieces
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::record::Kind;

    fn frame(marker: &str, kind: u8, fields: &[u8]) -> Vec<u8> {
        [marker.as_bytes(), &[kind, fields.len() as u8, 0], fields].concat()
    }

    #[test]
    fn a_record_that_cannot_be_read_is_not_lost_and_one_of_a_later_release_is_passed_over() {
        let marker = marker("0123456789abcdef");
        let stream = [
            frame(&marker, Kind::End as u8, b"1\x000\0many"),
            frame(&marker, 31, b"new"),
            frame(&marker, Kind::Hello as u8, b"3\0new"),
        ];
        let pieces = Splitter::new(&marker).push(&stream.concat());
        assert_eq!(pieces, [Piece::Garbled, Piece::Record(Record::Hello { tests: 3 })]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn records_and_output_come_apart_wherever_the_stream_is_cut(
            parts in prop::collection::vec(("(\u{1e}f?e?|x|\n){0,6}", prop::collection::vec(any::<u8>(), 0..9)), 1..5),
            size in 1..40usize,
        ) {
            let marker = marker("0123456789abcdef");
            let mut stream = Vec::new();
            for (output, data) in &parts {
                stream.extend(output.as_bytes());
                stream.extend(frame(&marker, Kind::SnapshotData as u8, data));
            }
            let (mut splitter, mut found, mut output) = (Splitter::new(&marker), Vec::new(), Vec::new());
            for piece in stream.chunks(size).flat_map(|chunk| splitter.push(chunk)) {
                match piece {
                    Piece::Output(bytes) => output.extend(bytes),
                    Piece::Record(Record::SnapshotData(data)) => {
                        found.push((String::from_utf8(std::mem::take(&mut output)).unwrap(), data));
                    }
                    other => panic!("{other:?}"),
                }
            }
            prop_assert_eq!(found, parts);
        }
    }
}
