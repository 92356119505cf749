//! The gate's one screen.

use std::fmt::Write;

use super::programs::ProgramTable;
use super::{Conclusion, Overview, places, subject, tally, test_of, unreached, words};
use crate::model::lines::SourceLine;
use crate::model::validation::Change;
use crate::text::{one_line, printable};
use crate::{Finding, Judgement, Run, Subject, explain};

const MOST_EXPLAINED: usize = 100;
const LINES_EACH: usize = 30;
/// Of the findings that fail the gate, and of each other verdict.
const MOST_BLOCKING: usize = 30;
const MOST_OTHERS: usize = 10;
const WIDEST_NOTE: usize = 240;

pub fn render(overview: &Overview, colour: bool) -> String {
    let paint =
        |code: u8, text: &str| if colour { format!("\x1b[1;{code}m{text}\x1b[0m") } else { text.to_owned() };
    let mut text = failures(overview);
    for (places, error) in overview.errors() {
        let _ = writeln!(text, "{} {places}: {}\n", paint(31, "error in"), printable(error));
    }
    text.extend(overview.changes().iter().map(what_was_reached));
    text.extend(overview.checks().map(|sentence| format!("{}\n\n", one_line(&sentence))));
    let remarks =
        [ProgramTable::of_verified(overview.runs).remarks(), overview.coverage_sentences()].concat();
    text.extend(remarks.iter().map(|remark| format!("{}\n", one_line(remark))));
    text.extend((!remarks.is_empty()).then_some("\n"));
    text += &matrix(overview);

    let width = overview.findings.iter().map(|(_, finding)| words(finding).len()).max().unwrap_or(0);
    for group in overview
        .distinct_findings()
        .chunk_by(|(_, a), (_, b)| (a.blocks, a.judgement) == (b.blocks, b.judgement))
    {
        let first = group[0].1;
        let code = if first.blocks {
            31
        } else if first.judgement == Judgement::Fixed {
            32
        } else {
            33
        };
        let (verdict, most) = (
            paint(code, &format!("{:width$}", words(first))),
            if first.blocks { MOST_BLOCKING } else { MOST_OTHERS },
        );
        for (runs, finding) in group.iter().take(most) {
            let note = Some(&finding.note)
                .filter(|note| !note.is_empty())
                .map(|note| format!(": {note:.WIDEST_NOTE$}"))
                .unwrap_or_default();
            let _ = writeln!(text, "{verdict}  {}", one_line(&format!("{}{note}", subject(runs, finding))));
        }
        if group.len() > most {
            let _ =
                writeln!(text, "{verdict}  and {} more, which --report-dir would list", group.len() - most);
        }
    }
    for test in overview.changes().iter().flat_map(|change| &change.own_tests).take(MOST_BLOCKING) {
        let _ = writeln!(text, "{} comes with the change: {}", one_line(&test.name), test.outcome());
    }
    overview.warnings().for_each(|warning| text += &format!("warning: {warning}\n"));
    let code = if overview.conclusion() == Conclusion::Good { 32 } else { 31 };
    text.trim_end().to_owned() + &format!("\n\n{}", paint(code, &overview.headline()))
}

fn what_was_reached(change: &Change) -> String {
    let coverage = change.coverage();
    if coverage.of == 0 && change.remarks.is_empty() && !change.lines().any(SourceLine::is_unreached) {
        return String::new();
    }
    let mut text =
        format!("---- in {}, {coverage} ----\n{}", one_line(&change.kernel), unreached::diff(change));
    for remark in [&change.provenance()].into_iter().chain(&change.remarks) {
        let _ = writeln!(text, "{}", one_line(remark));
    }
    text + "\n"
}

/// What is known of a failure, under a title.
fn story_of(runs: &[&Run], finding: &Finding) -> Option<(String, String)> {
    let run = runs[0];
    let is_named = |name: &str| finding.subtest == Some(one_line(name));
    let title = |name: &str| format!("{name}, in {}", places(runs));
    if let Some(fault) =
        run.unowned_faults().find(|fault| finding.subject == Subject::Kernel && is_named(&fault.title))
    {
        return Some((title(&finding.test), format!("kernel report:\n{}", fault.report)));
    }
    let test = test_of(run, finding).filter(|test| test.status.is_failure())?;
    // The end of a long program's output may say nothing of a subtest that failed early.
    let subtest = test.subtests.iter().find(|subtest| is_named(&subtest.name) && subtest.status.is_failure());
    match subtest.filter(|subtest| !subtest.output.is_empty() && test.faults.is_empty() && !test.cut_short) {
        Some(subtest) => {
            let reason = subtest.reason.as_deref().unwrap_or_default();
            let rerun = test.rerun.iter().map(|command| format!("rerun: {command}")).collect::<String>();
            Some((title(&finding.name()), format!("{}FAIL {reason}\n{rerun}", subtest.output)))
        }
        None => Some((title(&finding.test), explain(test))),
    }
}

/// The end of what is known about each failure that fails the gate.
fn failures(overview: &Overview) -> String {
    let (mut text, mut shown) = (String::new(), Vec::new());
    for (runs, finding) in overview
        .distinct_findings()
        .iter()
        .filter(|(_, finding)| finding.blocks && finding.subject != Subject::Coverage)
    {
        let Some((title, story)) = story_of(runs, finding).filter(|(title, _)| !shown.contains(title)) else {
            continue;
        };
        if shown.len() == MOST_EXPLAINED {
            text += "The output of the other failures is in the reports that --report-dir writes.\n\n";
            break;
        }
        let story = printable(&story);
        // The kernel marks so the addresses that merely lay on its stack.
        let lines: Vec<_> =
            story.lines().filter(|line| !(line.contains("]  ? ") && line.contains("+0x"))).collect();
        // A kernel's report says where it is at its start, a hang where its stacks begin, and any other test at its end.
        let report = lines.iter().position(|line| *line == "kernel report:");
        let stacks = lines.iter().position(|line| line.ends_with(" waits in the kernel:"));
        let start = report.or(stacks.map(|place| place.saturating_sub(LINES_EACH / 5)));
        let start = start.unwrap_or(usize::MAX).min(lines.len().saturating_sub(LINES_EACH));
        let _ = writeln!(text, "---- {title} ----");
        for (index, line) in lines.iter().enumerate().skip(start) {
            if index < start + LINES_EACH || index + 2 >= lines.len() {
                let _ = writeln!(text, "  {line}");
            } else if index == start + LINES_EACH {
                text += "  (the reports that --report-dir writes have the rest)\n";
            }
        }
        text.push('\n');
        shown.push(title);
    }
    text
}

/// Suites down, kernels across.
fn matrix(overview: &Overview) -> String {
    let heading = [String::new()].iter().chain(&overview.headings()).map(|name| one_line(name)).collect();
    let row = |suite: &&str| {
        [one_line(suite)]
            .into_iter()
            .chain(
                overview.kernels.iter().map(|kernel| overview.run(suite, kernel).map_or("-".into(), tally)),
            )
            .collect()
    };
    let rows: Vec<Vec<String>> = [heading].into_iter().chain(overview.suites.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        row.iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}   ", width(column)))
            .collect::<String>()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect::<String>() + "\n"
}
