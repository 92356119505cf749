//! Hands what a program prints to its parser, a line at a time, and keeps the results that come back.

use std::process::ExitStatus;
use std::time::Instant;

use kernbed_results::Evidence;
use kernbed_vm::internal::{ReportId, text_of};

use crate::suite::{Parsed, Parser};

/// The middle of a longer line is kept as output, and not parsed.
const LONGEST_LINE: usize = 4096;
/// A verdict may stand at the end of a line that a test has left open.
const END_OF_LINE: usize = 1536;

/// An outermost result.
pub struct PrintedResult {
    pub evidence: Evidence,
    /// The kernel's reports that began since the result before it.
    pub reports: Vec<ReportId>,
}

/// What a line has come to.
pub enum PrintedLine {
    Nothing,
    Result(Box<PrintedResult>),
    /// It belongs to the result before it.
    Addition {
        line: String,
        reason: Option<String>,
    },
}

pub struct Printed {
    parser: Box<dyn Parser>,
    line: Vec<u8>,
    /// Of the result that is still to come.
    since: Instant,
    reports: Vec<ReportId>,
    /// While it is not, each result may be the one that a report belongs to.
    pub is_order_known: bool,
    count: u32,
}

impl Printed {
    pub fn new(parser: Box<dyn Parser>) -> Self {
        Self {
            parser,
            line: Vec::new(),
            since: Instant::now(),
            reports: Vec::new(),
            is_order_known: true,
            count: 0,
        }
    }

    pub fn kernel_report(&mut self, report: ReportId) {
        // So many differ only in a flood, which ends with the time limit.
        if self.reports.len() < 1000 {
            self.reports.push(report);
        }
    }

    /// Takes bytes of which only the last may end a line.
    pub fn push(&mut self, bytes: &[u8]) -> PrintedLine {
        self.line.extend(bytes);
        if self.line.len() > LONGEST_LINE {
            self.line.drain(LONGEST_LINE - END_OF_LINE..self.line.len() - END_OF_LINE);
        }
        if bytes.ends_with(b"\n") { self.end_line() } else { PrintedLine::Nothing }
    }

    /// Ends the line that has been begun, as at the end of the output.
    pub fn end_line(&mut self) -> PrintedLine {
        let line = text_of(&std::mem::take(&mut self.line));
        let mut evidence = match self.parser.line(line.trim_end_matches(['\r', '\n'])) {
            Parsed::Nothing => return PrintedLine::Nothing,
            Parsed::Addition { reason } => return PrintedLine::Addition { line, reason },
            Parsed::Result(evidence) => *evidence,
        };
        self.count += 1;
        evidence.number = self.count;
        evidence.duration = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let reports =
            if self.is_order_known { std::mem::take(&mut self.reports) } else { self.reports.clone() };
        PrintedLine::Result(PrintedResult { evidence, reports }.into())
    }

    /// What the parser makes of the whole, with the reports that no result has taken.
    pub fn finish(mut self, status: Option<ExitStatus>, kernel_log: &str) -> PrintedResult {
        self.parser.kernel_log(kernel_log);
        let mut evidence = self.parser.finish(status);
        for (subtest, number) in evidence.subtests.iter_mut().zip(self.count + 1..) {
            subtest.number = number;
        }
        PrintedResult { evidence, reports: self.reports }
    }
}
