//! Which lines of a program the verifier has seen.
//!
//! The kernel removes the instructions that its verifier has not come to, and their records of lines with them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::BorrowedFd;

use kernbed_agent::{During, Result, record};
use libbpf_rs::libbpf_sys::bpf_insn;

use super::flow::Flow;
use crate::annotated::libbpf::SourceLine;
use crate::sys;

pub struct Lines {
    source: Vec<SourceLine>,
    code: Vec<bpf_insn>,
    /// The places of the records that some load has kept.
    kept: HashSet<(u32, u32)>,
}

/// What is known on one way through a program. Lines go by the places of their records.
#[derive(Clone, Copy)]
struct Way {
    is_seen: bool,
    last_line: usize,
    condition: Option<usize>,
}

/// The places of the records that the kernel has kept of a program that has loaded.
pub fn kept_in(program: BorrowedFd) -> Result<Vec<(u32, u32)>> {
    let records = sys::line_records(program).during("asking for the program's lines")?;
    Ok(records.iter().map(|record| (record.file_name_off, record.line_col)).collect())
}

/// Its file and its number.
fn identity(line: &SourceLine) -> (u32, u32) {
    (line.place.0, line.line)
}

impl Lines {
    /// It has none if the kernel does not tell which it has `kept`.
    pub fn new(source: Vec<SourceLine>, code: Vec<bpf_insn>, kept: Vec<(u32, u32)>) -> Self {
        Self {
            source: if kept.is_empty() { Vec::new() } else { source },
            code,
            kept: kept.into_iter().collect(),
        }
    }

    /// Says that the subtest that is open is of a program with these lines.
    pub fn record(&self, unattached: Option<&str>) {
        let (count, unseen) = self.unseen();
        record::program(count, unattached);
        for (line, condition) in unseen {
            record::unseen([line].into_iter().chain(condition).map(SourceLine::fields));
        }
    }

    pub fn add(&mut self, kept: &[(u32, u32)]) {
        self.kept.extend(kept);
    }

    fn flow(&self, at: usize) -> Flow {
        Flow::of(&self.code[at], at)
    }

    /// Whether the verifier has come to the record at `index`. `None` if that is of no line, or has only jumps, which
    /// the kernel also removes where they have turned out to lead to the next instruction.
    fn is_seen(&self, index: usize) -> Option<bool> {
        let record = Some(&self.source[index]).filter(|record| record.line > 0)?;
        let end = self.source.get(index + 1).map_or(self.code.len(), |next| next.instruction as usize);
        let mut own = record.instruction as usize..end.min(self.code.len());
        let is_kept = self.kept.contains(&record.place);
        (is_kept || own.any(|at| !matches!(self.flow(at), Flow::Jump(_) | Flow::Branch(_))))
            .then_some(is_kept)
    }

    /// For each record that the verifier has not come to, that of the last branch on the way there that it has.
    fn conditions(&self, seen: &[Option<bool>]) -> HashMap<usize, usize> {
        let (mut conditions, mut visited) = (HashMap::new(), vec![false; self.code.len()]);
        let mut pending = vec![(0, Way { is_seen: true, last_line: 0, condition: None })];
        while let Some((at, mut way)) = pending.pop() {
            if visited.get_mut(at).is_none_or(|visited| std::mem::replace(visited, true)) {
                continue;
            }
            let index = self.source.partition_point(|line| line.instruction as usize <= at).saturating_sub(1);
            way.is_seen = seen[index].unwrap_or(way.is_seen);
            if let Some(condition) = way.condition.filter(|_| !way.is_seen) {
                conditions.entry(index).or_insert(condition);
            } else if self.source[index].line > 0 {
                way.last_line = index;
            }
            let flow = self.flow(at);
            if way.is_seen && matches!(flow, Flow::Branch(_)) {
                way.condition = Some(way.last_line);
            }
            // What is pushed last is followed first, and a way through seen code is the better witness.
            let next = match flow {
                Flow::Onwards => vec![at + 1],
                Flow::Jump(to) => vec![to],
                Flow::Branch(to) | Flow::Call(to) => vec![to, at + 1],
                Flow::Exit => Vec::new(),
            };
            let place = if way.is_seen { pending.len() } else { 0 };
            pending.splice(place..place, next.into_iter().map(|next| (next, way)));
        }
        conditions
    }

    /// How many lines have code, and those of which a part was never seen, each with the condition that hides it.
    fn unseen(&self) -> (usize, Vec<(&SourceLine, Option<&SourceLine>)>) {
        let seen = Vec::from_iter((0..self.source.len()).map(|index| self.is_seen(index)));
        let mut first_unseen: BTreeMap<_, Option<usize>> = BTreeMap::new();
        for (index, line) in self.source.iter().enumerate() {
            if let Some(is_seen) = seen[index] {
                let first = first_unseen.entry(identity(line)).or_default();
                *first = first.or((!is_seen).then_some(index));
            }
        }
        let unseen = Vec::from_iter(first_unseen.values().flatten());
        let conditions = if unseen.is_empty() { HashMap::new() } else { self.conditions(&seen) };
        let condition = |index| self.source.get(*conditions.get(index)?);
        (
            first_unseen.len(),
            unseen.into_iter().map(|index| (&self.source[*index], condition(index))).collect(),
        )
    }
}
