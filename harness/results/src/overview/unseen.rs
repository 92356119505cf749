//! The lines of BPF programs that no verifier has seen, as sentences and in their files.

use std::collections::BTreeMap;

use super::program_row::Row;
use super::source::in_context;
use super::unreached::ranges;
use crate::CodeLine;
use crate::lines::{Reach, SourceFile, SourceLine};

const MOST_SENTENCES: usize = 20;

/// As in `The verifier has seen 120 of 123 lines, under 4 settings besides the defaults.`
pub fn figure(rows: &[Row]) -> Option<String> {
    let counts = rows.iter().map(|row| row.unseen()).map(|(lines, unseen)| (lines, unseen.len()));
    let (lines, unseen) = counts.fold((0, 0), |sums, (lines, unseen)| (sums.0 + lines, sums.1 + unseen));
    let settings = match rows.iter().filter(|row| row.is_a_setting).count() {
        0 => String::new(),
        1 => ", under the defaults and 1 other setting".into(),
        count => format!(", under the defaults and {count} other settings"),
    };
    let others = match rows.iter().filter(|row| row.has_no_lines()).count() {
        0 => String::new(),
        count => {
            format!(" That leaves out the programs that have not loaded or have no table of lines: {count}.")
        }
    };
    (lines > 0).then(|| {
        format!("The verifier has seen {} of {lines} lines{settings}.{others}", lines.saturating_sub(unseen))
    })
}

/// One for each condition that hides lines of a file, and then the figure.
pub fn sentences(rows: &[Row]) -> Vec<String> {
    // Programs that have a function in common have its lines in common.
    let mut groups: BTreeMap<_, (Vec<&str>, Vec<u32>)> = BTreeMap::new();
    for row in rows {
        for unseen in row.unseen().1 {
            let (programs, numbers) =
                groups.entry((row.object, unseen.line.file_name(), &unseen.condition)).or_default();
            programs.extend((programs.last() != Some(&row.program)).then_some(row.program));
            numbers.push(unseen.line.number);
        }
    }
    let more = groups.len().saturating_sub(MOST_SENTENCES);
    let mut sentences = Vec::new();
    for ((object, file, condition), (programs, mut numbers)) in groups.into_iter().take(MOST_SENTENCES) {
        numbers.sort_unstable();
        numbers.dedup();
        let others =
            if programs.len() > 1 { format!(" and {} more", programs.len() - 1) } else { String::new() };
        let behind = condition.iter().map(|condition| format!(", behind {condition}")).collect::<String>();
        sentences.push(format!(
            "{object}/{}{others}: never verified: {file}:{}{behind}",
            programs[0],
            ranges(&numbers)
        ));
    }
    sentences.extend(
        (more > 0).then(|| format!("The report.html that --report-dir writes has {more} more such places.")),
    );
    sentences.extend(figure(rows));
    sentences
}

fn entry<'a, 'b>(
    files: &'a mut BTreeMap<&'b str, BTreeMap<u32, SourceLine>>,
    line: &'b CodeLine,
) -> &'a mut SourceLine {
    let plain = || SourceLine { number: line.number, text: line.text.clone(), ..SourceLine::default() };
    files.entry(&line.file).or_default().entry(line.number).or_insert_with(plain)
}

/// The files that have such lines, or the costliest lines of a program.
pub fn files(rows: &[Row]) -> Vec<SourceFile> {
    let mut files = BTreeMap::new();
    for row in rows {
        for unseen in row.unseen().1 {
            let line = entry(&mut files, &unseen.line);
            line.reach = Some(Reach::NeverVerified);
            if line.why.is_empty() {
                line.why = format!("in {}", row.name());
                line.why.extend(
                    unseen.condition.iter().map(|it| format!(", behind {}:{}", it.file_name(), it.number)),
                );
            }
            if let Some(condition) = &unseen.condition {
                entry(&mut files, condition);
            }
        }
        let all = row
            .cells
            .iter()
            .flatten()
            .filter_map(|case| case.program.as_ref())
            .map(|program| &program.costliest);
        for costly in all.max_by_key(|lines| lines.first().map(|it| it.instructions)).into_iter().flatten() {
            let line = entry(&mut files, &costly.line);
            if line.why.is_empty() {
                line.why = format!("{} in {}", costly.share(), row.name());
            }
        }
    }
    files.into_iter().map(|(path, lines)| in_context(path, lines, 3)).collect()
}
