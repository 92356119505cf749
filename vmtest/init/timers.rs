//! Reads the kernel's pending timers from its memory. No file lists them, and delayed work waits on one too.
//!
//! It needs `CONFIG_PROC_KCORE` and `CONFIG_KALLSYMS_ALL`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Each processor has up to three `struct timer_base`, of 576 lists each.
const MOST_BASES_BYTES: u64 = 16 << 10;
/// In `struct timer_list`, whose first fields have been the same since Linux 4.15.
const NEXT: usize = 0;
const BACK: usize = 1;
const EXPIRES: usize = 2;
const FUNCTION: usize = 3;
const FLAGS: usize = 4;
/// Such a timer wakes no processor. It is for statistics.
const DEFERRABLE: u64 = 0x0008_0000;
/// The words of a `struct work_struct` up to its function, and those that lockdep may add before the timer.
const WORK_WORDS: usize = 12;
const LONGEST_LIST: usize = 10_000;

const BASES: &str = "timer_bases";
const OFFSETS: &str = "__per_cpu_offset";
const JIFFIES: &str = "jiffies_64";
const FOR_WORK: &str = "delayed_work_timer_fn";
const FOR_SLEEP: &str = "process_timeout";

pub struct Timer {
    pub address: u64,
    /// In ticks.
    pub expires: u64,
    /// It is to wake a thread of the kernel.
    pub is_sleep: bool,
    /// What it will call, among other words if it is for delayed work.
    function: Vec<u64>,
}

impl Timer {
    pub fn calls_one_of(&self, functions: &[u64]) -> bool {
        self.function.iter().any(|word| functions.contains(word))
    }
}

pub struct Timers {
    memory: Memory,
    /// Of each processor.
    bases: Vec<u64>,
    words_of_bases: usize,
    jiffies: u64,
    for_work: u64,
    for_sleep: u64,
}

impl Timers {
    /// Also gives the addresses of those `functions` that the kernel has. `None` if it does not show its timers.
    pub fn open(functions: &[&str]) -> Option<(Self, Vec<u64>)> {
        let memory = Memory::open()?;
        let mut symbols = look_up(&[&[BASES, OFFSETS, JIFFIES, FOR_WORK, FOR_SLEEP], functions].concat())?;
        let bases = symbols.remove(BASES)?;
        let words_of_bases = (bases.end.wrapping_sub(bases.start).min(MOST_BASES_BYTES) / 8) as usize;
        let mut start_of = |name| symbols.remove(name).map(|symbol| symbol.start);
        let (jiffies, for_work, for_sleep) = (start_of(JIFFIES)?, start_of(FOR_WORK)?, start_of(FOR_SLEEP)?);
        let possible = fs::read_to_string("/sys/devices/system/cpu/possible").ok()?;
        let count = possible.trim().rsplit('-').next()?.parse::<usize>().ok()? + 1;
        // A kernel for one processor has no offsets.
        let offsets = start_of(OFFSETS).map_or(Some(vec![0]), |table| memory.words(table, count))?;
        let bases = offsets.into_iter().map(|offset| bases.start.wrapping_add(offset)).collect();
        let functions = symbols.into_values().map(|symbol| symbol.start).collect();
        Some((Self { memory, bases, words_of_bases, jiffies, for_work, for_sleep }, functions))
    }

    /// In ticks.
    pub fn now(&self) -> u64 {
        self.memory.words(self.jiffies, 1).map_or(0, |words| words[0])
    }

    /// Where the lists lie in a base depends on the kernel. So this takes for one each word whose target points back at it.
    pub fn pending(&self) -> Vec<Timer> {
        let mut timers = Vec::new();
        for base in &self.bases {
            let words = self.memory.words(*base, self.words_of_bases).unwrap_or_default();
            for (place, first) in words.into_iter().enumerate().filter(|(_, word)| word >> 48 == 0xffff) {
                self.follow_list(base + 8 * place as u64, first, &mut timers);
            }
        }
        timers
    }

    fn follow_list(&self, mut before: u64, mut address: u64, timers: &mut Vec<Timer>) {
        for _ in 0..LONGEST_LIST {
            let Some(fields) = self.memory.words(address, FLAGS + 1).filter(|fields| fields[BACK] == before)
            else {
                return;
            };
            if fields[FLAGS] & DEFERRABLE == 0 {
                let work = || self.memory.words(address - 8 * WORK_WORDS as u64, WORK_WORDS);
                let work = (fields[FUNCTION] == self.for_work).then(work).flatten();
                timers.push(Timer {
                    address,
                    expires: fields[EXPIRES],
                    is_sleep: fields[FUNCTION] == self.for_sleep,
                    function: work.unwrap_or(vec![fields[FUNCTION]]),
                });
            }
            (before, address) = (address, fields[NEXT]);
        }
    }
}

/// The addresses from each of these symbols to the next.
fn look_up<'a>(names: &[&'a str]) -> Option<HashMap<&'a str, Range<u64>>> {
    let (mut found, mut last) = (HashMap::new(), None);
    let mut symbols = BufReader::with_capacity(1 << 16, File::open("/proc/kallsyms").ok()?);
    let mut line = Vec::new();
    // The address has 16 digits, and a letter stands between it and the name.
    while symbols.read_until(b'\n', &mut line).ok()? > 19 {
        let address = || u64::from_str_radix(std::str::from_utf8(&line[..16]).ok()?, 16).ok();
        if let Some((name, start)) = last.take() {
            found.insert(name, start..address()?);
        }
        if let Some(name) = names.iter().find(|name| name.as_bytes() == &line[19..line.len() - 1]) {
            last = Some((*name, address()?));
        }
        line.clear();
    }
    Some(found)
}

/// The kernel's memory, as the ELF core that `/proc/kcore` is.
struct Memory {
    file: File,
    /// Each with its address, its size and its place in the file.
    segments: Vec<[u64; 3]>,
}

impl Memory {
    fn open() -> Option<Self> {
        let file = File::open("/proc/kcore").ok()?;
        let header = words_at(&file, 0, 8)?;
        let table = words_at(&file, header[4], 7 * (header[7] & 0xffff) as usize)?;
        let loaded = table.chunks(7).filter(|segment| segment[0] as u32 == 1);
        Some(Self { file, segments: loaded.map(|segment| [segment[2], segment[5], segment[1]]).collect() })
    }

    fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        let [start, _, place] =
            self.segments.iter().find(|[start, size, _]| address.wrapping_sub(*start) < *size)?;
        words_at(&self.file, place + (address - start), count)
    }
}

fn words_at(file: &File, place: u64, count: usize) -> Option<Vec<u64>> {
    let mut bytes = vec![0; 8 * count];
    file.read_exact_at(&mut bytes, place).ok()?;
    bytes.chunks(8).map(|word| word.try_into().ok().map(u64::from_ne_bytes)).collect()
}
