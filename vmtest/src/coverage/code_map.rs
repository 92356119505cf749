//! The lines of some code, and the addresses that tell whether each has run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Of two for one line, the later holds.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Fate {
    NeverVerified,
    NeverRan,
    /// Code has run that may be this line's, and may as well have been moved there.
    Unclear,
    Ran,
}

#[derive(Clone, Debug)]
pub struct CoveredLine {
    pub file: String,
    pub number: u32,
    /// It is empty if the code does not quote it.
    pub text: String,
    pub fate: Fate,
}

/// What it means for a line that an instruction has run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Witness {
    Sure(u64),
    /// The line has no instruction of its own here, so it has run only if the instruction before led straight to this one.
    OnTheWay(u64),
    /// It is the first of a function, which a tail call enters past its start. Any of these addresses will do.
    Entry(u64, u64),
    Doubtful(u64),
    /// The verifier has removed it.
    Removed,
}

#[derive(Default)]
pub struct CodeMap {
    lines: BTreeMap<(String, u32), (String, Vec<Witness>)>,
    /// A block may have been left at any of these.
    pub may_fault: BTreeSet<u64>,
}

impl CodeMap {
    pub fn add(&mut self, file: &str, number: u32, text: &str, witness: Witness) {
        self.lines.entry((file.into(), number)).or_insert_with(|| (text.into(), Vec::new())).1.push(witness);
    }

    /// All of them, if just these `blocks` have run.
    pub fn lines_under(&self, blocks: &[Range<u64>]) -> Vec<CoveredLine> {
        let blocks_with =
            |from: u64, to: u64| blocks.iter().filter(move |block| block.start <= from && to < block.end);
        let may_have_run = |at: u64| blocks_with(at, at).next().is_some();
        let has_run = |from: u64, to: u64| {
            blocks_with(from, to).any(|block| self.may_fault.range(block.start..to).next().is_none())
        };
        let line = |((file, number), (text, witnesses)): (&(String, u32), &(String, Vec<Witness>))| {
            let has_a_sure_one =
                witnesses.iter().any(|witness| matches!(witness, Witness::Sure(_) | Witness::Entry(..)));
            let fate = |witness: &Witness| match *witness {
                Witness::Sure(at) if has_run(at, at) => Fate::Ran,
                Witness::Entry(start, end)
                    if blocks.iter().any(|block| (start..end).contains(&block.start)) =>
                {
                    Fate::Ran
                }
                Witness::OnTheWay(at) if has_run(at.saturating_sub(1), at) => Fate::Ran,
                Witness::Sure(at) if may_have_run(at) => Fate::Unclear,
                Witness::OnTheWay(at) | Witness::Doubtful(at) if may_have_run(at) && !has_a_sure_one => {
                    Fate::Unclear
                }
                Witness::Removed => Fate::NeverVerified,
                _ => Fate::NeverRan,
            };
            let fate = witnesses.iter().map(fate).max().unwrap_or(Fate::NeverRan);
            CoveredLine { file: file.clone(), number: *number, text: text.clone(), fate }
        };
        self.lines.iter().map(line).collect()
    }
}
