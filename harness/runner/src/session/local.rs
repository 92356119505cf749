//! An agent that runs in this machine's own kernel, as a child process.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Once;
use std::time::{Duration, Instant};

use kernbed_kernels::Context;
use kernbed_kernels::arch::Arch;
use kernbed_kernels::child::Tethered;
use kernbed_kernels::notice::say;
use kernbed_vm::Result;
use kernbed_vm::internal::{Findings, Scanner};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::link::{Link, LinkEvent};

pub struct Local {
    agent: Tethered,
    requests: UnixStream,
    answers: PipeReader,
    log: Option<File>,
    scanner: Scanner,
}

impl Local {
    pub fn start(mut agent: Command, allowed_faults: &[String]) -> io::Result<Self> {
        // A socket, as writing to the pipe of an agent that has died would raise SIGPIPE.
        let (requests, stdin) = UnixStream::pair()?;
        let (answers, stdout) = io::pipe()?;
        agent.stdin(OwnedFd::from(stdin)).stdout(stdout);
        let log = open_log().inspect_err(|cause| {
            static ONCE: Once = Once::new();
            ONCE.call_once(|| {
                say(format_args!("kernel faults will go unseen, as /dev/kmsg cannot be read: {cause}"))
            });
        });
        let mut scanner = Scanner::new(Arch::HOST, allowed_faults);
        scanner.booted();
        let agent = Tethered::spawn(agent, Vec::new(), libc::SIGTERM)?;
        Ok(Self { agent, requests, answers, log: log.ok(), scanner })
    }

    fn read_log(&mut self) {
        if let Some(log) = &mut self.log {
            self.scanner.read_from(log);
        }
    }
}

fn open_log() -> io::Result<File> {
    let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
    log.seek(SeekFrom::End(0))?;
    Ok(log)
}

impl Link for Local {
    fn send(&mut self, bytes: Vec<u8>) {
        // If the agent has gone, `next` says so.
        let _ = self.requests.write_all(&bytes);
    }

    fn next(&mut self, deadline: Option<Instant>) -> Result<LinkEvent> {
        loop {
            let timeout = match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => PollTimeout::NONE,
                Some(None) => return Ok(LinkEvent::Deadline),
                Some(Some(left)) => {
                    PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)
                }
            };
            let sources = [self.answers.as_fd()].into_iter().chain(self.log.as_ref().map(AsFd::as_fd));
            let mut fds: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let _ = poll(&mut fds, timeout);
            let has_answered = fds[0].any().unwrap_or(true);
            self.read_log();
            if !has_answered {
                continue;
            }
            let mut bytes = vec![0; 64 << 10];
            let len = self.answers.read(&mut bytes).cannot("read from the tests' agent")?;
            if len == 0 {
                let status = self.agent.wait_for(Duration::from_secs(1));
                return Ok(LinkEvent::AgentGone(status.map(|status| status.to_string()).unwrap_or_default()));
            }
            bytes.truncate(len);
            return Ok(LinkEvent::Bytes(bytes));
        }
    }

    fn findings(&mut self) -> Findings {
        self.read_log();
        self.scanner.take()
    }
}
