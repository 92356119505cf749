//! `report.html`: one file that holds its own data, and a script that shows the data only ever as text.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::json;

use super::programs::ProgramTable;
use super::{Conclusion, Overview, change, covered, tally, unseen, words};
use crate::gate::{Key, items};
use crate::model::lines::SourceFile;
use crate::model::validation::{Change, ChangedLines};
use crate::text::printable;
use crate::{Coverage, Effort, Figure, Finding, Program, Status, Test, explain};

const PAGE: &str = include_str!("report.html");

#[derive(Default, Serialize)]
struct Cell<'a> {
    status: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    verdict: &'static str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    blocks: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    change: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    note: &'a str,
    /// Its place among the logs, which a test shares with those of its subtests that have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<Effort>,
    /// What a pass of a program does not include.
    #[serde(skip_serializing_if = "String::is_empty")]
    remark: String,
}

#[derive(Serialize)]
struct Row<'a> {
    suite: &'a str,
    name: String,
    cells: Vec<Option<Cell<'a>>>,
    /// Whether it blocks, and its worst verdict: the rows are in this order.
    #[serde(skip)]
    rank: (bool, u8),
}

fn log_of(test: &Test) -> String {
    let earlier = test.attempts.iter().map(|attempt| {
        format!("an earlier attempt: {}\n{}\n", attempt.reason.as_deref().unwrap_or_default(), attempt.output)
    });
    let log = Some(&test.kernel_log)
        .filter(|log| !log.is_empty())
        .map(|log| format!("kernel log:\n{log}"))
        .unwrap_or_default();
    let last = if test.status.is_failure() { explain(test) } else { format!("{}{log}", test.output) };
    printable(&earlier.chain([last]).collect::<String>())
}

/// A change, with the sentences that the page has for it.
fn patch(change: &Change) -> serde_json::Value {
    let own_tests = change.own_tests.iter();
    let remarks: Vec<_> = own_tests
        .map(|test| format!("{} comes with the change: {}.", test.name, test.outcome()))
        .chain([change.provenance()])
        .chain(change.remarks.clone())
        .collect();
    let file = |file: &SourceFile| {
        let coverage = Some(ChangedLines::of(file.lines())).filter(|coverage| coverage.of > 0);
        json!({ "path": file.path, "figure": coverage.map(|it| it.to_string()), "hunks": file.hunks })
    };
    json!({
        "title": format!("In {}, {}", change.kernel, change.coverage()),
        "remarks": remarks,
        "files": change.files.iter().map(file).collect::<Vec<_>>(),
    })
}

fn remark(program: &Program) -> String {
    let unseen = (!program.unseen.is_empty())
        .then(|| format!("{} of {} lines unseen on this kernel", program.unseen.len(), program.lines));
    Vec::from_iter(
        unseen.into_iter().chain(program.unattached.iter().map(|why| format!("not attached: {why}"))),
    )
    .join("; ")
}

/// What the verifier has made of the programs' lines, in the form of a change.
fn verified_lines(overview: &Overview) -> Option<serde_json::Value> {
    let table = ProgramTable::of_verified(overview.runs);
    let file = |file: SourceFile| {
        let unseen = file.lines().filter(|line| line.is_unreached()).count();
        json!({ "path": file.path, "figure": format!("{unseen} never verified"), "hunks": file.hunks })
    };
    let files = Vec::from_iter(unseen::files(&table.rows).into_iter().map(file));
    Some(json!({ "title": unseen::figure(&table.rows)?, "remarks": [], "files": files }))
}

/// The same for the lines that have run on all kernels, and then for each kernel alone.
fn covered_lines(overview: &Overview) -> Vec<serde_json::Value> {
    let view = |place: &str, coverage: &Coverage, is_one_kernel: bool| {
        let file = |file: SourceFile| {
            let figure = Figure::of(coverage.files[&file.path].iter());
            json!({ "path": file.path, "figure": figure.to_string(), "hunks": file.hunks, "closed": is_one_kernel || figure.ran == figure.of })
        };
        let files = Vec::from_iter(covered::files(coverage).into_iter().map(file));
        json!({ "title": format!("{place}, {}", coverage.figure()), "remarks": coverage.remarks(), "files": files })
    };
    let by_kernel = overview
        .coverage_by_kernel()
        .into_iter()
        .map(|(kernel, coverage)| view(&format!("On {kernel} alone"), &coverage, true));
    overview.coverage.iter().map(|coverage| view("In all", coverage, false)).chain(by_kernel).collect()
}

pub fn render(overview: &Overview) -> String {
    let (mut rows, mut logs) = (BTreeMap::<(&str, Key), Row>::new(), Vec::new());
    for run in overview.runs {
        let column = overview.kernels.iter().position(|kernel| *kernel == run.kernel.label()).unwrap_or(0);
        let mut findings: HashMap<Key, &Finding> = run
            .findings
            .iter()
            .flatten()
            .map(|finding| ((finding.test.clone(), finding.subtest.clone()), finding))
            .collect();
        let mut keep = |log: String| (!log.is_empty()).then(|| logs.push(log)).map(|()| logs.len() - 1);
        let (mut cells, mut log) = (Vec::new(), None);
        for item in items(run) {
            log = if item.subtest.is_none() { keep(log_of(item.test)) } else { log };
            let note = item
                .subtest
                .map_or(&item.test.reason, |subtest| &subtest.reason)
                .as_deref()
                .unwrap_or_default();
            let own_log = item.subtest.and_then(|subtest| keep(printable(&subtest.output)));
            let effort = item.subtest.and_then(|subtest| subtest.verifier);
            let remark =
                item.subtest.and_then(|subtest| subtest.program.as_ref()).map(remark).unwrap_or_default();
            cells.push((
                findings.remove(&item.key),
                Cell {
                    status: item.status().word(),
                    note,
                    log: own_log.or(log),
                    effort,
                    remark,
                    ..Cell::default()
                },
                item.key,
            ));
        }
        // What has vanished, and faults that have no owner.
        for (key, finding) in findings {
            let report = run
                .unowned_faults()
                .find(|fault| Some(&fault.title) == key.1.as_ref())
                .and_then(|fault| keep(printable(&fault.report)));
            cells.push((
                Some(finding),
                Cell { status: finding.now.map_or("absent", Status::word), log: report, ..Cell::default() },
                key,
            ));
        }
        for (finding, mut cell, key) in cells {
            let name = key.1.as_ref().map_or(key.0.clone(), |subtest| format!("{}/{subtest}", key.0));
            let blank = || Row {
                suite: &run.suite,
                name,
                cells: overview.kernels.iter().map(|_| None).collect(),
                rank: (true, u8::MAX),
            };
            let row = rows.entry((&run.suite, key)).or_insert_with(blank);
            if let Some(finding) = finding {
                (cell.verdict, cell.blocks, cell.change) = (words(finding), finding.blocks, change(finding));
                cell.note = if finding.note.is_empty() { cell.note } else { &finding.note };
                row.rank = row.rank.min((!finding.blocks, finding.judgement as u8));
            }
            row.cells[column] = Some(cell);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| row.rank);

    let column = |(name, heading): (&&str, String)| {
        let runs: Vec<_> = overview.runs.iter().filter(|run| run.kernel.label() == *name).collect();
        let release = runs.iter().map(|run| &run.kernel.release[..]).max().filter(|release| release != name);
        json!({ "name": heading, "release": release, "tallies": runs.iter().map(|run| format!("{}: {}", run.suite, tally(run))).collect::<Vec<_>>() })
    };
    let errors = overview
        .errors()
        .into_iter()
        .map(|(places, error)| format!("error in {places}: {}", printable(error)));
    let data = json!({
        "headline": overview.headline(),
        "good": overview.conclusion() == Conclusion::Good,
        "remarks": errors.chain(overview.warnings()).collect::<Vec<_>>(),
        "kernels": overview.kernels.iter().zip(overview.headings()).map(column).collect::<Vec<_>>(),
        "rows": rows,
        "logs": logs,
        "checks": overview.checks(),
        "picks": overview.validation.map(|validation| &validation.picks),
        "changes": overview.changes().iter().filter(|change| !change.files.is_empty()).map(patch).chain(covered_lines(overview)).chain(verified_lines(overview)).collect::<Vec<_>>(),
    });
    // In JSON a `<` can only be in a string. Without it, nothing there can end the element.
    PAGE.replacen("@DATA@", &data.to_string().replace('<', "\\u003c"), 1)
}
