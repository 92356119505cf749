//! Takes the run's events while the front end waits for one thing or another, and shows progress meanwhile.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::{Abort, Event, Kernel, Recorder, Run, Test};

use super::reports::Reports;
use crate::args::{Args, Format};
use crate::events::Events;
use crate::pace::WritePace;
use crate::plan::Plan;

const REDRAW: Duration = Duration::from_millis(100);

/// What is known once the first guest is up.
pub struct Boot {
    pub kernel: Kernel,
    pub accelerator: String,
    pub side_by_side: usize,
}

pub struct Feed {
    pub plan: Arc<Plan>,
    format: Format,
    on_terminal: bool,
    events: Events,
    recorder: Recorder,
    kernel: Kernel,
    boot: Option<Boot>,
    /// Once it has finished.
    run: Option<Run>,
    reports: Reports,
    pace: WritePace,
    reports_written: Result<()>,
    running: Vec<(usize, Instant)>,
    ended: usize,
    failed: usize,
    /// The test whose uncaptured output was shown last during this wait, and whether that ended its line.
    speaker: Option<(usize, bool)>,
}

impl Feed {
    pub fn new(plan: Arc<Plan>, args: &Args, events: Events, reports: Reports) -> Self {
        let can_redraw =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let has_screen = args.captures() && args.format() != Format::Json && !args.vm.gdb;
        Self {
            plan,
            format: args.format(),
            on_terminal: can_redraw && has_screen,
            events,
            recorder: Recorder::default(),
            kernel: Kernel::default(),
            boot: None,
            run: None,
            reports,
            pace: WritePace::default(),
            reports_written: Ok(()),
            running: Vec::new(),
            ended: 0,
            failed: 0,
            speaker: None,
        }
    }

    /// `None` if the run has ended with no guest.
    pub fn await_boot(&mut self) -> Option<&Boot> {
        self.wait(false, |feed| feed.boot.is_some());
        self.boot.as_ref()
    }

    pub fn await_verdict(&mut self, index: usize) -> &Test {
        self.wait(self.on_terminal, |feed| feed.recorder.is_decided(index));
        // A suite that is run by itself has one test for each entry of its plan.
        match &self.run {
            Some(run) => &run.tests[index],
            None => &self.recorder.outcome(index).tests[0],
        }
    }

    pub fn await_end(&mut self) -> &Run {
        self.wait(self.on_terminal, |_| false);
        self.run.as_ref().expect("only the end ends that wait")
    }

    /// Why the run was cut short, if it has been.
    pub fn abort(&self) -> Option<&Abort> {
        self.recorder.ending()?.as_ref().err()
    }

    /// Gives the warnings, and then the run, if its reports could be written.
    pub fn finish(mut self) -> Result<Run> {
        for entry in &self.await_end().unmatched {
            eprintln!("warning: {entry} matches nothing");
        }
        self.reports_written.map(|()| self.run.unwrap_or_default())
    }

    fn wait(&mut self, show_progress: bool, is_done: impl Fn(&Self) -> bool) {
        let mut drawn: Option<Instant> = None;
        while !self.recorder.is_finished() && !is_done(self) {
            if show_progress && drawn.is_none_or(|drawn| drawn.elapsed() >= REDRAW) {
                draw(&self.progress());
                drawn = Some(Instant::now());
            }
            let patience = self.pace.time_left().min(if show_progress { REDRAW } else { Duration::MAX });
            if let Some(event) = self.events.next_within(patience) {
                self.take(event);
            }
            if !self.recorder.is_finished() {
                // If this fails, so will the last write, which says why.
                self.pace.write_if_due(|| drop(self.reports.write_so_far(&self.recorder)));
            }
        }
        if drawn.is_some() {
            draw("");
        }
        if self.speaker.take().is_some_and(|(_, ended_line)| !ended_line) {
            self.write_output(b"\n");
        }
    }

    fn name(&self, index: usize) -> &str {
        &self.plan.jobs[index].test.name
    }

    fn take(&mut self, event: Event) {
        match &event {
            Event::Resolved(kernel) => self.kernel = kernel.clone(),
            Event::Booted { accelerator, side_by_side } => {
                let (kernel, accelerator) = (self.kernel.clone(), accelerator.clone());
                self.boot = Some(Boot { kernel, accelerator, side_by_side: *side_by_side });
            }
            Event::Started { index } => self.running.push((*index, Instant::now())),
            Event::Ended { index, test } => {
                self.running.retain(|(running, _)| running != index);
                self.ended += 1;
                self.failed += usize::from(test.status.is_failure());
                self.pace.note_change();
            }
            Event::Decided { index, .. } => {
                self.running.retain(|(running, _)| running != index);
                self.pace.note_change();
            }
            Event::Output { index, bytes } => self.echo(*index, bytes),
            Event::Slow { index, after } if !self.on_terminal => {
                say(format_args!("{} has been running for {} s", self.name(*index), after.as_secs()));
            }
            _ => {}
        }
        self.recorder.record(event);
        if self.recorder.is_finished() {
            self.reports_written = self.reports.write(self.run.insert(self.recorder.take_run()));
        }
    }

    fn echo(&mut self, index: usize, bytes: &[u8]) {
        if self.speaker.is_none_or(|(speaker, _)| speaker != index) {
            // libtest begins a test's line before it waits for the verdict.
            let begins_lines = matches!(self.format, Format::Pretty | Format::Terse);
            let is_mid_line = self.speaker.map_or(begins_lines, |(_, ended_line)| !ended_line);
            let gap = if is_mid_line { "\n" } else { "" };
            self.write_output(format!("{gap}---- {} ----\n", self.name(index)).as_bytes());
        }
        self.write_output(bytes);
        self.speaker = Some((index, bytes.ends_with(b"\n")));
    }

    fn write_output(&self, bytes: &[u8]) {
        // What a test prints must not be taken for one of libtest's events.
        let _ = match self.format {
            Format::Json => io::stderr().write_all(bytes),
            _ => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
    }

    fn progress(&self) -> String {
        let failed = if self.failed > 0 { format!(", {} failed", self.failed) } else { String::new() };
        let running = self.running.iter();
        let running =
            running.map(|(index, since)| format!(" {} {} s", self.name(*index), since.elapsed().as_secs()));
        let all = self.plan.runnable().count();
        format!("[{}/{all}{failed}]{}", self.ended, running.collect::<Vec<_>>().join(","))
    }
}

/// Shows `text` after the cursor, without moving it or wrapping, so that the line that libtest
/// has begun can be ended where it stands.
fn draw(text: &str) {
    let _ = write!(io::stdout(), "\x1b7\x1b[?7l\x1b[K\x1b[2m{text}\x1b[22m\x1b[?7h\x1b8")
        .and_then(|()| io::stdout().flush());
}
