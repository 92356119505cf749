//! Takes the run's events while the front end waits for one thing or another, and shows progress meanwhile.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::{Event, Recorder, Reports, Run, RunId, Sink, Test};

use crate::execution::Execution;
use crate::flags::{Format, RunFlags};

const REDRAW: Duration = Duration::from_millis(100);

pub struct Feed {
    execution: Execution,
    reports: Reports,
    live: Live,
    /// The run that is being shown.
    id: RunId,
}

/// What is shown of tests before their verdicts.
struct Live {
    format: Format,
    on_terminal: bool,
    running: Vec<(RunId, usize, Instant)>,
    /// The run of each test that has ended, and whether it has failed.
    ended: Vec<(RunId, bool)>,
    /// The test whose uncaptured output was shown last during this wait, and whether that ended its line.
    speaker: Option<(usize, bool)>,
}

impl Feed {
    pub fn new(execution: Execution, reports: Reports, flags: &RunFlags) -> Self {
        let format = flags.output.format();
        let can_redraw =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let on_terminal = can_redraw && flags.policy.captures() && format != Format::Json && !flags.vm.gdb;
        let live = Live { format, on_terminal, running: Vec::new(), ended: Vec::new(), speaker: None };
        Self { execution, reports, live, id: RunId::default() }
    }

    pub fn turn_to(&mut self, id: RunId) {
        self.id = id;
    }

    /// The run, once it has a guest, or has ended without one.
    pub fn await_boot(&mut self) -> &Recorder {
        self.wait(|run| run.boot.is_some())
    }

    pub fn await_verdict(&mut self, index: usize) -> &Test {
        self.wait(|run| run.is_decided(index)).test(index)
    }

    pub fn await_end(&mut self) -> &Run {
        &self.wait(|_| false).run
    }

    pub fn finish(mut self) -> Result<(Vec<Recorder>, Reports)> {
        let runs = self.execution.finish(&mut [&mut self.reports])?;
        Ok((runs.into_values().collect(), self.reports))
    }

    fn wait(&mut self, is_done: impl Fn(&Recorder) -> bool) -> &Recorder {
        let mut drawn: Option<Instant> = None;
        loop {
            let run = self.execution.runs.get(&self.id);
            if run.is_some_and(|run| run.is_finished() || is_done(run)) {
                break;
            }
            let shown = run.filter(|run| self.live.on_terminal && run.boot.is_some());
            let patience = if shown.is_some() { REDRAW } else { Duration::MAX };
            if let Some(run) = shown.filter(|_| drawn.is_none_or(|drawn| drawn.elapsed() >= REDRAW)) {
                draw(&self.live.progress(self.id, run));
                drawn = Some(Instant::now());
            }
            self.execution.advance(patience, &mut [&mut self.reports, &mut self.live]);
        }
        if drawn.is_some() {
            draw("");
        }
        if self.live.speaker.take().is_some_and(|(_, ended_line)| !ended_line) {
            self.live.write_output(b"\n");
        }
        &self.execution.runs[&self.id]
    }
}

impl Sink for Live {
    fn hear(&mut self, id: RunId, run: &Recorder, event: &Event) {
        if let Event::Ended { index, .. } | Event::Decided { index, .. } = event {
            self.running.retain(|(its_run, its_index, _)| (*its_run, its_index) != (id, index));
        }
        match event {
            Event::Started { index } => self.running.push((id, *index, Instant::now())),
            Event::Ended { test, .. } => self.ended.push((id, test.status.is_failure())),
            Event::Output { index, bytes } => self.echo(*index, run.name(*index), bytes),
            Event::Slow { index, after } if !self.on_terminal => {
                say(format_args!("{} has been running for {} s", run.name(*index), after.as_secs()));
            }
            _ => {}
        }
    }
}

impl Live {
    fn echo(&mut self, index: usize, name: &str, bytes: &[u8]) {
        if self.speaker.is_none_or(|(speaker, _)| speaker != index) {
            // libtest begins a test's line before it waits for the verdict.
            let begins_lines = matches!(self.format, Format::Pretty | Format::Terse);
            let is_mid_line = self.speaker.map_or(begins_lines, |(_, ended_line)| !ended_line);
            let gap = if is_mid_line { "\n" } else { "" };
            self.write_output(format!("{gap}---- {name} ----\n").as_bytes());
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

    fn progress(&self, id: RunId, run: &Recorder) -> String {
        let ended = || self.ended.iter().filter(|(its_run, _)| *its_run == id);
        let failed = match ended().filter(|(_, has_failed)| *has_failed).count() {
            0 => String::new(),
            count => format!(", {count} failed"),
        };
        let running = self.running.iter().filter(|(its_run, ..)| *its_run == id);
        let running =
            running.map(|(_, index, since)| format!(" {} {} s", run.name(*index), since.elapsed().as_secs()));
        let all = run.planned.iter().flat_map(|planned| &planned.tests).filter(|test| test.ignored.is_none());
        format!("[{}/{}{failed}]{}", ended().count(), all.count(), running.collect::<Vec<_>>().join(","))
    }
}

/// Shows `text` after the cursor, without moving it or wrapping, so that the line that libtest
/// has begun can be ended where it stands.
fn draw(text: &str) {
    let _ = write!(io::stdout(), "\x1b7\x1b[?7l\x1b[K\x1b[2m{text}\x1b[22m\x1b[?7h\x1b8")
        .and_then(|()| io::stdout().flush());
}
