//! The table of BPF programs by kernels, with what each has cost the verifier.

use std::collections::HashMap;

use super::program_row::Row;
use super::unseen;
use crate::text::one_line;
use crate::{Run, Status, Subtest};

pub struct ProgramTable<'a> {
    pub kernels: Vec<&'a str>,
    pub rows: Vec<Row<'a>>,
    /// What is wrong with objects as a whole: the object, the kernel and the reason.
    own_failures: Vec<(&'a str, &'a str, &'a str)>,
}

/// The verdict, the instructions and the states. What is not known is empty.
pub fn columns(cell: Option<&Subtest>) -> [String; 3] {
    let Some(case) = cell else { return Default::default() };
    let (instructions, states) =
        case.verifier.map(|it| (it.instructions.to_string(), it.states.to_string())).unzip();
    [case.status.word().into(), instructions.unwrap_or_default(), states.unwrap_or_default()]
}

impl<'a> ProgramTable<'a> {
    /// Each subtest of `runs` is a program.
    pub fn new(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let mut table = Self { kernels: Vec::new(), rows: Vec::new(), own_failures: Vec::new() };
        let mut places = HashMap::new();
        for run in runs {
            let known = table.kernels.iter().position(|kernel| *kernel == run.kernel.label());
            let column = known.unwrap_or(table.kernels.len());
            table.kernels.extend(known.is_none().then(|| run.kernel.label()));
            for test in run.tests.iter().filter(|test| test.status.is_failure() && !test.only_subtests_failed)
            {
                let own = test
                    .failures
                    .iter()
                    .find(|failure| failure.subtest.is_none())
                    .map(|failure| &failure.message);
                table.own_failures.extend(
                    own.or(test.reason.as_ref())
                        .map(|reason| (&test.name[..], run.kernel.label(), &reason[..])),
                );
            }
            // Two cases of an object may have one description.
            let mut repeats: HashMap<_, usize> = HashMap::new();
            for (test, case) in
                run.tests.iter().flat_map(|test| test.subtests.iter().map(move |case| (test, case)))
            {
                let repeat =
                    *repeats.entry((&test.name, &case.name)).and_modify(|count| *count += 1).or_default();
                let place =
                    *places.entry((&run.suite, &test.name, &case.name, repeat)).or_insert_with(|| {
                        let is_a_setting = test.has_as_setting(&case.name);
                        table.rows.push(Row {
                            object: &test.name,
                            program: &case.name,
                            is_a_setting,
                            cells: Vec::new(),
                        });
                        table.rows.len() - 1
                    });
                let cells = &mut table.rows[place].cells;
                cells.resize(cells.len().max(column + 1), None);
                cells[column] = Some(case);
            }
        }
        for row in &mut table.rows {
            row.cells.resize(table.kernels.len(), None);
        }
        table
    }

    /// Only the programs that have come before a verifier.
    pub fn of_verified(runs: &'a [Run]) -> Self {
        let is_verified = |case: &Subtest| case.verifier.is_some() || case.program.is_some();
        let mut table = Self::new(
            runs.iter().filter(|run| run.tests.iter().flat_map(|test| &test.subtests).any(is_verified)),
        );
        table.rows.retain(|row| row.cells.iter().flatten().any(|case| is_verified(case)));
        table
    }

    fn cases(&self, row: &Row<'a>) -> impl Iterator<Item = (&'a str, &'a Subtest)> {
        self.kernels.iter().zip(&row.cells).filter_map(|(kernel, cell)| Some((*kernel, (*cell)?)))
    }

    /// For a terminal. Below the table stand the reason for each program that has not passed, and the remarks.
    pub fn to_text(&self) -> String {
        let mut lines = vec![vec![String::new(); 2], vec!["object".into(), "program".into()]];
        for kernel in &self.kernels {
            lines[0].extend([one_line(kernel), String::new(), String::new()]);
            lines[1].extend(["verdict", "insns", "states"].map(String::from));
        }
        lines.iter_mut().for_each(|heading| heading.push(String::new()));
        for row in self.rows.iter().filter(|row| row.is_worth_a_line()) {
            let cells = row.cells.iter().flat_map(|cell| columns(*cell)).chain([row.remark()]);
            lines.push([one_line(row.object), one_line(row.program)].into_iter().chain(cells).collect());
        }
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
        let mut text = String::new();
        for line in &lines {
            let padded = line.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                let is_count = column > 2 && column % 3 != 2;
                if is_count { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") }
            });
            text += padded.collect::<String>().trim_end();
            text.push('\n');
        }
        for paragraph in [self.reasons(), self.remarks()].into_iter().filter(|lines| !lines.is_empty()) {
            text.extend(paragraph.iter().map(|line| format!("\n{}", one_line(line))));
            text.push('\n');
        }
        text.trim_end().into()
    }

    /// Each once, with all the kernels that it holds for.
    fn reasons(&self) -> Vec<String> {
        let mut all = Vec::from_iter(
            self.own_failures.iter().map(|&(object, kernel, reason)| (object.to_owned(), kernel, reason)),
        );
        for (place, row) in self.rows.iter().enumerate() {
            let settings =
                || self.rows[place + 1..].iter().take_while(|later| later.is_a_setting && !row.is_a_setting);
            for (kernel, case) in self.cases(row).filter(|(_, case)| case.status != Status::Pass) {
                let is_a_settings =
                    |(on, inner): (&str, &Subtest)| on == kernel && inner.reason == case.reason;
                if !settings().flat_map(|setting| self.cases(setting)).any(is_a_settings) {
                    all.push((row.name(), kernel, case.reason.as_deref().unwrap_or_default()));
                }
            }
        }
        let mut distinct: Vec<(String, Vec<&str>, &str)> = Vec::new();
        for (name, kernel, reason) in all {
            match distinct.iter_mut().rfind(|(known, _, its_reason)| *known == name && *its_reason == reason)
            {
                Some((_, kernels, _)) => kernels.push(kernel),
                None => distinct.push((name, vec![kernel], reason)),
            }
        }
        let sentence = |alike: &[(String, Vec<&str>, &str)]| {
            let (name, kernels, reason) = &alike[0];
            let others =
                if alike.len() > 1 { format!(" and {} more", alike.len() - 1) } else { String::new() };
            format!("{name}{others} on {}: {reason}", kernels.join(", "))
        };
        distinct.chunk_by(|a, b| (&a.1, a.2) == (&b.1, b.2)).map(sentence).collect()
    }

    /// Sentences on the lines that have cost most, and on those that were never verified.
    pub fn remarks(&self) -> Vec<String> {
        let costliest = self.rows.iter().filter_map(|row| {
            let firsts = self
                .cases(row)
                .filter_map(|(kernel, case)| Some((kernel, case.program.as_ref()?.costliest.first()?)));
            let (kernel, costly) = firsts.max_by_key(|(_, costly)| costly.instructions)?;
            Some(format!("{} on {kernel}: {} go to {}", row.name(), costly.share(), costly.line))
        });
        costliest.chain(unseen::sentences(&self.rows)).collect()
    }

    /// As RFC 4180 has it, with a line for each program on each kernel.
    pub fn to_csv(&self) -> String {
        let mut text =
            "object,program,kernel,verdict,instructions,states,reason,stack,lines,unseen,unattached\r\n"
                .to_owned();
        let number = |number: Option<usize>| number.map(|it| it.to_string()).unwrap_or_default();
        for row in &self.rows {
            for (kernel, case) in self.cases(row) {
                let loaded = case.program.as_ref().filter(|program| program.lines > 0);
                let unattached = case.program.as_ref().and_then(|program| program.unattached.as_deref());
                let cells = [
                    [row.object, row.program, kernel].map(csv_text).join(","),
                    columns(Some(case)).join(","),
                    csv_text(case.reason.as_deref().unwrap_or_default()),
                    number(case.verifier.and_then(|effort| Some(effort.stack? as usize))),
                    number(loaded.map(|program| program.lines as usize)),
                    number(loaded.map(|program| program.unseen.len())),
                    csv_text(unattached.unwrap_or_default()),
                ];
                text += &(cells.join(",") + "\r\n");
            }
        }
        text
    }
}

fn csv_text(text: &str) -> String {
    // A spreadsheet would take such a cell for a formula.
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", one_line(text).replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_program_has_one_row_and_its_name_stays_text() {
        let run = |kernel: &str, cases| {
            let kernel = json!({ "name": kernel, "spec": "", "release": "", "sha256": "" });
            let tests = json!([{ "name": "o", "status": "fail", "subtests": cases }]);
            serde_json::from_value::<Run>(json!({ "suite": "s", "kernel": kernel, "tests": tests })).unwrap()
        };
        let fine = json!({ "name": "p", "status": "pass", "verifier": { "instructions": 12, "states": 3 } });
        let odd = json!({ "name": "=a,\"b\"", "status": "fail", "reason": "no\nway" });
        let runs = [run("old", json!([fine])), run("new", json!([odd, fine]))];
        let table = ProgramTable::new(&runs);
        assert_eq!(
            table.to_text().lines().collect::<Vec<_>>(),
            [
                "                 old                     new",
                "object  program  verdict  insns  states  verdict  insns  states",
                "o       p        pass        12       3  pass        12       3",
                "o       =a,\"b\"                           fail",
                "",
                "o/=a,\"b\" on new: no\\nway",
            ]
        );
        assert!(table.to_csv().ends_with(
            "pass,12,3,\"\",,,,\"\"\r\n\"o\",\"'=a,\"\"b\"\"\",\"new\",fail,,,\"no\\nway\",,,,\"\"\r\n"
        ));
    }
}
