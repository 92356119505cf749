//! Runs a further command in a guest that is running, through the door of the process that has it.
#![allow(missing_docs, reason = "this is no public interface")]

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use kernbed_messages::{Context, Error, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::codec;
use crate::door::{Visitors, is_of_this_user, prefix};
use crate::guest::{Arrival, Control, Note};
use crate::outcome::exec_failure;
use crate::streams::{Sink, Source};
use crate::supervisor::Ends;
use crate::terminal::RawMode;
use crate::wire::{Channel, FromGuest, Job, Stream, ToGuest, Welcome};

/// A process that has been stopped never answers.
const ANSWER: Duration = Duration::from_secs(5);

pub struct RunningGuest {
    pub name: String,
    welcome: Welcome,
    line: UnixStream,
}

/// A command that has been sent to a guest.
pub struct Visit {
    pub control: Control,
    arrivals: Receiver<Arrival>,
    line: UnixStream,
    ends: Ends,
    job: Job,
}

impl RunningGuest {
    /// Those of this user.
    pub fn all() -> Result<Vec<Self>> {
        let sockets = std::fs::read("/proc/net/unix").cannot("read /proc/net/unix")?;
        let (sockets, start) = (String::from_utf8_lossy(&sockets), format!(" @{}", prefix()));
        let names = BTreeSet::from_iter(sockets.lines().filter_map(|line| Some(line.split_once(&start)?.1)));
        Ok(names.into_iter().filter_map(Self::named).collect())
    }

    pub fn named(name: &str) -> Option<Self> {
        let address = SocketAddrUnix::new_abstract_name((prefix() + name).as_bytes()).ok()?;
        // It may be another user's, which never takes the call.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let line = UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?);
        let mut line = connect(&line, &address).ok().map(|()| line).filter(is_of_this_user)?;
        line.set_nonblocking(false).and_then(|()| line.set_read_timeout(Some(ANSWER))).ok()?;
        let (mut buffer, mut bytes) = (vec![0; 64 << 10], Vec::new());
        loop {
            let len @ 1.. = line.read(&mut buffer).ok()? else { return None };
            bytes.extend(&buffer[..len]);
            if let Some(welcome) = codec::decode(&mut &bytes[..]).ok()? {
                line.set_read_timeout(None).ok()?;
                return Some(Self { name: name.into(), welcome, line });
            }
        }
    }

    pub fn release(&self) -> &str {
        &self.welcome.release
    }

    pub fn activity(&self) -> &str {
        &self.welcome.activity
    }

    /// Has what is started next run in `dir` and with these `variables`, and see the edits that are made on the host.
    pub fn work_in(&mut self, dir: Option<PathBuf>, variables: &[(String, String)]) {
        let job = &mut self.welcome.job;
        job.cwd.extend(dir);
        job.follows_the_host = true;
        for (name, value) in variables {
            job.env.retain(|pair| !pair.as_encoded_bytes().starts_with(format!("{name}=").as_bytes()));
            job.env.push(format!("{name}={value}").into());
        }
    }

    /// Starts a command on this process's streams, in the folder and the environment of the guest's own. With
    /// `interactive`, it is handed the whole terminal.
    pub fn start(self, argv: Vec<OsString>, interactive: bool) -> Result<Visit> {
        let mut job = Job {
            argv,
            found: None,
            terminal: None,
            exact_order: false,
            settle_millis: 0,
            ..self.welcome.job
        };
        let own = |fd: BorrowedFd| fd.try_clone_to_owned().ok();
        let mut ends = Ends {
            stdin: own(io::stdin().as_fd()),
            stdout: own(io::stdout().as_fd()),
            stderr: own(io::stderr().as_fd()),
        };
        ends.shape(&mut job, interactive);
        let connected = self.line.try_clone().and_then(|line| Control::over(line, Visitors::default()));
        let (control, arrivals) = connected.cannot("reach the guest")?;
        control.send(ToGuest::Join { job: job.clone().into() });
        Ok(Visit { control, arrivals, line: self.line, ends, job })
    }
}

impl Visit {
    pub fn wait(self) -> Result<ExitStatus> {
        let line = self.line.try_clone();
        let ended = self.follow();
        let _ = line.and_then(|line| line.shutdown(Shutdown::Both));
        ended
    }

    fn follow(self) -> Result<ExitStatus> {
        let Self { control, arrivals, ends, job, .. } = self;
        let is_raw = job.stdin == Channel::Terminal;
        let outputs = [(Stream::Stdout, ends.stdout), (Stream::Stderr, ends.stderr)].into_iter();
        let sinks = Vec::from_iter(
            outputs.filter_map(|(stream, fd)| Some(Sink::start(fd?, stream, control.clone()))),
        );
        let (mut stdin, mut source, mut _raw_mode, mut signalled) = (ends.stdin, None, None, None);
        let (status, stdin_read) = loop {
            let patience = if signalled.is_some() { ANSWER } else { Duration::MAX };
            let message = match (arrivals.recv_timeout(patience), signalled.take()) {
                (Ok(Arrival::Message(message)), _) => message,
                (Ok(Arrival::Note(Note::Signalled(signal))), _) => {
                    control.send(ToGuest::Ping);
                    signalled = Some(signal);
                    continue;
                }
                (Ok(Arrival::Note(_)), _) => continue,
                // The guest is too stuck to take it.
                (Err(RecvTimeoutError::Timeout), Some(signal)) => {
                    break (Ok(ExitStatus::from_raw(signal)), None);
                }
                _ => break (Err(Error::infrastructure("the guest has ended")), None),
            };
            match message {
                FromGuest::Started { .. } => {
                    let Some(fd) = stdin.take() else { continue };
                    _raw_mode = is_raw
                        .then(|| RawMode::enter(fd.try_clone()?))
                        .transpose()
                        .cannot("set up the terminal")?;
                    source = Some(Source::start(fd, is_raw, control.clone()).cannot("read standard input")?);
                }
                FromGuest::Output { stream, data } => {
                    sinks
                        .iter()
                        .find(|sink| sink.stream == stream)
                        .into_iter()
                        .for_each(|sink| sink.push(data.0.clone()));
                }
                FromGuest::StdinConsumed { bytes } => source.iter().for_each(|source| source.grant(bytes)),
                FromGuest::Exited { status, stdin_read } => {
                    break (Ok(ExitStatus::from_raw(status)), Some(stdin_read));
                }
                FromGuest::ExecFailed { errno } => {
                    let error = exec_failure(errno);
                    break (Err(error.prefixed(format_args!("cannot run {}", job.argv[0].display()))), None);
                }
                FromGuest::Failed { reason } => break (Err(Error::infrastructure(reason)), None),
                _ => {}
            }
        };
        drop(arrivals);
        let read =
            source.map_or(Ok(()), |source| source.finish(stdin_read)).cannot("read the command's input");
        let written =
            sinks.into_iter().try_for_each(|sink| sink.close().join().expect("copying does not panic"));
        status.and_then(|status| read.and(written.cannot("write the command's output")).map(|()| status))
    }
}
