//! `coverage.info`, in the form that lcov's `geninfo` writes.

use std::fmt::Write;

use crate::Coverage;
use crate::model::lines::{Edit, Reach, SourceLine};
use crate::model::validation::Change;
use crate::text::one_line;

/// The changed lines that are known to have run or not. The paths start at the top of the tree.
pub fn of_change(change: &Change) -> String {
    let is_wanted = |line: &&SourceLine| line.edit == Edit::Added && line.reach != Some(Reach::NotCounted);
    change.files.iter().map(|file| record(&file.path, file.lines().filter(is_wanted))).collect()
}

pub fn of_coverage(coverage: &Coverage) -> String {
    coverage.files.iter().map(|(path, lines)| record(path, lines.iter())).collect()
}

/// Of those `lines` that are code. One that has run, and has no count, has the number of its tests.
fn record<'a>(path: &str, lines: impl Iterator<Item = &'a SourceLine>) -> String {
    let is_code = |line: &&SourceLine| {
        line.reach.is_some_and(|reach| ![Reach::NotCode, Reach::Merged].contains(&reach))
    };
    let count = |line: &SourceLine| {
        line.count.unwrap_or(if line.is_reached() { line.tests.len().max(1) as u64 } else { 0 })
    };
    let counts = Vec::from_iter(lines.filter(is_code).map(|line| (line.number, count(line))));
    if counts.is_empty() {
        return String::new();
    }
    let mut text = format!("TN:\nSF:{}\n", one_line(path));
    for (number, count) in &counts {
        let _ = writeln!(text, "DA:{number},{count}");
    }
    let _ = writeln!(
        text,
        "LF:{}\nLH:{}\nend_of_record",
        counts.len(),
        counts.iter().filter(|(_, count)| *count > 0).count()
    );
    text
}
