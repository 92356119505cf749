//! What the kernel tells of each CPU, as `perf_event_open(2)` lays it out.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use super::calls;

const RING_BYTES: usize = 256 << 10;
/// Where the ring's first page says how far it has been written, and how far read.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

/// The places of some words of `perf_event_attr`, and what is put there.
const TYPE: usize = 0;
const CONFIG: usize = 1;
const PERIOD: usize = 2;
const SAMPLE_TYPE: usize = 3;
const FLAGS: usize = 5;
const WATERMARK: usize = 6;
const FUNCTION: usize = 7;
const USER_REGISTERS: usize = 10;
const CLOCK: usize = 11;
const MONOTONIC: u64 = 1 << 32;
const SOFTWARE: u64 = 1;
const DUMMY: u64 = 9;
const AT_RETURN: u64 = 1;
const WITH_ADDRESS: u64 = 1;
const WITH_THREAD_AND_TIME: u64 = 0b110;
const WITH_USER_REGISTERS: u64 = 1 << 12;
const WAKES_BY_WATERMARK: u64 = 1 << 14;
const THOSE_IN_EACH_RECORD: u64 = 1 << 18;
const BY_THAT_CLOCK: u64 = 1 << 25;
const OF_SYMBOLS: u64 = 1 << 29;
const OF_PROGRAMS: u64 = 1 << 30;

/// The registers with a system call's first three arguments, and the place of each argument in a sample.
#[cfg(target_arch = "x86_64")]
const ARGUMENTS: (u64, [usize; 3]) = (0b11_1000, [2, 1, 0]);
#[cfg(target_arch = "aarch64")]
const ARGUMENTS: (u64, [usize; 3]) = (0b111, [0, 1, 2]);

pub enum Event {
    /// The verifier is about to look at a program, of which `thread` has so many `bytes` of attributes there.
    Submitting {
        thread: u32,
        attributes: u64,
        bytes: usize,
    },
    /// Code of this name has come or gone.
    Symbol {
        start: u64,
        bytes: u64,
        name: String,
    },
    Loaded {
        id: u32,
        thread: u32,
    },
    /// A module is about to start, has started, or is about to be freed.
    Module,
    /// A ring has been full, or its CPU is going offline, which ends it for good.
    Overrun,
}

pub struct Ring {
    event: File,
    _probes: Vec<File>,
    first_page: usize,
}

fn common_attributes() -> [u64; 16] {
    let mut common = [0; 16];
    (common[PERIOD], common[WATERMARK], common[CLOCK]) = (1, 1, MONOTONIC);
    (common[SAMPLE_TYPE], common[FLAGS]) = (WITH_THREAD_AND_TIME, WAKES_BY_WATERMARK | BY_THAT_CLOCK);
    common
}

fn open_for_programs(cpu: usize) -> io::Result<File> {
    let mut own = common_attributes();
    (own[TYPE], own[CONFIG]) = (SOFTWARE, DUMMY);
    own[FLAGS] |= THOSE_IN_EACH_RECORD | OF_SYMBOLS | OF_PROGRAMS;
    calls::open_event(own, cpu)
}

/// The kernel's functions whose calls tell of a change, and whether it is their return that does.
const PLACES: [(&CStr, u64); 5] = [
    (c"bpf_check", 0),
    (c"do_init_module", 0),
    (c"do_init_module", AT_RETURN),
    (c"free_module", 0),
    (c"sched_cpu_deactivate", 0),
];

/// Has the calls at these `places` on `cpu` written to the ring of `event`.
fn open_probes(places: &[(&CStr, u64)], cpu: usize, event: &File) -> io::Result<Vec<File>> {
    let kind = fs::read_to_string("/sys/bus/event_source/devices/kprobe/type")?;
    let mut probes = Vec::new();
    for &(function, config) in places {
        let mut probe = common_attributes();
        probe[TYPE] = kind.trim().parse().map_err(io::Error::other)?;
        (probe[FUNCTION], probe[CONFIG]) = (function.as_ptr() as u64, config);
        // The length of a sample tells whose it is.
        if function == c"bpf_check" {
            (probe[SAMPLE_TYPE], probe[USER_REGISTERS]) =
                (WITH_THREAD_AND_TIME | WITH_USER_REGISTERS, ARGUMENTS.0);
        } else if function == c"sched_cpu_deactivate" {
            probe[SAMPLE_TYPE] |= WITH_ADDRESS;
        }
        match calls::open_event(probe, cpu) {
            // The kernel has no BPF, or no modules.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => probes.push(opened?),
        }
    }
    probes.iter().try_for_each(|probe| calls::share_ring(probe, event)).map(|()| probes)
}

/// It is ready whenever a program comes or goes on its CPU, or a module is about to start. Each thread needs its own,
/// as a poll takes that away.
pub struct Bell {
    pub event: File,
    _probes: Vec<File>,
}

impl Bell {
    pub fn open(cpu: usize) -> io::Result<Self> {
        let event = open_for_programs(cpu)?;
        // A ring that cannot be written to is never full.
        calls::map_ring(&event, 2 * calls::getpagesize() as usize, calls::READ)?;
        Ok(Self { _probes: open_probes(&PLACES[..2], cpu, &event)?, event })
    }
}

/// What has happened on any of the `rings` since the last call, in order.
pub fn news(rings: &mut [Ring]) -> Vec<Event> {
    let mut all = Vec::new();
    while let Some(timed) = rings.iter_mut().find_map(Ring::next) {
        all.push(timed);
    }
    all.sort_by_key(|(time, _)| *time);
    all.into_iter().map(|(_, event)| event).collect()
}

impl Ring {
    pub fn open(cpu: usize) -> io::Result<Self> {
        let event = open_for_programs(cpu)?;
        let first_page =
            calls::map_ring(&event, calls::getpagesize() as usize + RING_BYTES, calls::READ_WRITE)? as usize;
        Ok(Self { _probes: open_probes(&PLACES, cpu, &event)?, event, first_page })
    }

    fn counter(&self, place: usize) -> &AtomicU64 {
        // SAFETY: the page stays mapped, and the kernel too treats the number as atomic.
        unsafe { AtomicU64::from_ptr((self.first_page + place) as *mut u64) }
    }

    /// Records are whole words, and may wrap around the ring's end.
    fn word(&self, place: u64) -> u64 {
        let address = self.first_page + calls::getpagesize() as usize + place as usize % RING_BYTES;
        // SAFETY: it lies in the ring, in a record that the kernel has finished.
        unsafe { (address as *const u64).read_volatile() }
    }

    pub fn descriptor(&self) -> RawFd {
        self.event.as_raw_fd()
    }

    /// With its time.
    fn next(&mut self) -> Option<(u64, Event)> {
        loop {
            let tail = self.counter(TAIL).load(Ordering::Relaxed);
            if tail == self.counter(HEAD).load(Ordering::Acquire) {
                return None;
            }
            let (kind, bytes) = (self.word(tail) as u32, self.word(tail) >> 48);
            let words = Vec::from_iter((1..bytes / 8).map(|place| self.word(tail + 8 * place)));
            self.counter(TAIL).store(tail + bytes, Ordering::Release);
            if let Some(timed) = decode(kind, &words) {
                return Some(timed);
            }
        }
    }
}

/// Gives its time too. A record that several events have asked for may have room to spare at its end.
fn decode(kind: u32, words: &[u64]) -> Option<(u64, Event)> {
    const LOST: u32 = 2;
    const SAMPLE: u32 = 9;
    const KSYMBOL: u32 = 17;
    const BPF_EVENT: u32 = 18;
    const LOADED: u16 = 1;
    const PROG_LOAD: u32 = 5;
    let upper = |word: &u64| (word >> 32) as u32;
    match (kind, words) {
        (LOST, [_, _, _, time, ..]) => Some((*time, Event::Overrun)),
        (SAMPLE, [_, _, time]) => Some((*time, Event::Overrun)),
        (SAMPLE, [_, time]) => Some((*time, Event::Module)),
        (SAMPLE, [ids, time, _, registers @ ..]) if registers.len() == 3 => {
            let [command, attributes, bytes] = ARGUMENTS.1.map(|place| registers[place]);
            // A program may load another, as those of a light skeleton do.
            let bytes = if command as u32 == PROG_LOAD { bytes as u32 as usize } else { 0 };
            Some((*time, Event::Submitting { thread: upper(ids), attributes, bytes }))
        }
        (KSYMBOL, [start, length, rest @ ..]) => {
            let name =
                Vec::from_iter(rest.iter().flat_map(|word| word.to_le_bytes()).take_while(|byte| *byte != 0));
            // The name's last word has a zero, and the thread's follows.
            let time = *rest.get(name.len() / 8 + 2)?;
            let name = String::from_utf8_lossy(&name).into();
            Some((time, Event::Symbol { start: *start, bytes: u64::from(*length as u32), name }))
        }
        (BPF_EVENT, [what, _, ids, time, ..]) if *what as u16 == LOADED => {
            Some((*time, Event::Loaded { id: upper(what), thread: upper(ids) }))
        }
        _ => None,
    }
}
