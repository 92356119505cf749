//! Watches what BPF programs and modules come and go, so that the host can tell whose code has run.
//!
//! Each CPU has a real-time thread that the kernel wakes through perf. It so runs before the loader of a program
//! does again, and before the kernel's worker frees one.

mod calls;
mod marks;
mod perf;
mod programs;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::marks::Marks;
use self::perf::{Event, Ring};
use crate::error::{Context, Result};
use crate::wire::{self, CodeChange, FromGuest, Submitted};
use crate::{debugging, sys};

#[derive(Clone)]
pub struct Watcher(Arc<Mutex<State>>);

struct State {
    marks: Marks,
    changes: Vec<CodeChange>,
    covered_modules: Vec<String>,
    /// What each thread has last tried to load.
    submitted: HashMap<u32, Submitted>,
    sent_btf: HashSet<u32>,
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
            covered_modules: Vec::new(),
            submitted: HashMap::new(),
            sent_btf: HashSet::new(),
        })));
        for cpu in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let ring = Ring::open(cpu).cannot("watch the kernel for coverage (are CONFIG_PERF_EVENTS and CONFIG_KPROBE_EVENTS set?)")?;
            let watcher = watcher.clone();
            std::thread::spawn(move || watcher.follow(cpu, ring));
        }
        Ok(Some(watcher))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cover(&self, modules: &[String]) {
        self.state().covered_modules = modules.into();
    }

    /// The answers to `TakeChanges`.
    pub fn take_changes(&self) -> Vec<FromGuest> {
        let mut state = self.state();
        state.add(CodeChange::UpToDate);
        state.changes.drain(..).map(|change| FromGuest::Changed { change: Box::new(change) }).collect()
    }

    fn follow(&self, cpu: usize, mut ring: Ring) {
        // The main thread reads the exits of children from a descriptor, and would miss one that this had taken.
        calls::block_signals();
        let _ = sys::pin_to_cpu(cpu).and_then(|()| sys::run_before_others());
        let mut last_symbol = String::new();
        while let Ok(event) = ring.next() {
            match event {
                Event::Submitting { thread, attributes, bytes } => {
                    let submitted = programs::submitted(thread, attributes, bytes);
                    let mut state = self.state();
                    state.submitted.remove(&thread);
                    state.submitted.extend(submitted.map(|program| (thread, program)));
                }
                Event::Symbol { start, bytes, name } => {
                    self.state().add(CodeChange::Gone { start, bytes });
                    last_symbol = name;
                }
                Event::Loaded { id, thread } => self.read_program(id, thread, &last_symbol),
                Event::Module => self.state().read_modules(),
                Event::Overrun => self.state().add(CodeChange::Overrun),
            }
        }
    }

    /// `symbol` is as in `bpf_prog_TAG_NAME`.
    fn read_program(&self, id: u32, thread: u32, symbol: &str) {
        // For as long as it is held, nothing else can take its place.
        let held = programs::open(id);
        let mut state = self.state();
        let submitted = state.submitted.remove(&thread);
        let Some(program) = held.as_ref().ok().and_then(|held| programs::describe(held).ok()) else {
            return state.add(CodeChange::Missed { name: symbol.splitn(4, '_').nth(3).unwrap_or_default().into() });
        };
        if !program.lines.0.is_empty() {
            if state.sent_btf.insert(program.btf_id) {
                let data = programs::btf(program.btf_id).unwrap_or_default();
                state.add(CodeChange::Btf { id: program.btf_id, data });
            }
            submitted.into_iter().for_each(|program| state.add(CodeChange::Submitted { program }));
        }
        state.add(CodeChange::Program { program });
    }
}

impl State {
    fn add(&mut self, change: CodeChange) {
        self.marks.run_the_next();
        self.changes.push(change);
    }

    fn read_modules(&mut self) {
        if self.covered_modules.is_empty() {
            return;
        }
        // The mark comes first, as a module may start to run while its sections are read.
        self.marks.run_the_next();
        let mut sections = Vec::new();
        for module in &self.covered_modules {
            let state = fs::read_to_string(format!("/sys/module/{module}/initstate")).unwrap_or_default();
            let is_in_use = |name: &str| state.trim() == "coming" || state.trim() == "live" && !name.starts_with(".init");
            sections.extend(debugging::sections_of(module).into_iter().filter(|section| is_in_use(&section.name)));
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
