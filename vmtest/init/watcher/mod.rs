//! Watches what BPF programs and modules come and go, so that the host can tell whose code has run.
//!
//! Each CPU has a real-time thread, and the kernel wakes all of them through perf. One reads the news, while the others
//! keep their CPUs busy. So the loader of a program finds no CPU on which to go on and free it.

mod calls;
mod marks;
mod perf;
mod programs;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use self::marks::Marks;
use self::perf::{Bell, Event, Ring};
use crate::error::{Context, Result};
use crate::wire::{self, CodeChange, FromGuest, Submitted};
use crate::{debugging, sys};

/// The thread that reads may itself be waiting for a task that needs another's CPU.
const LONGEST_SPIN: Duration = Duration::from_secs(1);
/// What the watcher holds for the host is taken from the tests' memory.
const MOST_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Watcher(Arc<Mutex<State>>);

struct State {
    marks: Marks,
    changes: Vec<CodeChange>,
    /// `None` until the guest has been set up. A mark from before that might be in the log of another QEMU, which made the snapshot.
    covered_modules: Option<Vec<String>>,
    /// What each thread has last tried to load.
    submitted: HashMap<u32, Submitted>,
    sent_btf: HashSet<u32>,
    last_symbol: String,
    /// About how much `changes` take.
    held_bytes: usize,
    has_given_up: bool,
    /// That of each covered module when it was first seen. A test may load another of its name.
    build_ids: HashMap<String, Vec<u8>>,
}

impl Watcher {
    /// `None` unless the host has asked for one.
    pub fn start() -> Result<Option<Self>> {
        let arguments = fs::read_to_string("/proc/cmdline").unwrap_or_default();
        if arguments.split_whitespace().all(|word| word != wire::COVERAGE_ARGUMENT) {
            return Ok(None);
        }
        let watcher = Self(Arc::new(Mutex::new(State {
            marks: Marks::new().cannot("map the marks for coverage")?,
            changes: Vec::new(),
            covered_modules: None,
            submitted: HashMap::new(),
            sent_btf: HashSet::new(),
            last_symbol: String::new(),
            held_bytes: 0,
            has_given_up: false,
            build_ids: HashMap::new(),
        })));
        watcher
            .spawn_threads()
            .cannot("watch the kernel for coverage (are CONFIG_PERF_EVENTS and CONFIG_KPROBE_EVENTS set?)")?;
        Ok(Some(watcher))
    }

    fn spawn_threads(&self) -> std::io::Result<()> {
        // Those that the scheduler leaves alone count too.
        let statistics = fs::read_to_string("/proc/stat")?;
        let cpus = statistics
            .lines()
            .filter_map(|line| line.split(' ').next()?.strip_prefix("cpu")?.parse::<usize>().ok());
        let rings: Vec<_> = cpus.clone().map(Ring::open).collect::<std::io::Result<_>>()?;
        let descriptors = Vec::from_iter(rings.iter().map(Ring::descriptor));
        let rings = Arc::new(Mutex::new(rings));
        for (cpu, own) in cpus.clone().zip(descriptors) {
            let bells = cpus
                .clone()
                .filter(|other| *other != cpu)
                .map(Bell::open)
                .collect::<std::io::Result<Vec<_>>>()?;
            let (watcher, rings) = (self.clone(), rings.clone());
            std::thread::spawn(move || watcher.follow(cpu, own, &bells, &rings));
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cover(&self, modules: &[String]) {
        self.state().covered_modules = Some(modules.into());
    }

    /// The answers to `TakeChanges`.
    pub fn take_changes(&self) -> Vec<FromGuest> {
        let mut state = self.state();
        state.add(CodeChange::UpToDate);
        state.held_bytes = 0;
        state.changes.drain(..).map(|change| FromGuest::Changed { change: Box::new(change) }).collect()
    }

    fn follow(&self, cpu: usize, own_ring: RawFd, bells: &[Bell], rings: &Mutex<Vec<Ring>>) {
        // The main thread reads the exits of children from a descriptor, and would miss one that this had taken.
        calls::block_signals();
        let _ = sys::pin_to_cpu(cpu).and_then(|()| sys::run_before_others(99));
        let all = bells.iter().map(|bell| bell.event.as_raw_fd()).chain([own_ring]);
        let mut watched = Vec::from_iter(all.map(|fd| sys::PollFd { fd, events: sys::POLLIN, revents: 0 }));
        while sys::poll(&mut watched, -1).is_ok() {
            let mut turn = spin_for(rings);
            perf::news(&mut turn).into_iter().for_each(|event| self.state().take_in(event));
        }
    }
}

fn spin_for<T>(lock: &Mutex<T>) -> MutexGuard<'_, T> {
    let start = Instant::now();
    while start.elapsed() < LONGEST_SPIN {
        if let Ok(held) = lock.try_lock() {
            return held;
        }
    }
    lock.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn take_in(&mut self, event: Event) {
        match event {
            _ if self.covered_modules.is_none() || self.has_given_up => {}
            _ if self.held_bytes > MOST_BYTES => self.give_up(),
            Event::Submitting { thread, attributes, bytes } => {
                self.submitted.remove(&thread);
                self.submitted
                    .extend(programs::submitted(thread, attributes, bytes).map(|program| (thread, program)));
            }
            Event::Symbol { start, bytes, name } => {
                self.add(CodeChange::Gone { start, bytes });
                self.last_symbol = name;
            }
            Event::Loaded { id, thread } => self.read_program(id, thread),
            Event::Module => self.read_modules(),
            Event::Overrun => self.give_up(),
        }
    }

    fn read_program(&mut self, id: u32, thread: u32) {
        // For as long as it is held, nothing else can take its place.
        let held = programs::open(id);
        let submitted = self.submitted.remove(&thread);
        let Some(program) = held.as_ref().ok().and_then(|held| programs::describe(held).ok()) else {
            // It is as in `bpf_prog_TAG_NAME`.
            let name = self.last_symbol.splitn(4, '_').nth(3).unwrap_or_default().into();
            return self.add(CodeChange::Missed { name });
        };
        if !program.lines.0.is_empty() {
            if self.sent_btf.insert(program.btf_id) {
                let data = programs::btf(program.btf_id).unwrap_or_default();
                self.add(CodeChange::Btf { id: program.btf_id, data });
            }
            submitted.into_iter().for_each(|program| self.add(CodeChange::Submitted { program }));
        }
        self.add(CodeChange::Program { program });
    }

    fn give_up(&mut self) {
        self.add(CodeChange::Overrun);
        self.has_given_up = true;
    }

    fn add(&mut self, change: CodeChange) {
        self.held_bytes += size_of::<CodeChange>()
            + match &change {
                CodeChange::Btf { data, .. } => data.0.len(),
                CodeChange::Program { program } => 2 * (program.instructions.0.len() + program.lines.0.len()),
                _ => 0,
            };
        self.marks.run_the_next();
        self.changes.push(change);
    }

    fn read_modules(&mut self) {
        let Some(modules) = self.covered_modules.as_ref().filter(|modules| !modules.is_empty()) else {
            return;
        };
        // The mark comes first, as a module may start to run while its sections are read.
        self.marks.run_the_next();
        let mut sections = Vec::new();
        for module in modules {
            let state = fs::read_to_string(format!("/sys/module/{module}/initstate")).unwrap_or_default();
            let build_id = fs::read(format!("/sys/module/{module}/notes/.note.gnu.build-id"));
            if build_id.is_ok_and(|id| *self.build_ids.entry(module.clone()).or_insert(id.clone()) != id) {
                continue;
            }
            let is_in_use =
                |name: &str| state.trim() == "coming" || state.trim() == "live" && !name.starts_with(".init");
            sections.extend(
                debugging::sections_of(module).into_iter().filter(|section| is_in_use(&section.name)),
            );
        }
        self.changes.push(CodeChange::Modules { sections });
    }
}

/// The answer to `FindKernelText`.
pub fn kernel_text() -> FromGuest {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let address = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(name))?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok()
    };
    let (start, end) = address(" _stext").zip(address(" _etext")).unwrap_or_default();
    FromGuest::KernelText { start, end }
}
