//! Starts the user's command with the descriptors, folder and environment that the host asked for.

use std::ffi::{CString, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use crate::error::{Context, Result};
use crate::sys;
use crate::wire::{Channel, Job, Stream, Terminal};

/// Our ends of a running command's descriptors, all non-blocking.
pub struct Running {
    pub pid: i32,
    pub stdin: Option<File>,
    /// The command's own end of its input, from which we can tell how much it left unread.
    pub unread: Option<File>,
    pub outputs: Vec<(Stream, File)>,
    pub terminal: Option<Pty>,
}

pub struct Pty {
    pub master: File,
    /// Held so that the master never reads as closed while the command reopens its terminal.
    peer: File,
}

pub enum Spawned {
    Running(Running),
    ExecFailed { errno: i32 },
}

pub fn spawn(job: &Job) -> Result<Spawned> {
    std::env::set_current_dir(&job.cwd).cannot(format_args!("enter {}", job.cwd.display()))?;
    let terminal = job
        .terminal
        .as_ref()
        .map(open_pty)
        .transpose()
        .cannot("open a terminal (is CONFIG_UNIX98_PTYS set?)")?;
    let mut running = Running { pid: 0, stdin: None, unread: None, outputs: Vec::new(), terminal };
    let theirs = connect(job, &mut running).cannot("make the command's descriptors")?;
    let c_strings = |strings: &[OsString]| strings.iter().map(sys::c_string).collect::<io::Result<Vec<_>>>();
    let argv = c_strings(&job.argv).cannot("pass the arguments")?;
    let env = c_strings(&job.env).cannot("pass the environment")?;

    // The pipe closes on a successful exec, and otherwise carries the errno.
    let (mut failure, mut report) = sys::pipe().cannot("make a pipe")?;
    running.pid = sys::fork().cannot("fork")?;
    if running.pid == 0 {
        let controlling =
            running.terminal.as_ref().map(|pty| &pty.peer).filter(|_| job.stdin == Channel::Terminal);
        let error = exec(job, &theirs, controlling, &argv, &env);
        let _ = report.write_all(&error.raw_os_error().unwrap_or(sys::ENOENT).to_ne_bytes());
        sys::exit_now(127);
    }
    drop(report);
    running.unread = theirs.into_iter().next();
    let mut errno = [0; 4];
    Ok(match failure.read_exact(&mut errno) {
        Ok(()) => Spawned::ExecFailed { errno: i32::from_ne_bytes(errno) },
        Err(_) => Spawned::Running(running),
    })
}

fn exec(
    job: &Job,
    stdio: &[File],
    controlling: Option<&File>,
    argv: &[CString],
    env: &[CString],
) -> io::Error {
    sys::setsid();
    sys::umask(job.umask);
    for (number, file) in (0..).zip(stdio) {
        sys::dup2(file.as_raw_fd(), number);
    }
    match controlling.map_or(Ok(()), sys::take_control_of).and_then(|()| sys::reset_signals()) {
        Ok(()) => {
            job.found.iter().flat_map(sys::c_string).for_each(|found| drop(sys::exec(&found, argv, env)));
            sys::exec(&argv[0], argv, env)
        }
        Err(error) => error,
    }
}

fn open_pty(terminal: &Terminal) -> io::Result<Pty> {
    let flags = sys::O_NOCTTY | sys::O_NONBLOCK;
    let master = OpenOptions::new().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?;
    let peer = sys::terminal_peer(&master)?;
    sys::set_terminal_modes(&peer, &terminal.modes.0)?;
    sys::resize_terminal(&master, terminal.size)?;
    Ok(Pty { master, peer })
}

/// Returns the command's three descriptors, and leaves their other ends in `running`.
fn connect(job: &Job, running: &mut Running) -> io::Result<Vec<File>> {
    let mut theirs: Vec<File> = Vec::new();
    for (channel, stream) in
        [(job.stdin, None), (job.stdout, Some(Stream::Stdout)), (job.stderr, Some(Stream::Stderr))]
    {
        let (their, our) = match (channel, &running.terminal) {
            (Channel::Stdout, _) => (theirs[1].try_clone()?, None),
            (Channel::Terminal, Some(pty)) => (pty.peer.try_clone()?, Some(pty.master.try_clone()?)),
            (Channel::Pipe, _) => {
                let (reader, writer) = sys::pipe()?;
                let (their, our) = if stream.is_none() { (reader, writer) } else { (writer, reader) };
                sys::set_nonblocking(&our)?;
                (their, Some(our))
            }
            _ => (OpenOptions::new().read(true).write(true).open("/dev/null")?, None),
        };
        theirs.push(their);
        match stream {
            None => running.stdin = our,
            Some(stream) => running.outputs.extend(our.map(|file| (stream, file))),
        }
    }
    Ok(theirs)
}
