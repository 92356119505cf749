//! The lines around a result: whose they are, and what they say of a failure.

use std::collections::VecDeque;

const MOST_LINES: usize = 200;
/// Of the output that one stream keeps for its failures.
const ROOM: usize = 16 << 20;
/// Only the kernel's programs print these, and they put their remarks first whatever version they name.
const KERNELS_OPENINGS: [&str; 3] = ["RUN ", "selftests: ", "timeout set to "];
/// Remarks that say no more than the result does.
const ROUTINE: [&str; 12] = [
    "OK ",
    "FAIL ",
    "Subtest: ",
    "Totals: ",
    "Starting ",
    "module: ",
    "PASSED: ",
    "FAILED: ",
    "[INFO]",
    "[NOTE]",
    "[OK]",
    "[RUN]",
];

/// Which result a line that starts with `#` belongs to.
#[derive(Clone, Copy, PartialEq)]
pub enum Belong {
    /// As in TAP.
    ToTheLast,
    /// As in KTAP and the kselftests.
    ToTheNext,
}

pub struct Remarks {
    pub belong: Belong,
    /// The lines that belong to the next result.
    lines: VecDeque<String>,
    kept_bytes: usize,
    /// The indentation of the block of YAML that is open.
    yaml: Option<usize>,
}

/// What a line that starts with `#` says.
fn remark_in(line: &str) -> Option<&str> {
    Some(line.trim_start().strip_prefix('#')?.trim_start_matches([' ', '\t', '#']).trim_end())
}

fn is_telling(remark: &&str) -> bool {
    !remark.is_empty() && !ROUTINE.iter().chain(&KERNELS_OPENINGS).any(|start| remark.starts_with(start))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Remarks {
    pub fn new(belong: Belong) -> Self {
        Self { belong, lines: VecDeque::new(), kept_bytes: 0, yaml: None }
    }

    /// Whether `line`, which follows a result, is YAML about it. Such a line is not TAP, whatever it looks like.
    pub fn is_yaml(&mut self, line: &str) -> bool {
        match self.yaml {
            None => self.yaml = (line.trim() == "---").then(|| indentation(line)).filter(|depth| *depth > 0),
            Some(depth) if line.trim() == "..." && indentation(line) == depth => {
                return self.yaml.take().is_some();
            }
            Some(depth) if indentation(line) < depth && !line.trim().is_empty() => self.yaml = None,
            Some(_) => {}
        }
        self.yaml.is_some()
    }

    pub fn is_in_yaml(&self) -> bool {
        self.yaml.is_some()
    }

    /// Whether `line`, which follows a result, is a remark on it.
    pub fn is_on_the_last(&mut self, line: &str) -> bool {
        let Some(remark) = remark_in(line) else { return false };
        self.note_opening(remark);
        self.belong == Belong::ToTheLast && !remark.starts_with("Subtest")
    }

    fn note_opening(&mut self, remark: &str) {
        if KERNELS_OPENINGS.iter().any(|start| remark.starts_with(start)) {
            self.belong = Belong::ToTheNext;
        }
    }

    /// Keeps a line for the next result.
    pub fn push(&mut self, line: &str) {
        self.note_opening(remark_in(line).unwrap_or_default());
        if self.lines.len() == MOST_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line.into());
    }

    /// What the lines that were kept say of why the next result has failed.
    pub fn reason(&self) -> Option<String> {
        let following = self.lines.iter().skip(1).map(|line| line.trim()).chain([""]);
        let assertion =
            self.lines.iter().zip(following).find_map(|(line, next)| assertion(remark_in(line)?, next));
        let last = || self.lines.iter().filter_map(|line| remark_in(line)).rfind(is_telling);
        assertion
            .or(last().filter(|_| self.belong == Belong::ToTheNext).map(Into::into))
            .map(|text| format!("{text:.300}"))
    }

    /// The lines that were kept, if there is still room for them.
    pub fn output(&mut self) -> String {
        let output: String = self.lines.iter().map(|line| format!("{line}\n")).collect();
        if self.has_room_for(&output) { output } else { String::new() }
    }

    pub fn has_room_for(&mut self, text: &str) -> bool {
        self.kept_bytes += text.len();
        self.kept_bytes < ROOM
    }

    pub fn clear(&mut self) {
        self.lines.clear();
    }
}

/// What a line after a result says of why that has failed.
pub fn reason_after(line: &str) -> Option<String> {
    let in_yaml =
        || Some(line.trim().strip_prefix("message:")?.trim_matches([' ', '"', '\'', '|', '>', '-']));
    let of_values = || Some(line.trim()).filter(|text| kernbed_results::is_a_detail(text));
    // So Node tells a test's own failure from that of its subtests.
    if line.trim().strip_prefix("failureType: ").is_some_and(|kind| !kind.contains("subtestsFailed")) {
        return Some(kernbed_results::NOT_OK.into());
    }
    // bats first says where, as in `(in test file a.bats, line 3)`, and then what has failed.
    let is_a_place = |text: &str| {
        let start =
            text.trim_end_matches([')', ',']).trim_end_matches(|letter: char| letter.is_ascii_digit());
        start.ends_with(", line ")
    };
    remark_in(line)
        .or_else(in_yaml)
        .or_else(of_values)
        .filter(|text| is_telling(text) && !is_a_place(text))
        .map(|text| format!("{text:.300}"))
}

/// As `FILE:LINE: what was expected`.
fn assertion(remark: &str, next_line: &str) -> Option<String> {
    // KUnit: `case: EXPECTATION FAILED at FILE:LINE`, and the rest on the next line.
    if let Some((_, place)) = remark.split_once("TION FAILED at ") {
        return Some(format!("{place}: {}", next_line.trim_end_matches(", but")));
    }
    // The kselftests' harness: `FILE:LINE:case:Expected …`
    let [file, line, _case, text] = remark.splitn(4, ':').collect::<Vec<_>>()[..] else { return None };
    (line.parse::<u32>().is_ok() && text.starts_with("Expected ")).then(|| format!("{file}:{line}: {text}"))
}
