//! The lines that TAP is made of.

use std::num::IntErrorKind;

use kernbed_results::{Cause, Evidence, NOT_OK};

/// `ok 1 - name # SKIP why`, of which all after the `ok` may be missing.
pub struct ResultLine {
    is_ok: bool,
    pub number: Option<usize>,
    name: String,
    /// What follows the `#`.
    comment: String,
    /// It is a failure that its program has foreseen.
    pub is_to_do: bool,
    /// `not ok … # SKIP` is a skip in KTAP and in the kselftests, and a failure in other TAP.
    pub may_skip_if_not_ok: bool,
}

impl ResultLine {
    pub fn parse(line: &str) -> Option<Self> {
        let (is_ok, rest) = match line.strip_prefix("not ok") {
            Some(rest) => (false, rest),
            None => (true, line.strip_prefix("ok")?),
        };
        let ends_a_word = |rest: &str| rest.is_empty() || rest.starts_with([' ', '\t']);
        if !ends_a_word(rest) {
            return None;
        }
        let after_digits = rest.trim_start().trim_start_matches(|letter: char| letter.is_ascii_digit());
        let (number, rest) = if ends_a_word(after_digits) {
            (rest[..rest.len() - after_digits.len()].trim().parse().ok(), after_digits)
        } else {
            (None, rest)
        };
        let start = start_of_comment(rest, is_ok);
        let (name, comment) = start.map_or((rest, ""), |start| (&rest[..start], &rest[start + " #".len()..]));
        // For `prove`, a failure's directive must follow its first `#`.
        let is_to_do = !is_ok
            && !name.replace("\\#", "").contains('#')
            && comment.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("TODO"));
        let name = name.trim();
        let name = name.strip_prefix("- ").unwrap_or(name).replace("\\#", "#");
        Some(Self { is_ok, number, name, comment: comment.trim().into(), is_to_do, may_skip_if_not_ok: true })
    }

    /// The directive's word, in capitals, and what follows it.
    fn directive(&self) -> (String, &str) {
        let (word, text) = self.comment.split_once(' ').unwrap_or((&self.comment, ""));
        (word.to_ascii_uppercase(), text.trim())
    }

    /// TAP lets the word go on, as in `Skipped:`. A failure must not be lost to
    /// a comment such as `skip_list is broken`.
    pub fn is_skip(&self) -> bool {
        let (word, _) = self.directive();
        if self.is_ok {
            word.starts_with("SKIP")
        } else {
            self.may_skip_if_not_ok && word.trim_end_matches(':') == "SKIP"
        }
    }

    /// `position` stands in for a name that is missing.
    pub fn name(&self, position: usize) -> String {
        let (word, text) = self.directive();
        // The kernel's C helper puts the name of such a test where the reason belongs.
        let has_name_there = self.is_skip() || word == "XFAIL" && self.is_ok;
        let name = if self.name.is_empty() && has_name_there { text } else { &self.name };
        if name.is_empty() { format!("test {position}") } else { format!("{name:.200}") }
    }

    /// What it says of a test that has these subtests.
    pub fn causes(&self, subtests: &[Evidence]) -> Vec<Cause> {
        let (word, text) = self.directive();
        // So kselftest's runner tells of a signal, which no subtest explains.
        let exit_code = self.comment.split_once("exit=").and_then(|(_, code)| code.parse::<u32>().ok());
        let was_killed = exit_code.is_some_and(|code| code > 128);
        let is_explained = || !was_killed && subtests.iter().any(|it| it.verdict().status.is_failure());
        if self.is_skip() {
            vec![Cause::Skip(reason_or_none(text))]
        } else if self.comment.starts_with("TIMEOUT") {
            vec![Cause::ReportedTimeout(format!("it timed out: {}", self.comment))]
        } else if self.comment.starts_with("ERROR") {
            vec![Cause::ReportedFailure(self.comment.clone())]
        } else if self.is_ok && word.trim_end_matches(':') == "XFAIL" {
            vec![Cause::Skip(format!("expected to fail: {}", reason_or_none(text)))]
        } else if self.is_ok {
            Vec::new()
        } else if self.is_to_do {
            vec![Cause::Skip(format!("to do: {}", reason_or_none(text)))]
        } else if is_explained() {
            Vec::new()
        } else {
            vec![Cause::ReportedFailure(format!("{NOT_OK} {}", self.comment).trim().into())]
        }
    }
}

/// The place of the ` #` that ends the name. Few programs escape a `#` in a name, as in `fixes #12`.
fn start_of_comment(rest: &str, is_ok: bool) -> Option<usize> {
    let starts = || rest.match_indices(" #").map(|(start, _)| (start, &rest[start + " #".len()..]));
    let is_directive = |text: &str| {
        let words: &[&str] = if is_ok { &["SKIP", "XFAIL", "TODO"] } else { &["SKIP", "TODO", "TIMEOUT"] };
        words.iter().any(|word| {
            text.trim_start().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })
    };
    let is_apart = |text: &str| text.is_empty() || text.starts_with([' ', '\t']);
    // A directive after another comment must not make a pass of a skip, nor a skip of a failure.
    let directive = starts().find(|(_, text)| is_ok && is_directive(text));
    directive
        .or_else(|| starts().find(|(_, text)| is_apart(text) || is_directive(text)))
        .map(|(start, _)| start)
}

/// `line` without the escape sequences that colour it.
pub fn uncoloured(line: &str) -> String {
    fn after_sequence(part: &str) -> &str {
        part.split_once(|letter: char| letter.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
    }
    // Each ends with its first letter, as do both `ESC [ 1 m` and `ESC ( B`.
    let mut parts = line.split('\x1b');
    parts.next().into_iter().chain(parts.map(after_sequence)).collect()
}

/// Whether `line` ends in a failure that other output has run into, as in `testing b... not ok 2 b`.
pub fn has_a_failure_inside(line: &str, may_skip_if_not_ok: bool) -> bool {
    let is_numbered = |rest: &str| rest.starts_with(|next: char| next.is_ascii_digit());
    let places =
        line.match_indices("not ok ").filter(|(start, found)| is_numbered(&line[start + found.len()..]));
    let fails = |result| {
        ResultLine { may_skip_if_not_ok, ..result }
            .causes(&[])
            .iter()
            .any(|cause| !matches!(cause, Cause::Skip(_)))
    };
    !line.trim_start().starts_with('#')
        && places.filter_map(|(start, _)| ResultLine::parse(&line[start..])).any(fails)
}

pub fn reason_or_none(text: &str) -> String {
    if text.is_empty() { "it gave no reason" } else { text }.into()
}

/// A line of TAP, without its indentation.
pub enum Line<'a> {
    Version,
    /// `pragma +strict` or `pragma -strict`.
    Strict(bool),
    Plan {
        count: usize,
        comment: &'a str,
    },
    BailOut(&'a str),
    Result(ResultLine),
}

impl<'a> Line<'a> {
    /// `None` for a remark, or whatever else a program prints.
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.starts_with("TAP version ") || text.starts_with("KTAP version ") {
            Some(Self::Version)
        } else if let Some(sign @ ("+" | "-")) =
            text.strip_prefix("pragma ").and_then(|it| it.strip_suffix("strict"))
        {
            Some(Self::Strict(sign == "+"))
        } else if let Some(plan) = text.strip_prefix("1..") {
            let (count, comment) = plan.split_once('#').unwrap_or((plan, ""));
            let count = match count.trim().parse::<usize>() {
                Err(error) if *error.kind() == IntErrorKind::PosOverflow => usize::MAX,
                count => count.ok()?,
            };
            Some(Self::Plan { count, comment })
        } else if let Some((_, reason)) =
            text.split_at_checked(9).filter(|(start, _)| start.eq_ignore_ascii_case("Bail out!"))
        {
            Some(Self::BailOut(reason.trim()))
        } else {
            ResultLine::parse(text).map(Self::Result)
        }
    }
}
