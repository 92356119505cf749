//! Sees a [`Command`](crate::Command) through from its start to its [`Outcome`].

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use kernbed_messages::{Context, Error, Result};

use crate::fault::{Findings, Severity};
use crate::outcome::Outcome;
use crate::session::{Session, SessionEvent};
use crate::shared_input::is_shared;
use crate::streams::{Sink, Source};
use crate::terminal::{self, RawMode};
use crate::wire::{Channel, Job, Stream};

/// The host's ends of the three streams. `None` is `/dev/null`.
pub struct Ends {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
}

impl Ends {
    /// Gives `job` descriptors of the same kind as these. With `interactive`, a terminal that is
    /// both input and output is handed over whole, keys and all.
    pub fn shape(&mut self, job: &mut Job, interactive: bool) {
        let identity = |fd: &Option<OwnedFd>| {
            nix::sys::stat::fstat(fd.as_ref()?).ok().map(|stat| (stat.st_dev, stat.st_ino))
        };
        let is_terminal = |fd: &Option<OwnedFd>| fd.as_ref().is_some_and(IsTerminal::is_terminal);
        let plain = |fd: &Option<OwnedFd>| if fd.is_some() { Channel::Pipe } else { Channel::Null };
        (job.stdin, job.stdout, job.stderr) = (plain(&self.stdin), plain(&self.stdout), plain(&self.stderr));
        job.reports_reads = self.stdin.as_ref().is_some_and(is_shared);

        let whole = interactive && is_terminal(&self.stdin) && is_terminal(&self.stdout);
        let whole = whole && !self.stdin.as_ref().is_some_and(terminal::in_background);
        for (fd, channel) in [(&self.stdout, &mut job.stdout), (&self.stderr, &mut job.stderr)] {
            if job.terminal.is_none() {
                job.terminal = fd.as_ref().and_then(|fd| terminal::describe(fd, whole));
                *channel = if job.terminal.is_some() { Channel::Terminal } else { *channel };
            }
        }
        if whole && job.stdout == Channel::Terminal {
            job.stdin = Channel::Terminal;
        }
        // After `2>&1`, only one descriptor keeps the two in the order in which they were written.
        if identity(&self.stdout).is_some_and(|stdout| Some(stdout) == identity(&self.stderr)) {
            (job.stderr, self.stderr) = (Channel::Stdout, None);
        }
    }
}

/// How the wait for a command has ended.
enum End {
    /// The command has exited, or its kernel has died.
    ByItself,
    GivenUp,
}

/// `raw` says that the guest has been handed the terminal.
pub fn supervise(mut session: Session, ends: Ends, raw: bool, timeout: Option<Duration>) -> Result<Outcome> {
    let start = Instant::now();
    let mut deadline = timeout.and_then(|timeout| start.checked_add(timeout));
    let control = session.control();
    let keyboard = ends.stdin.as_ref().filter(|_| raw);
    let raw_mode =
        keyboard.map(|fd| RawMode::enter(fd.try_clone()?)).transpose().cannot("set up the terminal")?;
    let source = ends
        .stdin
        .map(|fd| Source::start(fd, raw, control.clone()))
        .transpose()
        .cannot("read standard input")?;
    let outputs = [(Stream::Stdout, ends.stdout), (Stream::Stderr, ends.stderr)].into_iter();
    let sinks: Vec<_> =
        outputs.filter_map(|(stream, fd)| Some(Sink::start(fd?, stream, control.clone()))).collect();

    let (mut status, mut stuck, mut stdin_read) = (None, None, None);
    let mut shown = HashSet::new();
    let ended = loop {
        match session.next(deadline) {
            Ok(SessionEvent::Output(stream, chunk)) => {
                if let Some(sink) = sinks.iter().find(|sink| sink.stream == stream) {
                    sink.push(chunk);
                }
            }
            Ok(SessionEvent::StdinConsumed(bytes)) => source.iter().for_each(|source| source.grant(bytes)),
            Ok(SessionEvent::Fault(_, severity)) if raw && severity < Severity::LockUp => {
                // A user at the keyboard would else hear of it only after leaving the shell.
                for fault in session.fresh_faults() {
                    // The terminal is raw, so each line needs its carriage return.
                    let text = format!("\nkernbed: {fault}\n").replace('\n', "\r\n");
                    let _ = std::io::stderr().write_all(text.as_bytes());
                    shown.insert(fault.title().to_owned());
                }
            }
            Ok(SessionEvent::Fault(..) | SessionEvent::OrderIsKnown(_) | SessionEvent::Flushed) => {}
            Ok(SessionEvent::Exited { status: exit, stdin_read: read }) => {
                (status, stdin_read) = (Some(exit), Some(read));
                break Ok(End::ByItself);
            }
            Ok(SessionEvent::Abandoned(signal)) => {
                status = Some(ExitStatus::from_raw(signal));
                break Ok(End::GivenUp);
            }
            Ok(SessionEvent::Deadline) => {
                if let Some(stolen) = session.stolen_time(start) {
                    deadline = deadline.map(|deadline| deadline + stolen);
                    continue;
                }
                stuck = Some(session.diagnose());
                break Ok(End::GivenUp);
            }
            Ok(SessionEvent::Died) => break Ok(End::ByItself),
            Err(error) => break Err(error),
        }
    };
    let mut copied =
        source.map_or(Ok(()), |source| source.finish(stdin_read)).cannot("read the command's input");
    copied = copied.and(session.check_writes());

    // Output that is still on its way is waited for as the command would have waited, unless we are giving up.
    let writers: Vec<_> = sinks.into_iter().map(Sink::close).collect();
    let soon = Instant::now() + Duration::from_secs(1);
    let patience = if matches!(ended, Ok(End::ByItself)) {
        deadline.map(|deadline| deadline.max(soon))
    } else {
        Some(soon)
    };
    let flushed = writers.iter().all(|_| session.await_flush(patience));
    if flushed {
        for writer in writers {
            let written = writer.join().expect("copying does not panic");
            copied =
                copied.and(written.map_err(|cause| {
                    Error::infrastructure("cannot write the command's output").detail(cause)
                }));
        }
    } else if matches!(ended, Ok(End::ByItself)) {
        let late = deadline.is_some_and(|deadline| deadline <= Instant::now());
        status = Some(ExitStatus::from_raw(libc::SIGKILL)).filter(|_| !late);
        stuck = late.then(|| "the command has ended, but nothing reads the rest of its output\n".into());
    }
    drop(raw_mode);
    let covered = session.take_coverage(Instant::now() + Duration::from_secs(30));
    let Findings { log, faults, notes, .. } = session.findings_by(deadline);
    for note in notes {
        kernbed_messages::notice::say(format_args!("note: {note}"));
    }
    session.check_flags()?;
    match ended.and(copied) {
        Ok(()) => Ok(Outcome { status, stuck, faults, kernel_log: log, shown, covered }),
        Err(error) => Err(error.details(faults)),
    }
}
