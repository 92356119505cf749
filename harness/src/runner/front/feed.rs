//! Takes the run's events while the front end waits for one thing or another, and shows progress meanwhile.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use kernbed_results::{Event, Recorder, Run, Test};
use kernbed_vm::Result;
use kernbed_vm::internal::say;

use crate::runner::args::Format;
use crate::runner::plan::Plan;
use crate::runner::reports::Reports;

const REDRAW: Duration = Duration::from_millis(100);

pub struct Feed {
    pub plan: Arc<Plan>,
    recorder: Recorder,
    events: Receiver<Event>,
    reports: Reports,
    reported: Result<()>,
    running: Vec<(usize, Instant)>,
    ended: usize,
    failed: usize,
    /// The test whose uncaptured output was shown last during this wait, and whether that ended its line.
    speaker: Option<(usize, bool)>,
    on_terminal: bool,
}

impl Feed {
    pub fn new(plan: Arc<Plan>, recorder: Recorder, events: Receiver<Event>, reports: Reports) -> Self {
        let capable =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let on_terminal =
            capable && plan.args.captures() && plan.args.format() != Format::Json && !plan.args.vm.gdb;
        Self {
            plan,
            recorder,
            events,
            reports,
            reported: Ok(()),
            running: Vec::new(),
            ended: 0,
            failed: 0,
            speaker: None,
            on_terminal,
        }
    }

    pub fn await_boot(&mut self) -> &Run {
        self.wait(false, |recorder| recorder.run().accelerator.is_some());
        self.recorder.run()
    }

    pub fn await_verdict(&mut self, index: usize) -> &Test {
        self.wait(self.on_terminal, |recorder| recorder.is_judged(index));
        &self.recorder.run().tests[index]
    }

    pub fn await_end(&mut self) -> &Run {
        self.wait(self.on_terminal, |_| false);
        self.recorder.run()
    }

    /// Gives the warnings, and says whether the reports could be written.
    pub fn finish(self) -> Result<()> {
        self.recorder.run().unmatched.iter().for_each(|entry| eprintln!("warning: {entry} matches nothing"));
        self.reported
    }

    fn wait(&mut self, show_progress: bool, done: impl Fn(&Recorder) -> bool) {
        let mut drawn: Option<Instant> = None;
        while !done(&self.recorder) && !self.recorder.is_finished() {
            if show_progress && drawn.is_none_or(|drawn| drawn.elapsed() >= REDRAW) {
                draw(&self.progress());
                drawn = Some(Instant::now());
            }
            match self.events.recv_timeout(if show_progress { REDRAW } else { Duration::MAX }) {
                Ok(event) => self.take(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    self.take(Event::Finished { error: Some("the run was lost".into()) })
                }
            }
        }
        if drawn.is_some() {
            draw("");
        }
        if self.speaker.take().is_some_and(|(_, ended_line)| !ended_line) {
            self.write_output(b"\n");
        }
    }

    fn name(&self, index: usize) -> &'static str {
        self.plan.jobs[index].test.name
    }

    fn take(&mut self, event: Event) {
        match &event {
            Event::Started { index } => self.running.push((*index, Instant::now())),
            Event::Ended { index, test } | Event::Judged { index, test } => {
                self.running.retain(|(running, _)| running != index);
                if matches!(event, Event::Ended { .. }) {
                    (self.ended, self.failed) =
                        (self.ended + 1, self.failed + usize::from(test.status.is_failure()));
                }
            }
            Event::Output { index, bytes } => self.echo(*index, bytes),
            Event::Slow { index, seconds } if !self.on_terminal => {
                say(format_args!("{} has been running for {seconds} s", self.name(*index)))
            }
            _ => {}
        }
        self.recorder.record(event);
        if self.recorder.is_finished() {
            self.reported = self.reports.write(self.recorder.run());
        }
    }

    fn echo(&mut self, index: usize, bytes: &[u8]) {
        if self.speaker.is_none_or(|(speaker, _)| speaker != index) {
            // libtest begins a test's line before it waits for the verdict.
            let line_begun = matches!(self.plan.args.format(), Format::Pretty | Format::Terse);
            let gap = if self.speaker.map_or(line_begun, |(_, ended_line)| !ended_line) { "\n" } else { "" };
            self.write_output(format!("{gap}---- {} ----\n", self.name(index)).as_bytes());
        }
        self.write_output(bytes);
        self.speaker = Some((index, bytes.ends_with(b"\n")));
    }

    fn write_output(&self, bytes: &[u8]) {
        // What a test prints must not be taken for one of libtest's events.
        let _ = match self.plan.args.format() {
            Format::Json => io::stderr().write_all(bytes),
            _ => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
    }

    fn progress(&self) -> String {
        let failed = Some(self.failed)
            .filter(|count| *count > 0)
            .map(|count| format!(", {count} failed"))
            .unwrap_or_default();
        let running = self
            .running
            .iter()
            .map(|(index, since)| format!(" {} {} s", self.name(*index), since.elapsed().as_secs()));
        format!(
            "[{}/{}{failed}]{}",
            self.ended,
            self.plan.runnable().count(),
            running.collect::<Vec<_>>().join(",")
        )
    }
}

/// Shows `text` after the cursor, without moving it or wrapping, so that the line that libtest
/// has begun can be ended where it stands.
fn draw(text: &str) {
    let _ = write!(io::stdout(), "\x1b7\x1b[?7l\x1b[K\x1b[2m{text}\x1b[22m\x1b[?7h\x1b8")
        .and_then(|()| io::stdout().flush());
}
