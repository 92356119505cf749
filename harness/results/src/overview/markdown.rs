//! `summary.md`, which is also GitHub's step summary.

use std::fmt::Write;

use super::programs::{ProgramTable, columns};
use super::{Overview, change, tally, unreached, words};
use crate::Subtest;
use crate::model::validation::Change;
use crate::text::one_line;

/// With these limits a summary stays well under GitHub's 1 MiB.
const MOST_ROWS: usize = 200;
const MOST_CHANGES: usize = 10;
const LONGEST_CELL: usize = 300;

/// Nothing in `text` is taken for markup, a link or a mention. What could be stands in a code span.
fn plain(text: &str) -> String {
    let text: String = one_line(text).chars().take(LONGEST_CELL).collect();
    let is_harmless = |letter: char| !letter.is_ascii_punctuation() || ",/-=%'".contains(letter);
    if text.chars().all(is_harmless) {
        return text;
    }
    let fence = "`".repeat(longest_run_of_backticks(&text) + 1);
    // A reader drops one space from each end, if both have one.
    let gap = if text.starts_with(['`', ' ']) || text.ends_with(['`', ' ']) { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

fn longest_run_of_backticks(text: &str) -> usize {
    text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0)
}

fn row(cells: Vec<String>) -> String {
    // A table is split into cells before anything else is read, so this holds in a code span too.
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// The tests that come with a change, and its lines that no test has reached.
fn what_was_reached(change: &Change) -> String {
    let mut text = String::new();
    if !change.own_tests.is_empty() {
        text += "\n| test that comes with the change | result |\n| --- | --- |\n";
        text.extend(
            change.own_tests.iter().take(MOST_ROWS).map(|test| row(vec![plain(&test.name), test.outcome()])),
        );
    }
    let diff = unreached::diff(change);
    if !diff.is_empty() {
        let fence = "`".repeat(longest_run_of_backticks(&diff).max(2) + 1);
        let _ = writeln!(
            text,
            "\nIn {}, {}.\n\n{fence}\n{diff}{fence}",
            plain(&change.kernel),
            change.coverage()
        );
    }
    text
}

/// What each BPF program has cost the verifier, if there are any.
fn programs(overview: &Overview) -> String {
    let table = ProgramTable::of_verified(overview.runs);
    if table.rows.is_empty() {
        return String::new();
    }
    let mut text: String =
        table.remarks().iter().take(MOST_ROWS).map(|remark| format!("\n{}\n", plain(remark))).collect();
    text += "\n<details><summary>What the programs cost the verifier</summary>\n\n";
    let headings = table
        .kernels
        .iter()
        .flat_map(|kernel| [plain(kernel), "instructions".into(), "states".into(), "stack".into()]);
    text += &row(["program".into()].into_iter().chain(headings).chain(["remark".into()]).collect());
    text += &row(vec!["---".into(); 4 * table.kernels.len() + 2]);
    for program in table.rows.iter().take(MOST_ROWS) {
        let stack = |cell: Option<&Subtest>| {
            cell.and_then(|case| case.verifier?.stack).map(|it| it.to_string()).unwrap_or_default()
        };
        let cells = program.cells.iter().flat_map(|cell| columns(*cell).into_iter().chain([stack(*cell)]));
        text += &row([plain(&program.name())].into_iter().chain(cells).chain([program.remark()]).collect());
    }
    if let Some(more @ 1..) = table.rows.len().checked_sub(MOST_ROWS) {
        let _ = writeln!(text, "\n`report.html` has {more} more.");
    }
    text + "\n</details>\n"
}

pub fn render(overview: &Overview) -> String {
    let mut text = format!("## kernbed {}\n\n", overview.headline());
    text += &row(["suite".into()].iter().chain(&overview.headings()).map(|name| plain(name)).collect());
    text += &row(vec!["---".into(); overview.kernels.len() + 1]);
    for suite in &overview.suites {
        let cells = overview
            .kernels
            .iter()
            .map(|kernel| overview.run(suite, kernel).map(|run| plain(&tally(run))).unwrap_or_default());
        text += &row([plain(suite)].into_iter().chain(cells).collect());
    }
    if !overview.findings.is_empty() {
        text +=
            "\n| verdict | test | suite | kernel | status | why |\n| --- | --- | --- | --- | --- | --- |\n";
    }
    for (run, finding) in overview.findings.iter().take(MOST_ROWS) {
        let verdict = if finding.blocks { format!("**{}**", words(finding)) } else { words(finding).into() };
        let cells =
            [&finding.name()[..], &run.suite, run.kernel.label(), &change(finding), &finding.note].map(plain);
        text += &row([verdict].into_iter().chain(cells).collect());
    }
    if let Some(more @ 1..) = overview.findings.len().checked_sub(MOST_ROWS) {
        let _ = writeln!(text, "\n`report.html` has {more} more.");
    }
    let errors = overview.errors().into_iter().map(|(places, error)| {
        format!("error in {places}: {}", error.split_whitespace().collect::<Vec<_>>().join(" "))
    });
    for remark in
        errors.chain(overview.warnings().map(|warning| format!("warning: {warning}"))).take(MOST_ROWS)
    {
        let _ = writeln!(text, "\n{}", plain(&remark));
    }
    text.extend(overview.checks().map(|sentence| format!("\n{}\n", plain(&sentence))));
    text.extend(overview.changes().iter().take(MOST_CHANGES).map(what_was_reached));
    text.extend(overview.coverage_sentences().iter().map(|sentence| format!("\n{}\n", plain(sentence))));
    text + &programs(overview)
}
