//! Gives each test a line as it ends.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Instant;

use kernbed_messages::notice::say;

use crate::event::{Abort, Event};
use crate::model::{Status, Test};
use crate::overview::{github, place, tally};
use crate::recorder::Recorder;
use crate::sink::{Recorders, RunId, Sink};
use crate::text::{one_line, printable};

/// Output that has no line end is shown once there is this much of it.
const LONGEST_LINE: usize = 4096;

pub struct Screen {
    out: Box<dyn Write>,
    /// The lines that wait to be shown.
    pending: String,
    runs: HashMap<RunId, Shown>,
}

/// What has been shown of a run that has not ended.
struct Shown {
    since: Instant,
    /// Of the tests whose verdicts are not final, by their place in the plan and their name.
    verdicts: HashMap<(usize, String), Vec<Said>>,
    /// The line that each test has begun, where output is shown as it comes.
    open_lines: HashMap<usize, Vec<u8>>,
    /// The places in the plan of the tests that have started, and have not ended.
    running: BTreeSet<usize>,
    /// The lists leave nothing of it, so there is nothing to sum up.
    is_unselected: bool,
}

/// A test gets a second line if this changes.
#[derive(PartialEq)]
struct Said {
    status: Status,
    is_flaky: bool,
    has_fault: bool,
}

impl Said {
    fn of(test: &Test) -> Self {
        Self { status: test.status, is_flaky: test.flaky, has_fault: !test.faults.is_empty() }
    }
}

impl Screen {
    pub fn on(out: impl Write + 'static) -> Self {
        Self { out: Box::new(out), pending: String::new(), runs: HashMap::new() }
    }

    pub fn on_stdout() -> Self {
        Self::on(io::stdout())
    }

    fn flush(&mut self) {
        let mut text = std::mem::take(&mut self.pending);
        if github::is_the_host() {
            // The older form of its commands works anywhere in a line.
            text = text.replace("##[", "#\\x23[");
        }
        let _ = self.out.write_all(text.as_bytes());
    }
}

impl Sink for Screen {
    fn hear(&mut self, id: RunId, run: &Recorder, event: &Event) {
        let (verdicts, open_lines, running) = Default::default();
        let new = Shown { since: Instant::now(), verdicts, open_lines, running, is_unselected: false };
        let (shown, lines) = (self.runs.entry(id).or_insert(new), &mut self.pending);
        match event {
            Event::Started { index } => _ = shown.running.insert(*index),
            Event::Reported { index, test } | Event::Ended { index, test } => {
                if matches!(event, Event::Ended { .. }) {
                    shown.running.remove(index);
                    add_output(
                        lines,
                        &String::from_utf8_lossy(&shown.open_lines.remove(index).unwrap_or_default()),
                    );
                }
                add_verdict(lines, test, run);
                shown.verdicts.entry((*index, test.name.clone())).or_default().push(Said::of(test));
            }
            Event::Decided { index, outcome } => {
                // A late fault, the search for a fault's owner or a retry may have changed a verdict.
                for test in &outcome.tests {
                    let said = shown.verdicts.get(&(*index, test.name.clone()));
                    if !said.is_some_and(|said| said.contains(&Said::of(test))) {
                        add_verdict(lines, test, run);
                    }
                }
                shown.running.remove(index);
                shown.verdicts.retain(|(other, _), _| other != index);
            }
            Event::SuiteFailed(test) => add_verdict(lines, test, run),
            Event::Output { index, bytes } => {
                let open = shown.open_lines.entry(*index).or_default();
                open.extend(bytes);
                if bytes.contains(&b'\n') || open.len() > LONGEST_LINE {
                    let end = open.iter().rposition(|byte| *byte == b'\n').map_or(open.len(), |end| end + 1);
                    add_output(lines, &String::from_utf8_lossy(open.drain(..end).as_slice()));
                }
            }
            Event::Slow { index, after } => {
                say(format_args!(
                    "{} has been running for {} s",
                    one_line(run.name(*index)),
                    after.as_secs()
                ));
            }
            Event::Finished(ending) => {
                shown.is_unselected = matches!(ending, Err(Abort::NothingSelected(_)));
                for index in std::mem::take(&mut shown.running).into_iter().filter(|_| ending.is_err()) {
                    let _ =
                        writeln!(lines, "interrupted {} ({})", one_line(run.name(index)), place(&run.run));
                }
            }
            _ => {}
        }
    }

    fn catch_up(&mut self, runs: &Recorders) {
        self.flush();
        for (id, Recorder { run, .. }) in runs.iter().filter(|(_, run)| run.is_finished()) {
            if let Some(shown) = self.runs.remove(id).filter(|shown| !shown.is_unselected) {
                say(format_args!(
                    "{}: {} in {:.1} s",
                    place(run),
                    tally(run),
                    shown.since.elapsed().as_secs_f64()
                ));
            }
        }
    }
}

fn add_verdict(lines: &mut String, test: &Test, run: &Recorder) {
    if test.status == Status::NotRun {
        return;
    }
    let word = if test.flaky { "flaky" } else { test.status.word() };
    let seconds = test.duration_ms as f64 / 1000.0;
    let mut line = format!("{word:7} {} ({}, {seconds:.2} s)", test.name, place(&run.run));
    if let Some(reason) = test.reason.as_deref().and_then(|reason| reason.lines().next()) {
        line += &format!(": {reason:.200}");
    }
    let _ = writeln!(lines, "{}", one_line(&line));
    if run.planned.as_ref().is_some_and(|planned| planned.shows_output) && !test.status.is_failure() {
        add_output(lines, &test.output);
    }
}

/// Behind a margin, so that it cannot be taken for a verdict, or for a command to CI.
fn add_output(lines: &mut String, output: &str) {
    for line in printable(output).lines() {
        let _ = writeln!(lines, "  | {line}");
    }
}
