//! Puts the lines that a program's own table of lines quotes among their neighbours.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::lines::{Hunk, SourceFile, SourceLine};
use crate::text;

/// A guest has named the file, and reports get published. So nothing is read but source below the working directory.
const ENDINGS: [&str; 3] = ["c", "h", "rs"];

/// The text of the file at `path`, if this machine has the very one of which these lines are `known`.
pub fn text_of<'a>(path: &str, known: impl IntoIterator<Item = &'a SourceLine>) -> Option<String> {
    let is_in_the_project = |real: &Path| std::env::current_dir().is_ok_and(|here| real.starts_with(here));
    let is_source =
        |real: &PathBuf| real.is_file() && ENDINGS.iter().any(|it| real.extension() == Some(it.as_ref()));
    let file =
        Path::new(path).canonicalize().ok().filter(|real| is_source(real) && is_in_the_project(real))?;
    let content = text::read(&file).ok()?;
    let on_disk: BTreeMap<u32, &str> = (1..).zip(content.lines()).collect();
    let is_same = |line: &SourceLine| {
        on_disk.get(&line.number).is_some_and(|text| text.trim().starts_with(line.text.trim()))
    };
    known.into_iter().all(is_same).then_some(content)
}

/// The `known` lines of a file, and `distance` lines around each if this machine has that very file.
pub(super) fn in_context(path: &str, mut known: BTreeMap<u32, SourceLine>, distance: u32) -> SourceFile {
    if let Some(content) = text_of(path, known.values()) {
        let is_near = |number: u32| {
            known.range(number.saturating_sub(distance)..=number.saturating_add(distance)).next().is_some()
        };
        for (number, text) in
            Vec::from_iter((1..).zip(content.lines()).filter(|(number, _)| is_near(*number)))
        {
            known.entry(number).or_insert(SourceLine { number, ..SourceLine::default() }).text = text.into();
        }
    }
    let lines = Vec::from_iter(known.into_values());
    let hunks = lines
        .chunk_by(|a, b| a.number + 1 == b.number)
        .map(|lines| Hunk { header: format!("from line {}", lines[0].number), lines: lines.into() });
    SourceFile { path: path.into(), hunks: hunks.collect() }
}
