//! The few QEMU Machine Protocol exchanges that we need.

use std::io::{self, BufRead, BufReader, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};

pub struct Qmp {
    socket: UnixStream,
    replies: Receiver<Value>,
    patience: Duration,
    /// Ends with QEMU, and gives the reason of its `SHUTDOWN` event.
    reader: Option<JoinHandle<Option<String>>>,
}

impl Qmp {
    /// `on_event` gets the name and data of each event, on another thread.
    pub fn new(
        socket: UnixStream,
        patience: Duration,
        on_event: impl Fn(&str, &Value) + Send + 'static,
    ) -> io::Result<Self> {
        let lines = BufReader::new(socket.try_clone()?).lines();
        let (sender, replies) = mpsc::channel();
        let reader = thread::spawn(move || {
            let mut shutdown = None;
            for message in lines.map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok()) {
                match message["event"].as_str() {
                    Some("SHUTDOWN") => shutdown = message["data"]["reason"].as_str().map(str::to_owned),
                    Some(event) => on_event(event, &message["data"]),
                    None => drop(sender.send(message)),
                }
            }
            shutdown
        });
        Ok(Self { socket, replies, patience, reader: Some(reader) })
    }

    /// Waits for QEMU's greeting, and returns its version.
    pub fn greet(&mut self) -> io::Result<String> {
        let version = self.reply()?["QMP"]["version"].to_string();
        self.execute("qmp_capabilities", json!({})).map(|_| version)
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        self.execute_with(command, arguments, &[])
    }

    /// Gives QEMU a descriptor, which later commands can call `name`.
    pub fn pass(&mut self, name: &str, fd: &impl AsRawFd) -> io::Result<()> {
        self.execute_with("getfd", json!({ "fdname": name }), &[fd.as_raw_fd()]).map(drop)
    }

    fn execute_with(&mut self, command: &str, arguments: Value, fds: &[RawFd]) -> io::Result<Value> {
        let request = format!("{}\n", json!({ "execute": command, "arguments": arguments }));
        let rights = [ControlMessage::ScmRights(fds)];
        let rights = if fds.is_empty() { &[][..] } else { &rights };
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(request.as_bytes())],
            rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        let mut reply = self.reply()?;
        match reply["error"]["desc"].as_str() {
            Some(error) => Err(io::Error::other(format!("{command}: {error}"))),
            None => Ok(reply["return"].take()),
        }
    }

    fn reply(&self) -> io::Result<Value> {
        self.replies.recv_timeout(self.patience).map_err(|_| io::Error::other("QEMU does not answer"))
    }

    /// Why QEMU shut down, if it said. Call this once it has gone.
    pub fn shutdown_reason(&mut self) -> Option<String> {
        self.reader.take()?.join().ok()?
    }
}
