//! The coverage of BPF programs and modules, as sentences and in the source.

use std::collections::BTreeMap;

use super::Overview;
use super::source::in_context;
use super::unreached::ranges;
use crate::lines::{Reach, SourceFile, SourceLine};
use crate::text::one_line;
use crate::{Coverage, Figure};

const MOST_FILES: usize = 20;
const WIDEST: usize = 240;

/// One for each file with lines that have not run, and then what the figure leaves out.
pub fn sentences(coverage: &Coverage) -> Vec<String> {
    let sentence = |(path, lines): (&String, &Vec<SourceLine>)| {
        let list = |reach: Reach| {
            let numbers =
                Vec::from_iter(lines.iter().filter(|line| line.reach == Some(reach)).map(|line| line.number));
            (!numbers.is_empty()).then(|| format!("; {}: {}", reach.words(), ranges(&numbers)))
        };
        let (Figure { ran, of, merged, .. }, lists) = (
            Figure::of(lines.iter()),
            [Reach::NeverRan, Reach::NeverVerified, Reach::NotCounted, Reach::Merged].map(list),
        );
        (ran < of || merged > 0).then(|| {
            format!("{path}: {ran} of {of} lines ran{}", lists.into_iter().flatten().collect::<String>())
        })
    };
    let mut all = Vec::from_iter(coverage.files.iter().filter_map(sentence));
    if all.len() > MOST_FILES {
        let more = all.split_off(MOST_FILES).len();
        all.push(format!("The report.html that --report-dir writes has {more} more such files."));
    }
    all.extend(coverage.remarks().into_iter().take(MOST_FILES));
    all.iter().map(|sentence| format!("{:.WIDEST$}", one_line(sentence))).collect()
}

/// Whole, where this machine has them.
pub(super) fn files(coverage: &Coverage) -> Vec<SourceFile> {
    let by_number =
        |lines: &[SourceLine]| BTreeMap::from_iter(lines.iter().map(|line| (line.number, line.clone())));
    coverage.files.iter().map(|(path, lines)| in_context(path, by_number(lines), u32::MAX)).collect()
}

impl Overview<'_> {
    /// That of each kernel alone, if there are several.
    pub(super) fn coverage_by_kernel(&self) -> Vec<(&str, Coverage)> {
        let of = |kernel: &&'_ str| {
            Coverage::sum(
                self.runs.iter().filter(|run| run.kernel.label() == *kernel).flat_map(|run| &run.coverage),
            )
        };
        let all = Vec::from_iter(self.kernels.iter().filter_map(|kernel| Some((*kernel, of(kernel)?))));
        if all.len() > 1 { all } else { Vec::new() }
    }

    pub(super) fn coverage_sentences(&self) -> Vec<String> {
        let by_kernel = self
            .coverage_by_kernel()
            .into_iter()
            .map(|(kernel, it)| one_line(&format!("On {kernel}, {}.", it.figure())));
        self.coverage.iter().flat_map(sentences).chain(by_kernel).collect()
    }
}
