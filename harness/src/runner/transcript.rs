//! Turns what the agent says about one test into its result.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use kernbed_results::{Effort, Failure, Status, Subtest, Test};
use kernbed_vm::internal::Excerpt;
use nix::sys::signal::Signal;

use super::backtrace;
use super::plan::Job;
use crate::protocol::{Ending, Kind, Piece};
use crate::registry::Suite;
use crate::snapshots;

pub const NONE_SELECTED: &str = "none of its subtests is selected";

const MAX_OUTPUT_BYTES: usize = 256 << 10;
const MAX_LISTED: usize = 100;
const MAX_SUBTESTS: usize = 100_000;
const MAX_SNAPSHOT_BYTES: usize = 16 << 20;

/// Takes output as it comes.
pub type Echo<'a> = &'a dyn Fn(&[u8]);

pub struct Transcript<'a> {
    job: &'a Job,
    suite: &'a Suite,
    live: Option<Echo<'a>>,
    test: Test,
    output: Excerpt,
    mid_line: bool,
    start: Instant,
    /// The subtests that have begun and not ended: their places, and when they began.
    open: Vec<(usize, Instant)>,
    seen: Vec<(String, u32)>,
    failures_in_subtests: u32,
    skip: Option<String>,
    strays: Vec<String>,
    snapshot: Option<(PathBuf, Vec<u8>)>,
    end: Option<End>,
}

struct End {
    /// `None` if it ran out of time.
    status: Option<ExitStatus>,
    failures: u32,
    ending: u32,
    duration: Duration,
}

impl<'a> Transcript<'a> {
    pub fn new(job: &'a Job, suite: &'a Suite, live: Option<Echo<'a>>) -> Self {
        Self {
            job,
            suite,
            live,
            test: job.blank(),
            output: Excerpt::new(MAX_OUTPUT_BYTES),
            mid_line: false,
            start: Instant::now(),
            open: Vec::new(),
            seen: Vec::new(),
            failures_in_subtests: 0,
            skip: None,
            strays: Vec::new(),
            snapshot: None,
            end: None,
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.output.push(bytes);
        self.live.iter().for_each(|live| live(bytes));
        self.mid_line = !bytes.ends_with(b"\n");
    }

    /// Adds lines of our own to the output.
    pub fn note(&mut self, text: &str) {
        if !text.is_empty() {
            self.write(format!("{}{}\n", if self.mid_line { "\n" } else { "" }, text.trim_end()).as_bytes());
        }
    }

    /// Returns whether that was the last piece.
    pub fn take(&mut self, piece: &Piece) -> bool {
        match piece {
            Piece::Output(bytes) => self.write(bytes),
            Piece::Record(Kind::SnapshotData, bytes) => {
                if let Some((_, content)) =
                    self.snapshot.as_mut().filter(|(_, content)| content.len() <= MAX_SNAPSHOT_BYTES)
                {
                    content.extend(bytes);
                }
            }
            Piece::Record(kind, fields) => {
                self.store_snapshot();
                self.take_record(*kind, &String::from_utf8_lossy(fields).split('\0').collect::<Vec<_>>());
            }
        }
        self.end.is_some()
    }

    fn take_record(&mut self, kind: Kind, fields: &[&str]) {
        let number = |text: &str| text.parse().unwrap_or(0);
        match (kind, fields) {
            (Kind::Failure, [file, line, message]) => self.add_failure(file, number(line), message),
            (Kind::SubtestStart | Kind::SubtestLeftOut, _) if self.seen.len() >= MAX_SUBTESTS => {
                self.test.fail("it has more than the limit of 100,000 subtests".into());
            }
            (Kind::SubtestStart | Kind::SubtestLeftOut, [place, name]) => {
                self.seen.push(((*name).to_owned(), number(place)));
                if kind == Kind::SubtestStart {
                    self.open.push((self.test.subtests.len(), Instant::now()));
                    self.test.subtests.push(Subtest {
                        name: (*name).to_owned(),
                        number: number(place),
                        ..Subtest::default()
                    });
                }
            }
            (Kind::SubtestEnd, [place, name, failures, skip @ ..]) => {
                self.end_subtest(number(place), name, number(failures), skip.first())
            }
            (Kind::Verified, [instructions, states]) => {
                if let (Some((place, _)), Ok(instructions), Ok(states)) =
                    (self.open.last(), instructions.parse(), states.parse())
                {
                    self.test.subtests[*place].verifier = Some(Effort { instructions, states });
                }
            }
            (Kind::Skip, [reason]) => self.skip = Some((*reason).to_owned()),
            (Kind::Backtrace, frames) => self.note(&backtrace::render(frames, self.suite.workspace_root())),
            (Kind::Stray, [name]) if self.strays.len() < MAX_LISTED => self.strays.push((*name).to_owned()),
            (Kind::Leak, [what]) if self.test.leaks.len() < MAX_LISTED => {
                self.test.leaks.push((*what).to_owned())
            }
            (Kind::Snapshot, [path]) => self.snapshot = Some((path.into(), Vec::new())),
            (Kind::End, [status, failures, ending, micros]) => {
                let (status, duration) = (
                    status.parse().ok().map(ExitStatus::from_raw),
                    Duration::from_micros(micros.parse().unwrap_or(0)),
                );
                self.end = Some(End { status, failures: number(failures), ending: number(ending), duration });
            }
            _ => {}
        }
    }

    fn add_failure(&mut self, file: &str, line: u32, message: &str) {
        let relative = || Path::new(file).strip_prefix(self.suite.workspace_root()).ok()?.to_str();
        let file = if file.starts_with('/') { relative().unwrap_or(file) } else { file };
        let inside = self
            .open
            .last()
            .map(|(place, _)| format!("[{}] ", self.test.subtests[*place].name))
            .unwrap_or_default();
        let place = if file.is_empty() { String::new() } else { format!("  at {file}:{line}") };
        self.note(&format!("FAIL {inside}{message}{place}"));
        self.failures_in_subtests += u32::from(!self.open.is_empty());
        for (place, _) in &self.open {
            self.test.subtests[*place].reason.get_or_insert_with(|| message.to_owned());
        }
        if self.test.failures.len() < MAX_LISTED {
            let subtest = self.open.last().map(|(place, _)| self.test.subtests[*place].name.clone());
            self.test.failures.push(Failure {
                message: message.to_owned(),
                file: file.to_owned(),
                line,
                subtest,
            });
        }
    }

    fn end_subtest(&mut self, number: u32, name: &str, failures: u32, skip: Option<&&str>) {
        let subtests = &mut self.test.subtests;
        let Some(open) = self
            .open
            .iter()
            .rposition(|(place, _)| subtests[*place].number == number && subtests[*place].name == name)
        else {
            return;
        };
        let (place, start) = self.open.remove(open);
        let skip = skip.map(|reason| (*reason).to_owned()).or_else(|| all_skipped(&subtests[place + 1..]));
        let subtest = &mut subtests[place];
        subtest.duration_ms = start.elapsed().as_millis() as u64;
        (subtest.status, subtest.reason) = match skip {
            _ if failures > 0 => (Status::Fail, subtest.reason.take()),
            Some(reason) => (Status::Skip, Some(reason)),
            None => (Status::Pass, None),
        };
    }

    fn store_snapshot(&mut self) {
        let Some((path, content)) = self.snapshot.take() else { return };
        let stored = match content.len() {
            ..=MAX_SNAPSHOT_BYTES => snapshots::store(self.suite, &path, &content),
            _ => Err(std::io::Error::other("it is larger than the limit of 16 MiB")),
        };
        match stored {
            Ok(_) => self.note(&format!("new snapshot for `cargo insta review`: {}", path.display())),
            Err(cause) => self.test.fail(format!("cannot bring {} to the host: {cause}", path.display())),
        }
    }

    /// Gives the verdict where the agent cannot.
    pub fn cut_short(&mut self, status: Status, reason: String) {
        (self.test.status, self.test.reason) = (status, Some(reason));
    }

    /// The result, and every subtest that the test came to. `limit` is the time that it had.
    pub fn finish(mut self, limit: Option<Duration>) -> (Test, Vec<(String, u32)>) {
        if let Some(end) = self.end.as_ref().filter(|_| !self.test.status.is_failure()) {
            (self.test.status, self.test.reason) = self.verdict(end, limit.unwrap_or_default());
            let returned =
                end.status.is_some_and(|status| status.success()) && end.ending != Ending::Unfinished as u32;
            let tidy = returned && self.strays.is_empty() && self.open.is_empty();
            self.test.only_subtests_failed =
                tidy && end.failures > 0 && end.failures == self.failures_in_subtests;
        }
        for (place, start) in self.open {
            let subtest = &mut self.test.subtests[place];
            (subtest.status, subtest.reason) = (self.test.status, self.test.reason.clone());
            subtest.duration_ms = start.elapsed().as_millis() as u64;
        }
        self.test.duration_ms = self.end.map_or(self.start.elapsed(), |end| end.duration).as_millis() as u64;
        self.test.output = self.output.take();
        (self.test, self.seen)
    }

    fn verdict(&self, end: &End, limit: Duration) -> (Status, Option<String>) {
        let fail = |reason: String| (Status::Fail, Some(reason));
        let skip = |reason: &str| (Status::Skip, Some(reason.to_owned()));
        let subtests = &self.test.subtests;
        let Some(status) = end.status else {
            return (
                Status::Timeout,
                Some(format!("still running after its limit of {} s", limit.as_secs_f64())),
            );
        };
        if let Some(signal) = status.signal() {
            fail(format!(
                "killed by {}",
                Signal::try_from(signal).map_or(format!("signal {signal}"), |name| name.to_string())
            ))
        } else if end.ending == Ending::Unfinished as u32 || !status.success() {
            fail(format!("exited with status {} before it had finished", status.code().unwrap_or(0)))
        } else if let Some(first) = self.test.failures.first() {
            fail(first.message.clone())
        } else if end.failures > 0 {
            fail(
                "an assertion failed after the test had closed the descriptor that would have said which"
                    .into(),
            )
        } else if !self.strays.is_empty() {
            fail(format!("left a process running: {}", self.strays.join(", ")))
        } else if let Some((place, _)) = self.open.first() {
            fail(format!("returned while its subtest {} was still running", subtests[*place].name))
        } else if end.ending == Ending::Skipped as u32 {
            skip(self.skip.as_deref().unwrap_or("no reason arrived"))
        } else if subtests.is_empty() && (self.job.subtests.is_narrowed() || !self.seen.is_empty()) {
            skip(NONE_SELECTED)
        } else if let Some(reason) = all_skipped(subtests) {
            skip(&reason)
        } else {
            (Status::Pass, None)
        }
    }
}

/// The reason to skip what holds `subtests`, if there are some and each has skipped.
fn all_skipped(subtests: &[Subtest]) -> Option<String> {
    let innermost =
        subtests.last().filter(|_| subtests.iter().all(|subtest| subtest.status == Status::Skip))?;
    Some(format!("every subtest skipped: {}", innermost.reason.as_deref().unwrap_or_default()))
}
