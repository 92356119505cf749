//! Reads what a Rust test says of its failure: its panics, the error that it returns, and libtest's notes.

use std::path::{Component, Path, PathBuf};

use kernbed_results::{Cause, text};

use crate::kinds::checks;

const MOST: usize = 20;
/// Enough for an `assert_eq!` and its two values.
const LINES_OF_A_MESSAGE: usize = 4;
/// These end a message.
const NO_PART: [&str; 4] = ["note: run with", "stack backtrace:", "failures:", "test result:"];

pub struct Complaints {
    /// The paths of the test's sources start here, or above.
    dir: PathBuf,
    /// Each with the line of source that it came from, if that is known.
    all: Vec<(String, Option<String>)>,
    /// So many more lines may belong to the last.
    lines_left: usize,
}

impl Complaints {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), all: Vec::new(), lines_left: 0 }
    }

    pub fn take(&mut self, line: &str) {
        let text = line.trim();
        // libtest has begun the test's line by then.
        let own = text.split_once(" ... ").map_or(text, |(_, own)| own);
        if self.all.len() == MOST {
            return;
        }
        if let Some((_, place)) = line.split_once(" panicked at ") {
            self.all.push((format!("{place:.100}"), self.source_at(place)));
            self.lines_left = LINES_OF_A_MESSAGE;
        } else if text.is_empty() || NO_PART.iter().any(|start| text.starts_with(start)) {
            self.lines_left = 0;
        } else if let Some((message, _)) = self.all.last_mut().filter(|_| self.lines_left > 0) {
            *message += &format!("{}{text:.200}", if message.is_empty() { "" } else { " " });
            self.lines_left -= 1;
        } else if text == "Caused by:" {
            self.lines_left = LINES_OF_A_MESSAGE;
        } else if own.starts_with("Error: ") || own.starts_with("note: test did not panic") {
            self.all.push((format!("{own:.300}"), None));
        } else if text.starts_with("---- ") && text.ends_with(" ----") && !text.ends_with(" stdout ----") {
            // So libtest-mimic begins the error that a test has returned.
            self.all.push((String::new(), None));
            self.lines_left = LINES_OF_A_MESSAGE;
        }
    }

    /// For a test that has failed.
    pub fn into_causes(self) -> Vec<Cause> {
        let with_source = |(message, source): (String, Option<String>)| message + &source.unwrap_or_default();
        self.all
            .into_iter()
            .map(with_source)
            .filter(|text| !text.is_empty())
            .map(Cause::ReportedFailure)
            .collect()
    }

    /// The check at `FILE:LINE:COLUMN:`.
    fn source_at(&self, place: &str) -> Option<String> {
        let (file, rest) = place.split_once(".rs:")?;
        let number: usize = rest.split(':').next()?.parse().ok()?;
        let is_own = Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
        let read = |dir: &Path| text::read(&dir.join(format!("{file}.rs"))).ok();
        let source = self.dir.ancestors().filter(|_| is_own).find_map(read)?;
        checks::quote(&source, number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_panic_and_every_returned_error_is_a_complaint() {
        let mut complaints = Complaints::new("/nowhere".as_ref());
        let printed = "thread 't' panicked at a.rs:1:1:\ncaught\nnote: run with `RUST_BACKTRACE=1`\n\nthread 't' panicked at a.rs:2:1:\n\
            assertion failed\n  left: A\n right: B\n\ntest t ... Error: \"returned\"\n\nCaused by:\n    more\n\n---- t ----\nof the mimic\n\nfailures:\n    t";
        printed.lines().for_each(|line| complaints.take(line));
        let expected = [
            "a.rs:1:1: caught",
            "a.rs:2:1: assertion failed left: A right: B",
            "Error: \"returned\" more",
            "of the mimic",
        ];
        assert_eq!(complaints.into_causes(), expected.map(|text| Cause::ReportedFailure(text.into())));
    }
}
