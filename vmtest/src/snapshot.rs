//! A booted, idle kernel on disk: its memory, and the state of its devices.
//!
//! QEMU migrates only the devices (`x-ignore-shared`). We store the memory ourselves, without its
//! empty pages, and copy it into a fresh file for each run, because the file servers need memory
//! that is shared and so cannot be given a private mapping of one file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fault::Scanner;
use crate::guest::{Arrival, Guest};
use crate::idle::Idle;
use crate::kmsg::Line;
use crate::wire::FromGuest;
use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::{Cache, Entry, Shelf};
use kernbed_kernels::files::{read_json, write_json};
use kernbed_kernels::fingerprint;

const PAGE: usize = 4096;
/// The pages that are not empty, their places in memory as pairs of `u64`, and QEMU's stream.
const FILES: [&str; 3] = ["pages", "extents", "devices"];

/// The places of each NUMA node start at a multiple of this, which no guest's memory exceeds.
const NODE_SPAN: u64 = 1 << 41;

/// `snapshot.json`
#[derive(Deserialize, Serialize)]
struct Record {
    /// A snapshot lasts until the host restarts. By then its CPU, its clock rate and what
    /// reached its disk may all have changed.
    host_boot: String,
    /// What QEMU called itself, which tells more than its path if that is a wrapper's.
    qemu: String,
    /// Of [`FILES`]. Any write to one changes its stamp, so damage shows without reading them.
    stamps: Vec<String>,
    /// The boot's log, if it holds a fault, which each run of this snapshot must then report.
    alarming: Vec<Line>,
    /// What the strategy that made it needs to restore it.
    kept_for_strategy: String,
}

pub struct Snapshot {
    record: Record,
    files: [File; 3],
    _entry: Entry,
}

impl Snapshot {
    /// The snapshot `key`, if it is there and sound.
    pub fn open(cache: &Cache, key: &str) -> Option<Self> {
        let entry = cache.get(Shelf::Snapshots, key)?;
        let record: Record = read_json(&entry.path().join("snapshot.json"))?;
        let files = open_files(entry.path()).ok()?;
        let is_sound = record.stamps == stamps(&files).ok()? && record.host_boot == fingerprint::host_boot();
        is_sound.then_some(Self { record, files, _entry: entry })
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.record.stamps == other.record.stamps
    }

    pub fn kept_for_strategy(&self) -> &str {
        &self.record.kept_for_strategy
    }

    /// Stores a guest that has been stopped in `dir`. `qemu` is what its QEMU calls its version.
    pub fn save(
        idle: Idle,
        arch: &'static Arch,
        qemu: String,
        kept_for_strategy: String,
        dir: &Path,
        patience: Duration,
    ) -> io::Result<()> {
        let Idle { mut guest, memory, mut log, .. } = idle;
        let guest = &mut guest;
        let (mut ours, theirs) = UnixStream::pair()?;
        prepare_migration(guest, theirs)?;
        guest.qmp.execute("migrate", json!({ "uri": "fd:snapshot" }))?;
        ours.set_read_timeout(Some(patience))?;
        let mut devices = Vec::new();
        ours.read_to_end(&mut devices)?;
        await_migration(guest, &mut log, patience)?;
        // The guest has stopped. What it had sent by then is past, for every copy of it.
        while let Some(arrival) = guest.receive(Some(Instant::now() + Duration::from_millis(50))) {
            if let Arrival::Message(FromGuest::Log { record }) = arrival {
                log.extend(Line::from_record(&record.0));
            }
        }
        let mut scanner = Scanner::new(arch, &[]);
        let alarming =
            if log.iter().any(|line| scanner.push(line.clone()).is_some()) { log } else { Vec::new() };

        let [pages, extents, stream] = FILES.map(|name| dir.join(name));
        fs::write(extents, save_memory(&memory, &pages)?)?;
        fs::write(stream, devices)?;
        let stamps = stamps(&open_files(dir)?)?;
        write_json(
            &dir.join("snapshot.json"),
            &Record { host_boot: fingerprint::host_boot(), qemu, stamps, alarming, kept_for_strategy },
        )
    }

    /// Loads the snapshot into a QEMU that is waiting for it. The guest stays stopped.
    pub fn load(&self, idle: &mut Idle, patience: Duration) -> io::Result<()> {
        let Idle { guest, log, memory, .. } = idle;
        let [pages, extents, devices] = &self.files;
        let (mut ours, theirs) = UnixStream::pair()?;
        std::thread::scope(|scope| {
            // QEMU starts meanwhile. It leaves memory alone until it has the devices.
            let copying = scope.spawn(|| load_memory(pages, &read_all(extents)?, memory));
            if guest.qmp.greet()? != self.record.qemu {
                return Err(io::Error::other("it was made by another QEMU"));
            }
            prepare_migration(guest, theirs)?;
            copying.join().expect("copying does not panic")
        })?;
        guest.qmp.execute("migrate-incoming", json!({ "uri": "fd:snapshot" }))?;
        ours.set_write_timeout(Some(patience))?;
        ours.write_all(&read_all(devices)?)?;
        drop(ours);
        log.clone_from(&self.record.alarming);
        await_migration(guest, log, patience)
    }
}

fn open_files(dir: &Path) -> io::Result<[File; 3]> {
    let [pages, extents, devices] = FILES.map(|name| File::open(dir.join(name)));
    Ok([pages?, extents?, devices?])
}

fn stamps(files: &[File]) -> io::Result<Vec<String>> {
    files.iter().map(|file| Ok(fingerprint::stamp(&file.metadata()?))).collect()
}

fn read_all(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}

fn prepare_migration(guest: &mut Guest, stream: UnixStream) -> io::Result<()> {
    let capabilities = ["x-ignore-shared", "events"].map(|name| json!({ "capability": name, "state": true }));
    guest.qmp.execute("migrate-set-capabilities", json!({ "capabilities": capabilities }))?;
    guest.qmp.pass("snapshot", &stream)
}

fn await_migration(guest: &Guest, log: &mut Vec<Line>, patience: Duration) -> io::Result<()> {
    let deadline = Instant::now().checked_add(patience);
    loop {
        match guest.receive(deadline) {
            Some(Arrival::Message(FromGuest::Log { record })) => log.extend(Line::from_record(&record.0)),
            Some(Arrival::Migration(status)) if status == "completed" => return Ok(()),
            Some(Arrival::Migration(status)) if status == "failed" => {
                return Err(io::Error::other("the migration failed"));
            }
            Some(Arrival::Closed) => return Err(io::Error::other("QEMU ended")),
            None => return Err(io::Error::other("the migration did not finish")),
            Some(_) => {}
        }
    }
}

/// Writes the pages of `memory` that hold something to `path`, and returns their extents.
fn save_memory(memory: &[File], path: &Path) -> io::Result<Vec<u8>> {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
    let mut extents: Vec<[u64; 2]> = Vec::new();
    let mut chunk = vec![0; 1 << 20];
    for (node, memory) in (0..).zip(memory) {
        let mut offset = 0;
        while let Ok(start) = lseek(memory, offset, Whence::SeekData) {
            let len = chunk.len().min((lseek(memory, start, Whence::SeekHole)? - start) as usize);
            memory.read_exact_at(&mut chunk[..len], start as u64)?;
            let places = (node * NODE_SPAN + start as u64..).step_by(PAGE);
            for (place, page) in places.zip(chunk[..len].chunks(PAGE)).filter(|(_, page)| *page != [0; PAGE])
            {
                out.write_all(page)?;
                match extents.last_mut() {
                    Some([_, end]) if *end == place => *end += PAGE as u64,
                    _ => extents.push([place, place + PAGE as u64]),
                }
            }
            offset = start + len as i64;
        }
    }
    out.flush()?;
    Ok(extents.iter().flatten().flat_map(|number| number.to_le_bytes()).collect())
}

fn load_memory(pages: &File, extents: &[u8], nodes: &[File]) -> io::Result<()> {
    let mut from = 0;
    for [start, end] in extents.as_chunks::<8>().0.as_chunks::<2>().0 {
        let (start, end) = (u64::from_le_bytes(*start), u64::from_le_bytes(*end));
        let mut memory = nodes.get((start / NODE_SPAN) as usize).ok_or(io::ErrorKind::InvalidData)?;
        memory.seek(SeekFrom::Start(start % NODE_SPAN))?;
        let mut left = end.saturating_sub(start) as usize;
        while left > 0 {
            match nix::sys::sendfile::sendfile(memory, pages, Some(&mut from), left)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                sent => left -= sent,
            }
        }
    }
    Ok(())
}
