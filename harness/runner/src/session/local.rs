//! An agent that runs in this machine's own kernel, as a child process.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use kernbed_kernels::child::Tethered;
use kernbed_messages::{Context, Result};
use kernbed_vm::internal::{Findings, OwnKernel};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::link::{Link, LinkEvent};

pub struct Local {
    agent: Tethered,
    requests: UnixStream,
    answers: PipeReader,
    kernel: OwnKernel,
}

impl Local {
    pub fn start(mut agent: Command, allowed_faults: &[String]) -> io::Result<Self> {
        // A socket, as writing to the pipe of an agent that has died would raise SIGPIPE.
        let (requests, stdin) = UnixStream::pair()?;
        let (answers, stdout) = io::pipe()?;
        agent.stdin(OwnedFd::from(stdin)).stdout(stdout);
        let kernel = OwnKernel::watch(allowed_faults);
        let agent = Tethered::spawn(agent, Vec::new(), libc::SIGTERM)?;
        Ok(Self { agent, requests, answers, kernel })
    }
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
            let sources = [self.answers.as_fd()].into_iter().chain(self.kernel.log_fd());
            let mut fds: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let _ = poll(&mut fds, timeout);
            let has_answered = fds[0].any().unwrap_or(true);
            self.kernel.read_log();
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
        self.kernel.findings()
    }
}
