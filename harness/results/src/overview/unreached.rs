//! The changed lines that no test has reached, as a diff and as a list.

use std::fmt::Write;

use crate::model::lines::{Edit, Hunk, Reach, SourceFile, SourceLine};
use crate::model::validation::Change;
use crate::text::printable;

/// The lines before and after one that was not reached.
const CONTEXT: usize = 2;
const MOST_LINES: usize = 200;
const WIDEST_LINE: usize = 200;

/// A diff with a margin, which says what became of each line. It is empty if all have been reached.
pub fn diff(change: &Change) -> String {
    let mut lines = Vec::new();
    for file in change.files.iter().filter(|file| file.lines().any(SourceLine::is_unreached)) {
        lines.push(format!("+++ {}", file.path.escape_debug()));
        lines.extend(file.hunks.iter().flat_map(excerpt));
    }
    let mut text = String::new();
    for line in lines.iter().take(MOST_LINES) {
        let _ = writeln!(text, "{:.WIDEST_LINE$}", printable(line).trim_end());
    }
    if lines.len() > MOST_LINES {
        text += "The report.html that --report-dir writes has the rest.\n";
    }
    text
}

/// The parts of `hunk` that are near a line that was not reached.
fn excerpt(hunk: &Hunk) -> Vec<String> {
    let mut shown = Vec::new();
    let (mut last_place, mut last_why) = (None, "");
    for (place, line) in hunk.lines.iter().enumerate() {
        let near = hunk.lines.iter().take(place + CONTEXT + 1).skip(place.saturating_sub(CONTEXT));
        if !near.into_iter().any(SourceLine::is_unreached) {
            continue;
        }
        match last_place.replace(place) {
            None => shown.push(hunk.header.clone()),
            Some(last) if last + 1 < place => shown.push(format!("{:>17}", "...")),
            Some(_) => {}
        }
        if !line.why.is_empty() && line.why != last_why {
            shown.push(format!("{:17} # {}", "", line.why));
        }
        last_why = &line.why;
        let reach = line.reach.filter(|reach| *reach != Reach::NotCode).map_or("", Reach::words);
        let number = if line.edit == Edit::Removed { String::new() } else { line.number.to_string() };
        shown.push(format!("{reach:11} {number:>5} {}{}", line.edit.sign(), line.text.replace('\t', "    ")));
    }
    shown
}

/// A sentence for each kind of line of `file` that was not reached, as in `never ran: 12-14, 20`.
pub fn list(file: &SourceFile) -> Vec<String> {
    let mut groups: Vec<(String, Vec<u32>)> = Vec::new();
    for line in file.lines().filter(|line| line.is_unreached()) {
        let mut kind = line.reach.map_or("", Reach::words).to_owned();
        if line.edit == Edit::Removed {
            kind = format!("removed, at a place that is \"{kind}\"");
        }
        if !line.why.is_empty() {
            kind += &format!(" ({})", line.why);
        }
        let place = groups.iter().position(|(known, _)| *known == kind).unwrap_or(groups.len());
        if place == groups.len() {
            groups.push((kind, Vec::new()));
        }
        groups[place].1.push(line.number);
    }
    groups.into_iter().map(|(kind, numbers)| format!("{kind}: {}", ranges(&numbers))).collect()
}

/// As in `12-14, 20`.
pub fn ranges(numbers: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(range)).join(", ")
}
