//! Carries a running command's input, output, signals and exit between it and the host.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use crate::debugging;
use crate::error::{Context, Result};
use crate::input::Input;
use crate::job::Running;
use crate::port::Port;
use crate::refresh::Refresher;
use crate::sequencer::{self, Part, Sequencer};
use crate::sys::{self, POLLIN, POLLOUT, PollFd};
use crate::wire::{self, Bytes, Channel, FromGuest, Job, Stream, ToGuest};

struct Output {
    stream: Stream,
    file: File,
    /// Bytes sent that the host's reader has not taken yet.
    in_flight: u32,
    /// If its order is to be exact.
    sequencer: Option<Arc<Sequencer>>,
}

/// Returns once the command has exited and all that it wrote is queued for the host.
pub fn run(
    port: &mut Port,
    running: Running,
    mut exits: File,
    is_debugged: bool,
    job: &Job,
    mut refresher: Refresher,
) -> Result<()> {
    let (exact_order, mut sections) = (job.exact_order, Vec::new());
    let mut input = Input::new(running.stdin, job.reports_reads).cannot("set up the command's input")?;
    let mut buffer = vec![0; if exact_order { sequencer::CAPACITY } else { 64 << 10 }];
    let mut outputs = Vec::new();
    for (stream, file) in running.outputs {
        outputs.push(if exact_order && stream == Stream::Stdout {
            let (sequencer, file) = Sequencer::start(file).cannot("watch the order of the output")?;
            port.hold_log();
            Output { stream, file, in_flight: 0, sequencer: Some(sequencer) }
        } else {
            Output { stream, file, in_flight: 0, sequencer: None }
        });
    }
    let status = loop {
        while let Some(message) = port.next_message() {
            match message {
                ToGuest::Stdin { data } => {
                    // What a user has typed may be about a file that has only just changed.
                    if job.stdin == Channel::Terminal && data.0.iter().any(|byte| b"\r\n".contains(byte)) {
                        refresher.refresh();
                    }
                    input.add(&data.0);
                }
                ToGuest::StdinEnd => input.end(),
                ToGuest::Consumed { stream, bytes } => {
                    for output in outputs.iter_mut().filter(|output| output.stream == stream) {
                        output.in_flight = output.in_flight.saturating_sub(bytes);
                    }
                }
                ToGuest::Close { stream } => outputs.retain(|output| output.stream != stream),
                // To the whole process group, as a terminal would.
                ToGuest::Signal { number } => drop(sys::kill(-running.pid, number)),
                ToGuest::Resize { size } => {
                    let _ = running.terminal.as_ref().map(|pty| sys::resize_terminal(&pty.master, size));
                }
                _ => {}
            }
        }
        input.deliver(port);

        let watch = |file: &File, events| PollFd { fd: file.as_raw_fd(), events, revents: 0 };
        let mut fds = vec![watch(&exits, POLLIN)];
        fds.extend(input.awaited().map(|file| watch(file, POLLOUT)));
        let with_room = outputs.iter().filter(|output| output.in_flight < wire::WINDOW);
        fds.extend(with_room.map(|output| watch(&output.file, POLLIN)));
        let time_left = job.follows_the_host.then(|| refresher.time_left());
        port.wait(&mut fds, time_left)?;
        if job.follows_the_host && refresher.time_left().is_zero() {
            refresher.refresh();
            if is_debugged && sections != debugging::module_sections() {
                sections = debugging::module_sections();
                port.send(&FromGuest::Sections { all: sections.clone() });
            }
        }
        let ready = |file: &File| fds.iter().any(|fd| fd.fd == file.as_raw_fd() && fd.revents != 0);

        // In a flood, only the sequencer's marks can say where a record belongs.
        let is_flooded = outputs.iter().flat_map(|output| &output.sequencer).any(|it| it.is_flooded());
        outputs.retain_mut(|output| {
            // What was written before a record that the port holds is in the pipe by now, if not at the poll.
            let may_precede_log = output.sequencer.is_some() && output.in_flight < wire::WINDOW;
            let is_due = ready(&output.file) || may_precede_log;
            !is_due || output.forward(port, &mut buffer).is_some()
        });
        if !is_flooded {
            port.release_held();
        }
        if ready(&exits) {
            let _ = exits.read(&mut buffer);
            // Orphans are ours to reap too.
            if let Some((_, status)) = std::iter::from_fn(sys::reap).find(|(pid, _)| *pid == running.pid) {
                break status;
            }
        }
    };

    for output in &mut outputs {
        // A child left in the background may write for ever. A terminal does not count all that it holds.
        let mut budget = sys::unread_bytes(&output.file) + (1 << 20);
        while budget > 0 {
            let Some(len @ 1..) = output.forward(port, &mut buffer) else { break };
            budget = budget.saturating_sub(len);
        }
    }
    port.stop_holding_log();
    // What the command closed is freed after a grace period, and a fault in that is its doing too.
    sys::await_grace_period();
    if job.settle_millis > 0 {
        port.send(&FromGuest::StillChecking);
        port.flush();
        std::thread::sleep(std::time::Duration::from_millis(job.settle_millis));
    }
    let unread = running.unread.as_ref().map_or(0, sys::unread_bytes) as u64;
    port.send_after_scan(
        true,
        FromGuest::Exited { status, stdin_read: input.written().saturating_sub(unread) },
    );
    port.flush();
    Ok(())
}

impl Output {
    /// Sends what can be read now. Returns its length, or `None` at the end of the stream.
    fn forward(&mut self, port: &mut Port, buffer: &mut [u8]) -> Option<usize> {
        match self.file.read(buffer) {
            Ok(len @ 1..) => {
                self.send(port, &buffer[..len]);
                Some(len)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Some(0),
            _ => None,
        }
    }

    fn send(&mut self, port: &mut Port, bytes: &[u8]) {
        let stream = self.stream;
        let message = |bytes: &[u8]| FromGuest::Output { stream, data: Bytes(bytes.to_vec()) };
        let Some(sequencer) = &self.sequencer else {
            self.in_flight += bytes.len() as u32;
            return port.send_after_log(message(bytes));
        };
        for part in sequencer.split(bytes) {
            match part {
                Part::LogReached(record) => port.release_log_up_to(record),
                Part::Order { is_known } => port.send(&FromGuest::Order { is_known }),
                Part::Output(bytes) => {
                    self.in_flight += bytes.len() as u32;
                    port.send(&message(bytes));
                }
            }
        }
    }
}
