//! Which lines of BPF programs and of the user's modules have run in a guest, seen from outside it.
//!
//! QEMU translates a block of code just before it first runs it, and logs that. The init says what lies at which
//! address, and marks in the same log when that has changed.
#![allow(missing_docs, reason = "this is no public interface")]

mod btf;
mod code_map;
mod forget;
mod modules;
mod programs;
mod trace;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;

use kernbed_kernels::ModuleLines;

use self::btf::Btf;
use self::code_map::CodeMap;
pub use self::code_map::{CoveredLine, Fate};
pub use self::forget::{QTEST_ARGS, forget_translations};
use self::trace::Trace;
pub use self::trace::qemu_args;
use crate::wire::{self, CodeChange, LoadedProgram, Section, Submitted};

/// Loaders probe for features with programs of at most so many bytes of machine code, which they never run.
const LONGEST_PROBE: u64 = 128;

/// What is new since coverage was last taken.
#[derive(Clone, Debug, Default)]
pub struct Covered {
    pub lines: Vec<CoveredLine>,
    /// The functions that the BTF of a program has, and whether each has been in a program.
    pub functions: BTreeMap<String, bool>,
    /// Sentences on the code of which nothing can be told.
    pub gaps: BTreeSet<String>,
}

/// A program, or a section of a module.
struct Owner {
    ranges: Vec<Range<u64>>,
    map: CodeMap,
    kind: Kind,
    /// Its lines have been told once.
    is_known: bool,
    /// The blocks of it that have run since then.
    blocks: Vec<Range<u64>>,
}

#[derive(PartialEq)]
enum Kind {
    Program,
    /// A program of this name that may be a probe, and so is named only if it runs.
    WithoutLines(String),
    Module,
}

pub struct Coverage {
    trace: Trace,
    modules: Vec<ModuleLines>,
    /// Those that have come and are still to be applied.
    changes: Vec<CodeChange>,
    marks_passed: u64,
    owners: Vec<Owner>,
    types: HashMap<u32, Btf>,
    submitted: Option<Submitted>,
    news: Covered,
    /// How many programs of each name have gone before they could be read.
    missed: BTreeMap<String, usize>,
    /// Addresses can no longer be trusted.
    is_overrun: bool,
    /// A module may then have stopped in the middle of a block.
    pub has_oopsed: bool,
}

impl Coverage {
    /// QEMU writes to `log`.
    pub fn new(log: File, modules: Vec<ModuleLines>) -> Self {
        let mut news = Covered::default();
        // A module that never loads has not run either.
        modules.iter().for_each(|module| modules::introduce(module, &mut news));
        Self {
            trace: Trace::new(log),
            modules,
            changes: Vec::new(),
            marks_passed: 0,
            owners: Vec::new(),
            types: HashMap::new(),
            submitted: None,
            news,
            missed: BTreeMap::new(),
            is_overrun: false,
            has_oopsed: false,
        }
    }

    pub fn add(&mut self, change: CodeChange) {
        self.changes.push(change);
    }

    pub fn is_up_to_date(&self) -> bool {
        self.changes.last() == Some(&CodeChange::UpToDate)
    }

    /// Goes through the log as far as the changes do. Also gives the blocks that have run and are still there.
    pub fn take(&mut self) -> (Covered, Vec<Range<u64>>) {
        for change in std::mem::take(&mut self.changes) {
            let mark = wire::FIRST_MARK + self.marks_passed % wire::MARKS * wire::MARK_BYTES;
            self.marks_passed += 1;
            match self.trace.blocks_before(mark) {
                Some(blocks) => blocks.into_iter().for_each(|block| self.attribute(block)),
                None => self.give_up("QEMU's log of the code that has run cannot be read"),
            }
            self.apply(change);
        }
        for (name, count) in std::mem::take(&mut self.missed) {
            let (name, times) =
                (or_nameless(&name), if count == 1 { "once".into() } else { format!("{count} times") });
            self.news
                .gaps
                .insert(format!("The program {name} came and went before it could be read, {times}."));
        }
        let still_there = self.owners.iter().flat_map(|owner| owner.blocks.clone()).collect();
        self.owners.iter_mut().for_each(|owner| owner.report(&mut self.news));
        (std::mem::take(&mut self.news), still_there)
    }

    fn attribute(&mut self, block: Range<u64>) {
        let has_it = |owner: &&mut Owner| owner.ranges.iter().any(|range| range.contains(&block.start));
        match self.owners.iter_mut().find(has_it) {
            Some(owner) if owner.kind == Kind::Module && self.has_oopsed => {
                self.news.gaps.insert("What a module ran around an oops is not counted.".into());
            }
            Some(owner) if !self.is_overrun => owner.blocks.push(block),
            _ => {}
        }
    }

    fn give_up(&mut self, why: &str) {
        self.is_overrun = true;
        self.news.gaps.insert(format!("{why}, so some of what has run is not counted."));
    }

    fn apply(&mut self, change: CodeChange) {
        match change {
            CodeChange::Gone { start, bytes } => self.vacate(start..start.saturating_add(bytes)),
            CodeChange::Submitted { program } => self.submitted = Some(program),
            CodeChange::Btf { id, data } => drop(self.types.insert(id, Btf::new(data.0))),
            CodeChange::Program { program } => self.add_program(&program),
            CodeChange::Missed { name } => *self.missed.entry(name).or_default() += 1,
            CodeChange::Modules { sections } => self.place_modules(&sections),
            CodeChange::Overrun => {
                self.give_up("Too many programs came and went to be followed, or a CPU went offline")
            }
            CodeChange::UpToDate => {}
        }
    }

    fn remove(&mut self, has_gone: impl Fn(&Owner) -> bool) {
        self.owners
            .extract_if(.., |owner| has_gone(owner))
            .for_each(|mut owner| owner.report(&mut self.news));
    }

    fn vacate(&mut self, gone: Range<u64>) {
        self.remove(|owner| {
            owner.ranges.iter().any(|range| range.start < gone.end && gone.start < range.end)
        });
    }

    fn add_program(&mut self, program: &LoadedProgram) {
        let extents = program.function_addresses.iter().zip(&program.function_lengths);
        let ranges =
            Vec::from_iter(extents.map(|(start, bytes)| *start..start.saturating_add((*bytes).into())));
        let is_compiled = ranges.first().is_some_and(|range| range.start > 0 && !range.is_empty());
        let (name, bytes) =
            (or_nameless(&program.name), ranges.iter().map(|it| it.end - it.start).sum::<u64>());
        let gap = match (self.submitted.take(), self.types.get(&program.btf_id)) {
            _ if name == "kernbed_pcap" => return,
            _ if program.lines.0.is_empty() && is_compiled && bytes <= LONGEST_PROBE => {
                let owner = Owner::new(ranges, CodeMap::default(), Kind::WithoutLines(name.into()));
                return self.owners.push(owner);
            }
            _ if program.lines.0.is_empty() => has_no_lines(name),
            _ if !is_compiled => {
                format!("The program {name} is interpreted, or the kernel hides its address.")
            }
            (Some(submitted), Some(btf)) => {
                programs::list_functions(&submitted, btf, &mut self.news.functions);
                let map = programs::map(&submitted, program, btf);
                return self.owners.push(Owner::new(ranges, map, Kind::Program));
            }
            _ => format!("The program {name} could not be read from its loader."),
        };
        self.news.gaps.insert(gap);
    }

    fn place_modules(&mut self, sections: &[Section]) {
        self.remove(|owner| owner.kind == Kind::Module);
        for (range, map) in
            Vec::from_iter(sections.iter().filter_map(|section| modules::map(&self.modules, section)))
        {
            self.vacate(range.clone());
            self.owners.push(Owner::new(vec![range], map, Kind::Module));
        }
    }
}

impl Owner {
    fn new(ranges: Vec<Range<u64>>, map: CodeMap, kind: Kind) -> Self {
        Self { ranges, map, is_known: kind == Kind::Module, kind, blocks: Vec::new() }
    }

    fn report(&mut self, news: &mut Covered) {
        if let Kind::WithoutLines(name) = &self.kind {
            news.gaps.extend(self.blocks.first().map(|_| has_no_lines(name)));
        }
        let is_news = |line: &CoveredLine| !self.is_known || line.fate > Fate::NeverRan;
        if !self.is_known || !self.blocks.is_empty() {
            news.lines.extend(self.map.lines_under(&self.blocks).into_iter().filter(is_news));
        }
        (self.is_known, self.blocks) = (true, Vec::new());
    }
}

fn has_no_lines(name: &str) -> String {
    format!("The program {name} was loaded without a table of lines.")
}

fn or_nameless(name: &str) -> &str {
    if name.is_empty() { "without a name" } else { name }
}
