//! The folder of reports, which several processes may be filling at once.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use kernbed_messages::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::atomic_write::{replace_with, take_turn_in, write_atomically};
use crate::gate::judge_plainly;
use crate::model::FORMAT;
use crate::model::validation::Validation;
use crate::overview::{Overview, as_judged, html, letter, markdown};
use crate::{Results, Run, Status, junit, ktap, lcov};

const MAX_BYTES: u64 = 1 << 30;
pub const RESULTS: &str = "results.json";
/// Those that a test binary writes, those that a command adds, and those that a validation adds.
pub const FOR_PROGRAMS: [&str; 3] = [RESULTS, "junit.xml", "results.ktap"];
pub const FOR_PEOPLE: [&str; 2] = ["summary.md", "report.html"];
const COVERAGE: &str = "coverage.info";
const OF_A_VALIDATION: [&str; 2] = ["summary.txt", COVERAGE];

/// What becomes of the `results.json` that a folder has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OldResults {
    #[default]
    Replace,
    /// The command has read it, and has nothing as good to put there yet.
    Keep,
}

/// How a run relates to one of the same suite and invocation that is already in the folder.
#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    /// It is the whole suite.
    Replace,
    /// It is a part, as each of nextest's processes has.
    Part,
}

/// Reads a `results.json`, or that of a folder.
pub fn read(path: &Path) -> Result<Results> {
    let file = if path.is_dir() { path.join(RESULTS) } else { path.into() };
    let mut results = parse(&file)
        .map_err(|cause| Error::usage(format_args!("cannot read {}", file.display())).detail(cause))?;
    results.runs.iter_mut().for_each(Run::migrate);
    Ok(results)
}

fn parse(path: &Path) -> Result<Results, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("it is larger than the limit of 1 GiB".into());
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let not_ours = |error: serde_json::Error| match error.is_eof() {
        true => "it is truncated".to_owned(),
        false => format!("it is not a kernbed results file: {error}"),
    };
    match serde_json::from_str::<Header>(&text).map_err(not_ours)?.format {
        FORMAT => match serde_json::from_str::<Results>(&text).map_err(not_ours)? {
            results if results.runs.is_empty() => Err("it holds no run".into()),
            results => Ok(results),
        },
        other => {
            Err(format!("it has format {other}, and this kernbed reads format {FORMAT}; upgrade kernbed"))
        }
    }
}

/// Writes `results.json`, `junit.xml` and `results.ktap`. Coverage adds the other reports. Runs of earlier invocations are dropped.
pub fn write_reports(dir: &Path, run: &Run, merge: Merge) -> io::Result<()> {
    let _lock = take_turn_in(dir)?;
    let runs = with_other_runs(dir, run, merge);
    write_results(&dir.join(RESULTS), &runs).and_then(|()| write_for_programs(dir, &runs))?;
    if runs.iter().all(|run| run.coverage.is_none()) {
        return Ok(());
    }
    write_for_people(dir, &Overview::new(&Vec::from_iter(runs.iter().cloned().map(judge_plainly)), None))
}

/// Writes `results.json` alone, for a whole suite that is still running.
pub fn write_results_so_far(dir: &Path, run: &Run) -> io::Result<()> {
    let _lock = take_turn_in(dir)?;
    write_results(&dir.join(RESULTS), &with_other_runs(dir, run, Merge::Replace))
}

/// `run`, among those of its invocation that the folder has.
fn with_other_runs<'a>(dir: &Path, run: &'a Run, merge: Merge) -> Cow<'a, [Run]> {
    let mut runs = Vec::new();
    if run.invocation.is_some() {
        runs = read(dir).map(|results| results.runs).unwrap_or_default();
        runs.retain(|other| other.invocation == run.invocation);
    }
    let same_suite =
        runs.iter().position(|other| (&other.package, &other.suite) == (&run.package, &run.suite));
    match same_suite {
        Some(place) if merge == Merge::Part => add_part(&mut runs[place], run.clone()),
        // A large suite is usually the only one, and need not be copied.
        _ if runs.len() == usize::from(same_suite.is_some()) => return std::slice::from_ref(run).into(),
        Some(place) => runs[place] = run.clone(),
        None => runs.push(run.clone()),
    }
    runs.into()
}

/// Removes the reports with these `names`, and the others that have come with the folder's results. A file of another
/// name may be the user's own. That works even where nothing can be written.
pub fn remove_reports(dir: &Path, names: &[&str]) {
    let mut names = names.to_vec();
    let has_others = FOR_PEOPLE
        .iter()
        .chain(&OF_A_VALIDATION)
        .any(|name| !names.contains(name) && dir.join(name).exists());
    if let Some(Ok(old)) = has_others.then(|| read(dir)) {
        names.extend(FOR_PEOPLE.into_iter().filter(|_| old.runs.iter().any(|run| run.findings.is_some())));
        let was_covered = old.runs.iter().any(|run| run.coverage.is_some());
        names.extend(FOR_PEOPLE.into_iter().chain([COVERAGE]).filter(|_| was_covered));
        names.extend(OF_A_VALIDATION.into_iter().filter(|_| old.validation.is_some()));
    }
    for name in names {
        let _ = fs::remove_file(dir.join(name));
    }
}

/// Writes those three files for judged runs, and also `report.html` and `summary.md`. A validation adds
/// `summary.txt` and `coverage.info`.
pub fn write_all_reports(dir: &Path, overview: &Overview, results: OldResults) -> io::Result<()> {
    let _lock = take_turn_in(dir)?;
    if results == OldResults::Replace {
        write_json(&dir.join(RESULTS), overview.runs, overview.validation)?;
    }
    write_for_programs(dir, overview.runs)?;
    write_for_people(dir, overview)?;
    let Some(validation) = overview.validation else { return Ok(()) };
    write_atomically(&dir.join("summary.txt"), &letter::render(overview, validation))?;
    // Each patch of a series numbers its lines in its own way, so this can hold only one.
    write_atomically(&dir.join(COVERAGE), &validation.changes.last().map(lcov::of_change).unwrap_or_default())
}

fn write_for_people(dir: &Path, overview: &Overview) -> io::Result<()> {
    write_atomically(&dir.join("summary.md"), &markdown::render(overview))?;
    write_atomically(&dir.join("report.html"), &html::render(overview))?;
    overview
        .coverage
        .iter()
        .try_for_each(|coverage| write_atomically(&dir.join(COVERAGE), &lcov::of_coverage(coverage)))
}

/// Writes a `results.json`.
pub fn write_results(file: &Path, runs: &[Run]) -> io::Result<()> {
    write_json(file, runs, None)
}

fn write_json(file: &Path, runs: &[Run], validation: Option<&Validation>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Borrowed<'a> {
        format: u32,
        runs: &'a [Run],
        #[serde(skip_serializing_if = "Option::is_none")]
        validation: Option<&'a Validation>,
    }
    replace_with(file, |out| {
        serde_json::to_writer_pretty(&mut *out, &Borrowed { format: FORMAT, runs, validation })?;
        out.write_all(b"\n")
    })
}

fn write_for_programs(dir: &Path, runs: &[Run]) -> io::Result<()> {
    let mut runs = Cow::Borrowed(runs);
    if runs.iter().any(|run| run.findings.is_some()) {
        runs = runs
            .iter()
            .map(|run| if run.findings.is_some() { as_judged(run) } else { run.clone() })
            .collect();
    }
    replace_with(&dir.join("junit.xml"), |out| junit::write(&runs, out).map_err(io::Error::other))?;
    write_atomically(&dir.join("results.ktap"), &ktap::render(&runs))
}

fn add_part(whole: &mut Run, part: Run) {
    if part.accelerator.is_some() || whole.accelerator.is_none() {
        (whole.kernel, whole.accelerator) = (part.kernel, part.accelerator);
    }
    whole.add_coverage(part.coverage.as_ref());
    whole.error = whole.error.take().or(part.error);
    for fault in part.faults {
        if fault.owner.is_some() || !fault.is_among(whole.unowned_faults()) {
            whole.faults.push(fault);
        }
    }

    // A part that begins lists the whole suite. One that has ended lists only its own tests.
    let begins = part.tests.iter().any(|test| test.running);
    let mut placed = HashSet::new();
    for mut test in part.tests.into_iter().filter(|test| !begins || test.running) {
        let is_first = placed.insert(test.name.clone());
        match whole.tests.iter_mut().rfind(|known| is_first && known.name == test.name) {
            Some(known) if known.status == Status::NotRun || known.running => *known = test,
            Some(_) if begins || test.status == Status::NotRun => {}
            // nextest has retried it.
            Some(known) if known.status.is_failure() && test.status != Status::Skip => {
                test.supersede(std::mem::take(known));
                *known = test;
            }
            _ => whole.tests.push(test),
        }
    }
}
