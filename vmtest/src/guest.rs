//! One running QEMU, and the threads that turn its sockets into one queue of arrivals.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use kernbed_kernels::arch::Arch;
use kernbed_kernels::child::Tethered;
use serde_json::json;

use crate::codec;
use crate::console::Console;
use crate::door::Visitors;
use crate::qemu::Invocation;
use crate::qmp::Qmp;
use crate::stolen_time::StolenTime;
use crate::terminal::size;
use crate::vm::Vm;
use crate::wire::{Bytes, FromGuest, Stream, ToGuest};

pub enum Arrival {
    Message(FromGuest),
    /// QEMU has gone, or the guest has written nonsense to its port.
    Closed,
    /// The console says that the kernel is in trouble, or with `halted`, that it never started.
    Alarm {
        halted: bool,
    },
    /// QEMU has stopped the CPUs.
    Stopped,
    Migration(String),
    Note(Note),
}

/// From one of our own threads to the one that runs the session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    Kill,
    /// The user has sent this signal, and will want out if the guest is too stuck to take it.
    Signalled(i32),
    /// One output has been written to its end.
    Flushed,
}

/// Sends to a running guest, from any thread, without ever waiting for it.
#[derive(Clone)]
pub struct Control {
    to_guest: Sender<ToGuest>,
    to_session: SyncSender<Arrival>,
}

impl Control {
    /// Speaks to whatever is at the other end of `port`. Also gives what arrives from there, but for the bytes of `visitors`.
    pub(crate) fn over(port: UnixStream, visitors: Visitors) -> io::Result<(Self, Receiver<Arrival>)> {
        // Bounded, so that a guest that floods us is slowed, and not buffered.
        let (to_session, arrivals) = mpsc::sync_channel(1024);
        let (to_guest, outgoing) = mpsc::channel();
        let (reading, sender) = (port.try_clone()?, to_session.clone());
        thread::spawn(move || read_port(reading, &sender, &visitors));
        thread::spawn(move || write_port(port, &outgoing));
        Ok((Self { to_guest, to_session }, arrivals))
    }

    pub(crate) fn send(&self, message: ToGuest) {
        // The session finds out by itself that the guest has gone.
        let _ = self.to_guest.send(message);
    }

    pub(crate) fn note(&self, note: Note) {
        let _ = self.to_session.send(Arrival::Note(note));
    }

    /// Adds to the command's standard input.
    pub fn write(&self, data: Vec<u8>) {
        self.send(ToGuest::Stdin { data: Bytes(data) });
    }

    /// Makes room for `bytes` more of `stream`.
    pub fn consumed(&self, stream: Stream, bytes: usize) {
        self.send(ToGuest::Consumed { stream, bytes: bytes as u32 });
    }

    /// Signals the command's process group. If that is to end it, and the guest is too stuck, the VM is ended.
    pub fn signal(&self, number: i32) {
        self.send(ToGuest::Signal { number });
        if [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGKILL, libc::SIGTERM].contains(&number) {
            self.note(Note::Signalled(number));
        }
    }

    /// Ends the wait for a command whose guest has died.
    pub fn hang_up(&self) {
        let _ = self.to_session.send(Arrival::Closed);
    }

    /// Gives the guest's terminal the size of ours.
    pub fn resize(&self) {
        if let Some(size) = size(io::stdout()).or_else(|| size(io::stderr())).or_else(|| size(io::stdin())) {
            self.send(ToGuest::Resize { size });
        }
    }
}

pub struct Guest {
    qemu: Tethered,
    servers: Vec<Tethered>,
    pub qmp: Qmp,
    /// Leads to the character device `qtest`, which QEMU serves only if a warm start asks it to.
    pub qtest: UnixStream,
    pub console: Console,
    pub control: Control,
    pub visitors: Visitors,
    pub stolen_time: StolenTime,
    arrivals: Receiver<Arrival>,
}

impl Guest {
    /// `crowded` is where the `servers` say that they are short of descriptors.
    pub fn spawn(
        mut invocation: Invocation,
        servers: Vec<Tethered>,
        mut crowded: io::PipeReader,
        vm: &Vm,
        arch: &'static Arch,
    ) -> io::Result<Self> {
        let mut connect = |id| {
            let (ours, theirs) = UnixStream::pair()?;
            invocation.socket(id, theirs);
            io::Result::Ok(ours)
        };
        let (port, console, qmp) = (connect("port")?, connect("console")?, connect("qmp")?);
        let qtest = connect("qtest")?;
        qtest.set_read_timeout(Some(vm.boot_timeout))?;
        let qemu = invocation.spawn(vm)?;

        let visitors = Visitors::default();
        let (control, arrivals) = Control::over(port, visitors.clone())?;
        let sender = control.to_guest.clone();
        thread::spawn(move || {
            while matches!(crowded.read(&mut [0; 64]), Ok(1..)) && sender.send(ToGuest::ForgetFiles).is_ok() {
            }
        });
        let sender = control.to_session.clone();
        // It waits for room. Nothing else tells of a panic that leaves the machine standing, as for a dump.
        let console =
            Console::new(console, arch, move |halted| drop(sender.send(Arrival::Alarm { halted })))?;
        let sender = control.to_session.clone();
        let qmp =
            Qmp::new(qmp, vm.boot_timeout, move |event, data| match (event, data["status"].as_str()) {
                ("STOP", _) => drop(sender.try_send(Arrival::Stopped)),
                ("MIGRATION", Some(status)) => drop(sender.try_send(Arrival::Migration(status.to_owned()))),
                _ => {}
            })?;
        Ok(Self {
            stolen_time: StolenTime::of(qemu.id()),
            qemu,
            servers,
            qmp,
            qtest,
            console,
            control,
            visitors,
            arrivals,
        })
    }

    /// The next arrival, or `None` once `deadline` has passed.
    pub fn receive(&self, deadline: Option<Instant>) -> Option<Arrival> {
        match deadline {
            Some(deadline) => {
                self.arrivals.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
            }
            None => self.arrivals.recv().ok(),
        }
    }

    /// Whether QEMU stopped the CPUs because it cannot go on, as when KVM fails, and not for gdb.
    pub fn is_broken(&mut self) -> bool {
        let state = self.qmp.execute("query-status", json!({}));
        state.is_ok_and(|state| {
            ["internal-error", "guest-panicked", "io-error"].iter().any(|bad| state["status"] == *bad)
        })
    }

    pub fn has_failed_to_write_to_a_disk(&mut self) -> bool {
        let disks = self.qmp.execute("query-blockstats", json!({})).unwrap_or_default();
        let has_failed = |disk: &serde_json::Value| {
            ["failed_wr_operations", "failed_flush_operations"]
                .iter()
                .any(|count| disk["stats"][count].as_u64() > Some(0))
        };
        disks.as_array().is_some_and(|disks| disks.iter().any(has_failed))
    }

    /// Ends QEMU, and says why it had ended or was about to.
    pub fn finish(&mut self) -> Finish {
        let status = self.qemu.wait_for(Duration::from_millis(500));
        self.qemu.kill();
        self.console.settle(Duration::from_millis(200));
        match self.qmp.shutdown_reason().as_deref() {
            Some("guest-shutdown") => Finish::PoweredOff,
            Some("guest-reset") => Finish::Reset,
            _ => {
                let said = [&self.qemu].into_iter().chain(&self.servers).map(Tethered::stderr);
                let said: Vec<_> = said.filter(|text| !text.is_empty()).collect();
                Finish::Qemu { status, said: said.join("\n") }
            }
        }
    }

    /// What a file server said, if one has died. The guest would wait for it for ever.
    pub fn dead_server(&mut self) -> Option<String> {
        self.servers.iter_mut().find_map(|server| {
            let status = server.wait_for(Duration::ZERO)?;
            Some(format!("the file server ended ({status})\n{}", server.stderr()))
        })
    }
}

pub enum Finish {
    PoweredOff,
    Reset,
    /// Not the guest's doing. There is no status if we had to kill QEMU.
    Qemu {
        status: Option<std::process::ExitStatus>,
        said: String,
    },
}

fn read_port(mut port: UnixStream, arrivals: &SyncSender<Arrival>, visitors: &Visitors) {
    let (mut chunk, mut inbox) = (vec![0; 256 << 10], Vec::new());
    'open: while let Ok(len @ 1..) = port.read(&mut chunk) {
        inbox.extend_from_slice(&chunk[..len]);
        let mut rest = &inbox[..];
        while let Some(frame) = codec::decode(&mut rest).transpose() {
            match frame {
                Ok(FromGuest::Visit { id, data }) => visitors.deliver(id, data.0),
                Ok(message) => {
                    if arrivals.send(Arrival::Message(message)).is_err() {
                        break 'open;
                    }
                }
                Err(_) => break 'open,
            }
        }
        inbox.drain(..inbox.len() - rest.len());
    }
    visitors.dismiss();
    let _ = arrivals.send(Arrival::Closed);
}

fn write_port(mut port: UnixStream, messages: &Receiver<ToGuest>) {
    while let Ok(first) = messages.recv() {
        let mut frames = Vec::new();
        for message in [first].into_iter().chain(messages.try_iter()) {
            codec::encode(&message, &mut frames);
        }
        if port.write_all(&frames).is_err() {
            return;
        }
    }
}
