//! Keeps the end of the serial console, which matters only once the init has fallen silent.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use kernbed_kernels::arch::Arch;

use crate::fault::{Scanner, Severity};
use crate::kmsg::Line;

const MAX_LINES: usize = 4000;
const MAX_LINE_BYTES: usize = 2048;

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    seen: u64,
    closed: bool,
}

pub struct Console {
    socket: UnixStream,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Console {
    /// `alarm` is called, on another thread, for a line that says the kernel is stuck or dead.
    /// Any process can write such a line, so it is a reason to look, and no more.
    pub fn new(
        socket: UnixStream,
        arch: &'static Arch,
        alarm: impl Fn(bool) + Send + 'static,
    ) -> io::Result<Self> {
        let state: Arc<(Mutex<State>, Condvar)> = Arc::default();
        let (mut reader, shared) = (BufReader::new(socket.try_clone()?), state.clone());
        thread::spawn(move || {
            let update = |change: &mut dyn FnMut(&mut State)| {
                change(&mut shared.0.lock().unwrap_or_else(PoisonError::into_inner));
                shared.1.notify_all();
            };
            let mut scanner = Scanner::new(arch, &[]);
            scanner.booted();
            while let Some(line) = read_line(&mut reader, arch) {
                let severity = Line::from_console(&line).and_then(|line| scanner.push(line));
                let halted = arch.reports.halted.is_some_and(|words| line.ends_with(words))
                    || arch.reports.early_deaths.iter().any(|words| line.contains(words));
                update(&mut |state| {
                    if state.lines.len() == MAX_LINES {
                        state.lines.pop_front();
                    }
                    state.lines.push_back(line.clone());
                    state.seen += 1;
                });
                if halted || severity >= Some(Severity::Oops) {
                    alarm(halted);
                }
            }
            update(&mut |state| state.closed = true);
        });
        Ok(Self { socket, state })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the console has closed, or been silent for `quiet`.
    pub fn settle(&self, quiet: Duration) {
        let (mut state, changed) = (self.lock(), &self.state.1);
        let start = state.seen;
        // A console that never stops has said enough after one buffer's worth.
        while !state.closed && state.seen - start < MAX_LINES as u64 / 2 {
            let before = state.seen;
            let unchanged = |state: &mut State| state.seen == before && !state.closed;
            (state, _) =
                changed.wait_timeout_while(state, quiet, unchanged).unwrap_or_else(PoisonError::into_inner);
            if state.seen == before {
                break;
            }
        }
    }

    /// The lines kept so far, which are then forgotten.
    pub fn take(&self) -> Vec<String> {
        self.lock().lines.drain(..).collect()
    }

    /// Those among them that are of the kernel's log.
    pub fn take_log(&self) -> Vec<Line> {
        self.take().iter().filter_map(|line| Line::from_console(line)).collect()
    }

    pub fn type_key(&self, key: u8) {
        let _ = (&self.socket).write_all(&[key]);
    }
}

/// The next line, without control characters.
fn read_line(console: &mut BufReader<UnixStream>, arch: &Arch) -> Option<String> {
    let mut line = Vec::new();
    for byte in console.bytes().map_while(Result::ok) {
        line.push(byte);
        let has_halted = || arch.reports.halted.is_some_and(|words| line.ends_with(words.as_bytes()));
        if byte == b'\n' || line.len() == MAX_LINE_BYTES || has_halted() {
            break;
        }
    }
    let text = String::from_utf8_lossy(&line);
    (!line.is_empty())
        .then(|| text.chars().filter(|letter| !letter.is_control() || *letter == '\t').collect())
}
