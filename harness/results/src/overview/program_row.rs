//! One BPF program on all the kernels of a report.

use std::collections::BTreeMap;

use crate::{Program, Status, Subtest, UnseenLine};

/// The terminal has a row for a setting that passes only if it takes more instructions than this.
const COSTLY: u64 = 10_000;

pub struct Row<'a> {
    pub object: &'a str,
    pub program: &'a str,
    /// It is of the program in a row above, under another setting.
    pub is_a_setting: bool,
    /// One for each kernel.
    pub cells: Vec<Option<&'a Subtest>>,
}

impl<'a> Row<'a> {
    pub fn name(&self) -> String {
        format!("{}/{}", self.object, self.program)
    }

    fn programs(&self) -> impl Iterator<Item = &'a Program> {
        self.cells.iter().flatten().filter_map(|case| case.program.as_ref())
    }

    /// How many lines it has, and those that no kernel's verifier has seen.
    pub fn unseen(&self) -> (usize, Vec<&'a UnseenLine>) {
        let loaded = Vec::from_iter(self.programs().filter(|program| program.lines > 0));
        let mut counts = BTreeMap::new();
        for unseen in loaded.iter().flat_map(|program| &program.unseen) {
            counts.entry(&unseen.line).or_insert((unseen, 0)).1 += 1;
        }
        let everywhere = counts.into_values().filter(|(_, count)| *count >= loaded.len());
        (
            loaded.iter().map(|it| it.lines as usize).max().unwrap_or(0),
            everywhere.map(|(line, _)| line).collect(),
        )
    }

    /// Whether it is a real program, or was skipped, and no kernel has told of its lines.
    pub fn has_no_lines(&self) -> bool {
        let has_none = |case: &&Subtest| {
            case.program.as_ref().map_or(case.status == Status::Skip, |program| program.lines == 0)
        };
        self.cells.iter().flatten().all(has_none)
    }

    /// What a pass does not include.
    pub fn remark(&self) -> String {
        let (lines, unseen) = self.unseen();
        let unseen = (!unseen.is_empty()).then(|| format!("{} of {lines} lines unseen", unseen.len()));
        let unattached =
            self.programs().any(|program| program.unattached.is_some()).then(|| "not attached".into());
        let has_passed = self.cells.iter().flatten().any(|case| case.status == Status::Pass);
        let unknown = (has_passed && self.has_no_lines()).then(|| "lines unknown".into());
        let fails_elsewhere =
            self.cells.iter().flatten().all(|case| case.status == Status::Fail) && lines > 0;
        let loads = fails_elsewhere.then(|| "loads by default".into());
        Vec::from_iter(loads.into_iter().chain(unattached).chain(unseen).chain(unknown)).join(", ")
    }

    pub fn is_worth_a_line(&self) -> bool {
        let is_news = |case: &&Subtest| {
            case.status != Status::Pass || case.verifier.is_some_and(|it| it.instructions > COSTLY)
        };
        !self.is_a_setting || self.cells.iter().flatten().any(is_news)
    }
}
