//! Which instructions of a loaded BPF program can vouch for which lines.
//!
//! A record of a line stands for its first instruction alone, as the compiler gives some that follow it no line. Even that
//! one may have been moved, or have been removed while its record stays.

use std::collections::{BTreeMap, BTreeSet};

use super::btf::{Btf, word};
use super::code_map::{CodeMap, Witness};
use crate::wire::{LoadedProgram, Submitted};

/// Classes of instructions and operations of jumps, as RFC 9669 numbers them.
const LOAD: u8 = 1;
const STORE: u8 = 2;
const STORE_REGISTER: u8 = 3;
const JUMP: u8 = 5;
const JUMP_32: u8 = 6;
const ALWAYS: u8 = 0x00;
const CALL: u8 = 0x80;
const EXIT: u8 = 0x90;
const BY_REGISTER: u8 = 8;

#[derive(Clone, Copy)]
struct Instruction([u8; 8]);

#[derive(Clone, Copy)]
struct Record {
    instruction: usize,
    /// The offsets of its file and its text, and its line with its column.
    place: [u32; 3],
}

impl Record {
    fn file_and_line(self) -> (u32, u32) {
        (self.place[0], self.place[2] >> 10)
    }
}

impl Instruction {
    fn all(bytes: &[u8]) -> Vec<Self> {
        bytes.as_chunks().0.iter().copied().map(Self).collect()
    }

    fn class(self) -> u8 {
        self.0[0] & 7
    }

    fn destination(self) -> u8 {
        self.0[1] & 15
    }

    /// Its operation, if it is of the classes of jumps.
    fn operation(self) -> Option<u8> {
        [JUMP, JUMP_32].contains(&self.class()).then_some(self.0[0] & 0xf0)
    }

    fn is_a_jump(self) -> bool {
        self.operation().is_some_and(|operation| ![CALL, EXIT].contains(&operation))
    }

    fn is_a_branch(self) -> bool {
        self.is_a_jump() && self.operation() != Some(ALWAYS)
    }

    fn only_sets_a_register(self) -> bool {
        self.operation().is_none() && ![STORE, STORE_REGISTER].contains(&self.class())
    }

    /// Of a jump at `at`.
    fn target(self, at: usize) -> usize {
        let [.., a, b, c, d, e, f] = self.0;
        let is_far = self.0[0] == JUMP_32 | ALWAYS;
        (at + 1).wrapping_add_signed(if is_far {
            i32::from_le_bytes([c, d, e, f]) as isize
        } else {
            i16::from_le_bytes([a, b]).into()
        })
    }

    fn tests(self, register: u8) -> bool {
        self.destination() == register || self.0[0] & BY_REGISTER != 0 && self.0[1] >> 4 == register
    }

    /// Whether the verifier may have left `other` in its place. It rewrites some, and mostly keeps this much of them.
    fn resembles(self, other: Self) -> bool {
        self.destination() == other.destination()
            && (self.0[0] == other.0[0] || [self, other].iter().all(|it| it.class() == LOAD))
    }
}

fn records(bytes: &[u8]) -> Vec<Record> {
    let record = |bytes: &[u8]| {
        Some(Record {
            instruction: word(bytes, 0)? as usize,
            place: [word(bytes, 4)?, word(bytes, 8)?, word(bytes, 12)?],
        })
    };
    bytes.chunks(16).filter_map(record).collect()
}

pub fn list_functions(submitted: &Submitted, btf: &Btf, functions: &mut BTreeMap<String, bool>) {
    let loaded = BTreeSet::from_iter(submitted.functions.0.chunks(8).filter_map(|record| word(record, 4)));
    for (id, name) in &btf.functions {
        *functions.entry(name.clone()).or_default() |= loaded.contains(id);
    }
}

/// A program as it was submitted.
struct Original {
    code: Vec<Instruction>,
    records: Vec<Record>,
    targets: BTreeSet<usize>,
}

impl Original {
    fn instructions_of(&self, index: usize) -> std::ops::Range<usize> {
        let end = self.records.get(index + 1).map_or(usize::MAX, |next| next.instruction);
        self.records[index].instruction..end.min(self.code.len())
    }

    /// The compiler moves work above a branch, with the line that it came from, if several ways from there need it.
    fn may_have_been_moved(&self, index: usize) -> bool {
        let start = self.records[index].instruction;
        let mut rest = self.code[start..]
            .iter()
            .enumerate()
            .take_while(|(more, _)| *more == 0 || !self.targets.contains(&(start + more)));
        let Some((count, end)) = rest.find(|(_, it)| !it.only_sets_a_register()) else { return false };
        // The second half of a wide instruction names no register.
        let feeds_it = |it: &Instruction| it.0[0] != 0 && end.tests(it.destination());
        let of_the_branch =
            self.records.partition_point(|record| record.instruction <= start + count).saturating_sub(1);
        let comes_later = self.records[index].file_and_line() > self.records[of_the_branch].file_and_line();
        count > 0 && end.is_a_branch() && (comes_later || !self.code[start..][..count].iter().any(feeds_it))
    }

    /// For the record at `index`, which the kernel has kept. It now starts with `first`, whose machine code is at `address`.
    fn witness(&self, index: usize, first: Instruction, address: u64) -> Witness {
        let own = self.instructions_of(index);
        let Some(original) = self.code.get(own.start) else { return Witness::Doubtful(address) };
        // The record outlives its own instructions if a jump leads to one that only lies behind them.
        let mut heirs = own.clone().skip(1).filter(|at| self.targets.contains(at)).peekable();
        let is_contested = heirs.peek().is_some();
        let may_be_an_heir = heirs.any(|at| self.code[at].resembles(first));
        match original.resembles(first) {
            false if may_be_an_heir => Witness::Removed,
            false if is_contested => Witness::Doubtful(address),
            _ if may_be_an_heir || self.may_have_been_moved(index) => Witness::Doubtful(address),
            _ => Witness::Sure(address),
        }
    }
}

pub fn map(submitted: &Submitted, loaded: &LoadedProgram, btf: &Btf) -> CodeMap {
    let code = Instruction::all(&submitted.instructions.0);
    let targets =
        code.iter().enumerate().filter(|(_, it)| it.is_a_jump()).map(|(at, it)| it.target(at)).collect();
    let original = Original { code, records: records(&submitted.lines.0), targets };
    let (rewritten, kept) = (Instruction::all(&loaded.instructions.0), records(&loaded.lines.0));

    let (mut map, mut next_kept) = (CodeMap::default(), 0);
    for (index, record) in original.records.iter().enumerate() {
        let witness = match kept.get(next_kept).filter(|kept| kept.place == record.place) {
            Some(kept) => {
                let [address, next] =
                    [next_kept, next_kept + 1].map(|place| loaded.line_addresses.get(place).copied());
                next_kept += 1;
                match rewritten.get(kept.instruction).zip(address) {
                    // Its instructions may have needed no machine code.
                    Some((first, address)) if next != Some(address) => {
                        original.witness(index, *first, address)
                    }
                    _ => Witness::Doubtful(address.unwrap_or(0)),
                }
            }
            // The kernel also removes a jump that has turned out to lead to the next instruction.
            None if original.instructions_of(index).all(|at| original.code[at].is_a_jump()) => continue,
            None => Witness::Removed,
        };
        let witness = match (witness, loaded.function_lengths.first()) {
            (Witness::Sure(start), Some(bytes)) if record.instruction == 0 => {
                Witness::Entry(start, start.saturating_add((*bytes).into()))
            }
            _ => witness,
        };
        if let (file, line @ 1..) = record.file_and_line() {
            map.add(&btf.text(file), line, &btf.text(record.place[1]), witness);
        }
    }
    map
}
