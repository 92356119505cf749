//! `summary.txt`: a validation as plain text, for a cover letter.

use super::{Overview, place, subject, tally_of_cases, unreached, words};
use crate::Subject;
use crate::model::validation::{Change, ChangedLines, Validation};
use crate::text::one_line;

const WIDTH: usize = 72;
/// Of any one list.
const MOST_ENTRIES: usize = 30;

#[derive(Default)]
struct Letter(String);

impl Letter {
    fn paragraph(&mut self, text: &str, margin: &str, further_margin: &str) {
        let layout = textwrap::Options::new(WIDTH)
            .initial_indent(margin)
            .subsequent_indent(further_margin)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        self.0 += &textwrap::fill(&one_line(text), layout);
        self.0.push('\n');
    }

    fn list(&mut self, heading: &str, entries: impl IntoIterator<Item = String>) {
        let entries: Vec<_> = entries.into_iter().filter(|entry| !entry.is_empty()).collect();
        if !entries.is_empty() {
            self.0 += &format!("\n{heading}:\n");
        }
        for entry in entries.iter().take(MOST_ENTRIES) {
            self.paragraph(entry, "  ", "    ");
        }
        if entries.len() > MOST_ENTRIES {
            self.0 += &format!("  and {} more\n", entries.len() - MOST_ENTRIES);
        }
    }

    /// It can be pasted into a shell, even where a word is longer than a line.
    fn command(&mut self, words: &[String]) {
        let mut line = " ".to_owned();
        self.0 += "\nCommand:\n";
        for word in words {
            for (index, piece) in quoted_pieces(&one_line(word)).into_iter().enumerate() {
                if index > 0 {
                    self.0 += &format!("{}\\\n", std::mem::take(&mut line));
                } else if line.chars().count() + piece.chars().count() + " ".len() + " \\".len() > WIDTH {
                    self.0 += &format!("{} \\\n", std::mem::replace(&mut line, "    ".into()));
                } else {
                    line.push(' ');
                }
                line += &piece;
            }
        }
        self.0 += &format!("{line}\n");
    }
}

/// `word` in pieces that each fit in a line, when they are quoted for a shell.
fn quoted_pieces(word: &str) -> Vec<String> {
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    for letter in word.chars() {
        if quoted(&format!("{piece}{letter}")).chars().count() > WIDTH - "     \\".len() {
            pieces.push(quoted(&std::mem::take(&mut piece)));
        }
        piece.push(letter);
    }
    pieces.push(quoted(&piece));
    pieces
}

pub fn render(overview: &Overview, validation: &Validation) -> String {
    let mut letter = Letter::default();
    letter.paragraph(&format!("kernbed validate {}", overview.headline()), "", "  ");
    letter
        .list("Patches", (1..).zip(&validation.patches).map(|(number, title)| format!("{number}. {title}")));
    letter.list("Base", [validation.base.clone()]);
    let booted = overview.runs.iter().rfind(|run| run.accelerator.is_some());
    let facts = [
        ("release", &booted.map(|run| run.kernel.release.clone()).unwrap_or_default()),
        ("QEMU's accelerator", &booted.and_then(|run| run.accelerator.clone()).unwrap_or_default()),
        ("architecture", &validation.architecture),
        ("compiler", &validation.compiler),
        ("configuration", &validation.configuration),
        ("added to that", &options(&validation.options)),
        ("checkers", &validation.checkers.join(", ")),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    letter.list("Kernel", known.map(|(name, value)| format!("{name}: {value}")));
    letter
        .list("Tests picked", validation.picks.iter().map(|pick| format!("{}, as {}", pick.tests, pick.why)));
    let suites = overview
        .runs
        .iter()
        .filter(|run| run.findings.iter().flatten().all(|it| it.subject != Subject::Coverage));
    letter.list("Cases that ran", suites.map(|run| format!("{}: {}", place(run), tally_of_cases(run))));
    let findings = overview.findings.iter().map(|(run, finding)| {
        let what = format!("{}: {}", words(finding), subject(&[run], finding));
        finding.note.lines().next().map_or(what.clone(), |why| format!("{what}: {why}"))
    });
    let errors = overview.errors().into_iter();
    let errors = errors
        .map(|(places, error)| format!("error in {places}: {}", error.lines().next().unwrap_or_default()));
    letter.list("What changed", findings.chain(errors));
    for change in &validation.changes {
        let kernel = one_line(&change.kernel);
        let own_tests = change.own_tests.iter().map(|test| format!("{}: {}", test.name, test.outcome()));
        letter.list(&format!("Tests that come with the change, in {kernel}"), own_tests);
        letter.list(&format!("Calls that were made to fail in {kernel}"), change.failed_calls.clone());
        if change.coverage().of > 0 || !change.remarks.is_empty() {
            letter.list(&format!("What was reached in {kernel}"), reached(change));
        }
    }
    letter.command(&validation.command);
    letter.0
}

fn options(all: &[String]) -> String {
    match all.split_at_checked(MOST_ENTRIES) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => all.join(", "),
    }
}

fn reached(change: &Change) -> Vec<String> {
    let mut entries = vec![change.provenance()];
    entries.extend(change.remarks.clone());
    for file in &change.files {
        let coverage = ChangedLines::of(file.lines());
        if coverage.of > 0 {
            let parts: Vec<_> = [coverage.to_string()].into_iter().chain(unreached::list(file)).collect();
            entries.push(format!("{}: {}", file.path, parts.join("; ")));
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_command_fits_the_width_and_a_shell_reads_it_back(words in prop::collection::vec("[a-c'\" $\\\\é-]{0,150}", 1..6)) {
            let mut letter = Letter::default();
            letter.command(&words);
            prop_assert!(letter.0.lines().all(|line| line.chars().count() <= WIDTH), "{}", letter.0);
            let script = letter.0.replace("Command:\n", "printf '%s\\n'");
            let read = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(read).unwrap(), words.join("\n") + "\n");
        }
    }
}
