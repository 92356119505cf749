//! Asks the preprocessor which branches of a file's `#if` lines a build has kept.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use kernbed_kernels::outline::Outline;
use kernbed_kernels::{KernelConfig, child};
use kernbed_messages::{Context, Result};

use super::compilations::{Compilation, path_in_tree};
use crate::diff::ChangedCode;

/// A branch that the configuration rules out is looked for in this many of the files that include its header.
const FEW: usize = 4;
/// Flags that start so would have it write a file, or leave out the marks that tell the lines.
const UNWANTED: [&str; 6] = ["-Wp,-M", "-ftest-coverage", "-fprofile-", "-fdisable-", "-P", "-S"];

pub struct Preprocessor<'a> {
    pub dir: &'a Path,
    pub tree: &'a Path,
    pub config: &'a KernelConfig,
}

impl Preprocessor<'_> {
    /// Enough of the lines of `path` that its `readers` have kept to tell which of the changed ones they have.
    /// `None` if there is no need to ask, or none of them has a preprocessor.
    pub fn kept_lines(
        &self,
        path: &str,
        code: &ChangedCode,
        readers: &[Compilation],
    ) -> Result<Option<BTreeSet<u32>>> {
        let outline = &code.outline;
        let mut missing: BTreeSet<_> =
            code.places().flat_map(|it| outline.enclosing(outline.line(it).region)).collect();
        missing.retain(|region| *region != 0 && outline.regions[*region].is_traceable);
        let mut kept: Option<BTreeSet<u32>> = None;
        for (tried, command) in readers.iter().filter_map(Compilation::command).enumerate() {
            let is_ruled_out =
                |region: &usize| outline.condition_of(*region).is_some_and(|it| !it.holds(self.config));
            if missing.is_empty() || tried >= FEW && missing.iter().all(is_ruled_out) {
                break;
            }
            let kept = kept.get_or_insert_default();
            kept.extend(lines_of(path, self.tree, &self.run(&command)?));
            missing = &missing - &kept_regions(outline, kept);
        }
        Ok(kept)
    }

    fn run(&self, words: &[String]) -> Result<String> {
        let mut command = Command::new(&words[0]);
        for pair in words.windows(2) {
            let is_the_output = pair.contains(&"-o".to_owned());
            if !is_the_output && pair[1] != "-c" && !UNWANTED.iter().any(|start| pair[1].starts_with(start)) {
                command.arg(&pair[1]);
            }
        }
        // With the last two, a line that only defines or includes something shows too.
        command.args(["-w", "-E", "-dD", "-dI"]).current_dir(self.dir);
        child::run(command, || {}).cannot("find out which lines were compiled")
    }
}

/// Those that have one of the `kept` lines, or a region that has.
pub fn kept_regions(outline: &Outline, kept: &BTreeSet<u32>) -> BTreeSet<usize> {
    let with_code = kept.iter().map(|number| outline.line(*number)).filter(|line| line.is_code());
    with_code.flat_map(|line| outline.enclosing(line.region)).collect()
}

/// The lines of `path` from which the preprocessor's `output` has something.
fn lines_of(path: &str, tree: &Path, output: &str) -> Vec<u32> {
    let (mut lines, mut next) = (Vec::new(), None::<u32>);
    for line in output.lines() {
        let mark = line.strip_prefix("# ").and_then(|rest| rest.split_once(" \""));
        if let Some((number, rest)) = mark.and_then(|(number, rest)| Some((number.parse().ok()?, rest))) {
            let file = rest.split('"').next().unwrap_or_default();
            next = Some(number).filter(|_| path_in_tree(file, tree).as_deref() == Some(path));
        } else if let Some(number) = &mut next {
            lines.extend((!line.trim().is_empty()).then_some(*number));
            *number = number.saturating_add(1);
        }
    }
    lines
}
