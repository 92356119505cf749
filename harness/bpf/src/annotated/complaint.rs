//! Says why a program has not loaded: what the verifier has objected to and where, or what else has failed.

use kernbed_agent::{AnnotatedObject, Result};
use nix::errno::Errno;

use super::libbpf::SourceLine;
use super::load::Load;
use super::pattern::{Mismatch, excerpt};
use super::target;

/// The lines with which every log ends.
const COUNTS: [&str; 4] = ["processed ", "verification time ", "stack depth ", "subprog "];

/// So many are shown of the log of a real program.
const LAST_LINES: usize = 8;

pub struct Complaint<'a> {
    pub text: String,
    pub source: Option<&'a SourceLine>,
}

/// The number in a line such as `12: (79) r1 = *(u64 *)(r0 +0)`. libbpf rewrites some as `12: <invalid …>`.
pub fn instruction_in(line: &str) -> Option<u32> {
    let (number, rest) = line.split_once(':')?;
    number.parse().ok().filter(|_| rest.starts_with(" (") || rest.starts_with(" <"))
}

/// The line that an instruction was compiled from.
pub fn line_of(instruction: u32, source: &[SourceLine]) -> Option<&SourceLine> {
    source[..source.partition_point(|line| line.instruction <= instruction)]
        .iter()
        .rfind(|line| line.line > 0)
}

/// From Linux 7.3 on, a long report follows the complaint.
fn before_the_report(log: &str) -> &str {
    log.rsplit_once("\nVerification failed: ").map_or(log, |(before, _)| before)
}

impl<'a> Complaint<'a> {
    /// It is what follows the last instruction in the log.
    pub fn find(log: &str, source: &'a [SourceLine]) -> Option<Self> {
        let from_the_end = before_the_report(log).lines().rev().map(str::trim);
        let is_trace = |line: &str| {
            line.starts_with("; ")
                || line.split_once(": ").is_some_and(|(start, _)| start.parse::<u32>().is_ok())
        };
        let words = from_the_end
            .clone()
            .filter(|line| !line.is_empty() && !COUNTS.iter().any(|start| line.starts_with(start)));
        let mut said: Vec<_> = words.take_while(|line| !is_trace(line)).take(3).collect();
        said.reverse();
        let source = from_the_end.clone().find_map(instruction_in).and_then(|last| line_of(last, source));
        (!said.is_empty()).then(|| Self { text: format!("{:.400}", said.join("; ")), source })
    }
}

impl std::fmt::Display for Complaint<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)?;
        let Some(SourceLine { file, line, text, .. }) = self.source else { return Ok(()) };
        write!(f, ", at {}:{line}", file.rsplit('/').next().unwrap_or(file))?;
        if text.trim().is_empty() { Ok(()) } else { write!(f, ": {:.200}", text.trim()) }
    }
}

/// The end of the verifier's log, or else what libbpf has said.
pub fn details(load: &Load) -> String {
    if load.log.is_empty() {
        excerpt(&load.chatter)
    } else {
        format!("the verifier's log:\n{}", excerpt(&load.log))
    }
}

/// The first thing that libbpf has found wrong.
pub fn cause_in(chatter: &str) -> &str {
    let is_an_aside = |line: &str| {
        // libbpf goes on without BTF where it may, so that is seldom the cause.
        ["BTF loading error", "Error loading .BTF", "elf: skipping"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let mut said = chatter.lines().map(|line| line.trim_start_matches("libbpf: "));
    said.clone().find(|line| !is_an_aside(line)).or(said.next()).unwrap_or_default()
}

/// For a `load` that has failed with `errno`, and should not have. The error is a skip.
pub fn explain(load: &Load, errno: Errno, settings: &AnnotatedObject) -> Result<Mismatch> {
    if !load.was_refused() {
        if let Some(summary) =
            target::explain_failure(&load.program(), settings.targets.get(&load.program), errno)?
        {
            return Ok(Mismatch { summary, details: String::new() });
        }

        let cause = cause_in(&load.chatter);
        let colon = if cause.is_empty() { "" } else { ": " };
        let summary = format!(
            "the load failed, and not by the verifier's refusal of this program ({errno:?}){colon}{cause:.300}"
        );
        return Ok(Mismatch { summary, details: excerpt(&load.chatter) });
    }
    let complaint = Complaint::find(&load.log, &load.source);
    let mut summary = summary(errno, complaint.as_ref());
    if let Some(number) = complaint.and_then(|complaint| unknown_helper(&complaint.text))
        && let Some(helper) = settings.plans.get(&load.program).and_then(|plan| plan.helpers.get(&number))
    {
        summary += &format!(" (helper {number} is {helper})");
    }
    Ok(Mismatch {
        summary,
        details: if settings.plans.is_empty() { details(load) } else { end_of(&load.log) },
    })
}

pub fn summary(errno: Errno, complaint: Option<&Complaint>) -> String {
    let complaint = complaint.map(|complaint| format!(": {complaint}")).unwrap_or_default();
    format!("the program must load, and was refused ({errno:?}){complaint}")
}

/// What is shown of the log of a real program.
pub fn end_of(log: &str) -> String {
    let end = Vec::from_iter(
        before_the_report(log).lines().rev().take(LAST_LINES).map(|line| format!("  {line}\n")),
    );
    end.into_iter().chain(["the end of the verifier's log:\n".into()]).rev().collect()
}

/// The number in `invalid func unknown#189`.
fn unknown_helper(complaint: &str) -> Option<u32> {
    complaint.split_once("unknown#")?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
