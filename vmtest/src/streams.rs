//! Copies between the host's descriptors and a command's streams, each on a thread, so that a
//! slow reader holds up neither the time limit nor a signal.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::guest::{Control, Note};
use crate::shared_input::{SharedInput, is_shared};
use crate::terminal;
use crate::wire::{self, Stream, ToGuest};

/// Feeds a command's standard input.
pub struct Source {
    room: Sender<u32>,
    stop: PipeWriter,
    /// What is left to do about the bytes that the command has not read, or why the input could not be read.
    ended: Receiver<io::Result<Leftover>>,
    /// A terminal's thread may be stuck in a read, if another reader took what it had polled.
    is_sure_to_end: bool,
}

enum Leftover {
    /// So many bytes have been read from it.
    ReadAhead(File, u64),
    Shared(SharedInput),
}

impl Source {
    /// With `raw`, `fd` is a terminal whose Ctrl-C comes as a byte.
    pub fn start(fd: OwnedFd, raw: bool, control: Control) -> io::Result<Self> {
        let ((room, granted), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let (stopped, stop) = io::pipe()?;
        let (is_shared, file) = (is_shared(&fd), File::from(fd));
        let is_sure_to_end = is_shared || file.metadata()?.is_file();
        thread::spawn(move || {
            let _ = end.send(if is_shared {
                SharedInput::new(file).and_then(|mut input| {
                    input.feed(&control, &granted, &stopped).map(|()| Leftover::Shared(input))
                })
            } else {
                feed(&file, raw, &control, &granted, &stopped).map(|total| Leftover::ReadAhead(file, total))
            });
            control.send(ToGuest::StdinEnd);
        });
        Ok(Self { room, stop, ended, is_sure_to_end })
    }

    pub fn grant(&self, bytes: u32) {
        let _ = self.room.send(bytes);
    }

    /// Stops reading, and leaves what the command has not `taken` for the next reader, if that is known.
    /// It is an error if the command's input ended only because it could not be read.
    pub fn finish(self, taken: Option<u64>) -> io::Result<()> {
        drop((self.room, self.stop));
        let ended = if self.is_sure_to_end { self.ended.recv().ok() } else { self.ended.try_recv().ok() };
        match ended.transpose()?.zip(taken) {
            Some((Leftover::ReadAhead(mut file, total), taken)) => {
                let _ = file.seek_relative(-(total.saturating_sub(taken) as i64));
                Ok(())
            }
            Some((Leftover::Shared(mut input), taken)) => input.take_up_to(taken),
            None => Ok(()),
        }
    }
}

/// Returns the number of bytes read.
fn feed(
    mut file: &File,
    raw: bool,
    control: &Control,
    granted: &Receiver<u32>,
    stopped: &PipeReader,
) -> io::Result<u64> {
    let (mut buffer, mut total, mut room) = (vec![0; 64 << 10], 0, wire::WINDOW as usize);
    loop {
        room += granted.try_iter().sum::<u32>() as usize;
        if room < buffer.len() {
            let Ok(bytes) = granted.recv() else { return Ok(total) };
            room += bytes as usize;
            continue;
        }
        let mut fds = [stopped.as_fd(), file.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds, PollTimeout::NONE);
        let [stop, readable] = fds.each_ref().map(|fd| fd.any().unwrap_or(true));
        if stop {
            return Ok(total);
        }
        if readable && terminal::in_background(file) {
            // Nothing tells a job that it has come to the foreground, so look again shortly.
            let _ = poll(&mut fds[..1], 100u8);
        } else if readable {
            match file.read(&mut buffer) {
                Ok(len @ 1..) => {
                    (total, room) = (total + len as u64, room - len);
                    control.write(buffer[..len].to_vec());
                    if raw && buffer[..len].contains(&3) {
                        control.note(Note::Signalled(libc::SIGINT));
                    }
                }
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                // It is an end if a terminal has hung up, or this is the write-only descriptor that nohup gives.
                Err(error) if !file.metadata()?.file_type().is_char_device() => return Err(error),
                _ => return Ok(total),
            }
        }
    }
}

/// Takes one of a command's outputs.
pub struct Sink {
    pub stream: Stream,
    chunks: Sender<Vec<u8>>,
    thread: JoinHandle<io::Result<()>>,
}

impl Sink {
    pub fn start(fd: OwnedFd, stream: Stream, control: Control) -> Self {
        let (chunks, queue) = mpsc::channel::<Vec<u8>>();
        let thread = thread::spawn(move || {
            let file = File::from(fd);
            let result = queue.iter().try_for_each(|chunk| {
                write_all(&file, &chunk).map(|()| control.consumed(stream, chunk.len()))
            });
            control.send(ToGuest::Close { stream });
            drop(file);
            queue.iter().for_each(drop);
            control.note(Note::Flushed);
            // A reader that has had enough is the command's business. A full disk is ours.
            result.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
        });
        Self { stream, chunks, thread }
    }

    pub fn push(&self, chunk: Vec<u8>) {
        let _ = self.chunks.send(chunk);
    }

    /// Ends the stream. The thread sends [`Note::Flushed`] when all is written.
    pub fn close(self) -> JoinHandle<io::Result<()>> {
        self.thread
    }
}

/// Like the standard one, but for a descriptor that someone else may have made non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
