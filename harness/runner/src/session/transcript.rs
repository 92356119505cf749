//! Collects the evidence about one test from its agent's stream. It gives no verdict.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Instant;

use kernbed_protocol::{Ending, Piece, Record, TestEnd};
use kernbed_results::{
    Cause, CostlyLine, Effort, Event, Evidence, Failure, MAX_FAILURES, MAX_SUBTESTS, TOO_MANY_SUBTESTS,
    UnseenLine,
};
use kernbed_vm::internal::{Excerpt, Findings, ReportId};

use super::attempt::{Attempt, ReportedTest};
use super::backtrace;
use super::printed::{Printed, PrintedLine, PrintedResult};
use super::snapshots::PendingSnapshot;
use super::subtests::Subtests;
use crate::plan::{Job, Plan};
use crate::suite::Parser;

const MAX_OUTPUT_BYTES: usize = 256 << 10;
/// Once the tests that one program reports have printed this much, little is kept of each further one.
const ROOM_FOR_REPORTED_OUTPUT: usize = 24 << 20;
const MAX_LATE_OUTPUT_BYTES: usize = 1 << 10;
/// An honest agent sends less.
const MAX_PACKET_BYTES: usize = 64 << 20;
/// Of the leaks and the stray processes of a test, each.
const MAX_LISTED: usize = 100;

pub struct Transcript<'a> {
    plan: &'a Plan,
    job: &'a Job,
    order_id: u32,
    emit: &'a dyn Fn(Event),
    start: Instant,
    test: Evidence,
    /// Since the last test that the program has reported, if it reports tests.
    output: Excerpt,
    is_mid_line: bool,
    /// If the results are in what the test prints.
    printed: Option<Printed>,
    reported: Vec<PrintedResult>,
    reported_bytes: usize,
    subtests: Subtests,
    subtests_seen: Vec<(String, u32)>,
    failures_heard: u32,
    skip: Option<String>,
    strays: Vec<String>,
    snapshot: Option<PendingSnapshot>,
    packets: Vec<u8>,
    has_injected: bool,
    is_stuck: bool,
    end: Option<TestEnd>,
}

impl<'a> Transcript<'a> {
    pub fn new(
        plan: &'a Plan,
        job: &'a Job,
        order_id: u32,
        parser: Option<Box<dyn Parser>>,
        emit: &'a dyn Fn(Event),
    ) -> Self {
        Self {
            plan,
            job,
            order_id,
            emit,
            start: Instant::now(),
            test: job.blank_evidence(),
            output: Excerpt::new(MAX_OUTPUT_BYTES),
            is_mid_line: false,
            printed: parser.map(Printed::new),
            reported: Vec::new(),
            reported_bytes: 0,
            subtests: Subtests::default(),
            subtests_seen: Vec::new(),
            failures_heard: 0,
            skip: None,
            strays: Vec::new(),
            snapshot: None,
            packets: Vec::new(),
            has_injected: false,
            is_stuck: false,
            end: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn has_room_for_packets(&self) -> bool {
        self.packets.len() < MAX_PACKET_BYTES
    }

    pub fn kernel_report(&mut self, report: ReportId) {
        if let Some(printed) = &mut self.printed {
            printed.kernel_report(report);
        }
    }

    pub fn set_order_is_known(&mut self, is_known: bool) {
        if let Some(printed) = &mut self.printed {
            printed.is_order_known = is_known;
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.output.push(bytes);
        self.is_mid_line = !bytes.ends_with(b"\n");
        if !self.plan.options.policy.captures() {
            (self.emit)(Event::Output { index: self.job.index, bytes: bytes.to_vec() });
        }
    }

    /// Adds lines of our own to the output.
    pub fn note(&mut self, text: &str) {
        if !text.is_empty() {
            let gap = if self.is_mid_line { "\n" } else { "" };
            self.write(format!("{gap}{}\n", text.trim_end()).as_bytes());
        }
    }

    /// Fails the test for something that is none of its own doing, once.
    fn cannot_record(&mut self, why: &str) {
        let cause = Cause::Harness(why.into());
        if !self.test.causes.contains(&cause) {
            self.test.causes.push(cause);
        }
    }

    pub fn take(&mut self, piece: Piece) {
        match piece {
            Piece::Output(bytes) if self.printed.is_none() => self.write(&bytes),
            Piece::Output(bytes) => {
                for part in bytes.split_inclusive(|byte| *byte == b'\n') {
                    self.write(part);
                    let line = self.printed.as_mut().map(|printed| printed.push(part));
                    self.take_printed(line);
                }
            }
            Piece::Record(record) => self.take_record(record),
            Piece::Garbled => self.cannot_record("its agent sent a record that cannot be read"),
        }
    }

    fn take_printed(&mut self, line: Option<PrintedLine>) {
        match line {
            Some(PrintedLine::Result(result)) => self.take_result(*result),
            Some(PrintedLine::Addition { line, reason }) => self.add_to_last_result(line, reason),
            Some(PrintedLine::Nothing) | None => {}
        }
    }

    fn add_to_last_result(&mut self, line: String, reason: Option<String>) {
        let (evidence, line) = match (self.reported.last_mut(), self.test.subtests.last_mut()) {
            (Some(test), _) => (&mut test.evidence, self.output.take()),
            (None, Some(subtest)) if subtest.has_complained() => (subtest, line),
            (None, _) => return,
        };
        if let Some(reason) = reason {
            evidence.explain_failure(&reason);
        }
        if evidence.output.len() < MAX_OUTPUT_BYTES && self.reported_bytes < ROOM_FOR_REPORTED_OUTPUT {
            self.reported_bytes += line.len();
            evidence.output += &line;
        }
    }

    fn take_result(&mut self, mut result: PrintedResult) {
        if self.reported.len() + self.test.subtests.len() >= MAX_SUBTESTS {
            return self.test.add_if_first_of_kind(Cause::PastLimit(TOO_MANY_SUBTESTS));
        }
        if !self.plan.suite.adapter.reports_tests() {
            return self.test.subtests.push(result.evidence);
        }
        result.evidence.output = self.output.take();
        self.reported_bytes += result.evidence.output.len();
        if self.reported_bytes > ROOM_FOR_REPORTED_OUTPUT {
            self.output = Excerpt::new(MAX_LATE_OUTPUT_BYTES);
        }
        let index = self.job.index;
        if !result.reports.is_empty() {
            // What a report means for the test is known only once the program has ended.
            let mut suspected = result.evidence.clone();
            suspected.causes.push(Cause::SuspectedOfFault("its report is still to be read".into()));
            (self.emit)(Event::Reported { index, test: suspected.to_test().into() });
        } else if self.plan.options.selection.includes(&result.evidence.name, None) {
            (self.emit)(Event::Reported { index, test: result.evidence.to_test().into() });
        }
        self.reported.push(result);
    }

    fn take_record(&mut self, record: Record) {
        if !matches!(record, Record::SnapshotData(_)) {
            self.store_snapshot();
        }
        match record {
            Record::Failure { subtest, thread, file, line, message } => {
                self.add_failure(subtest, thread, &file, line, message);
            }
            Record::SubtestStart { .. } | Record::SubtestLeftOut { .. }
                if self.subtests_seen.len() >= MAX_SUBTESTS =>
            {
                self.test.add_if_first_of_kind(Cause::PastLimit(TOO_MANY_SUBTESTS));
            }
            Record::SubtestStart { id, outer, number, newest_thread, name } => {
                let whole_name = self.subtests.begin(id, outer, number, newest_thread, &name);
                self.subtests_seen.push((whole_name, number));
            }
            Record::SubtestLeftOut { number, name } => self.subtests_seen.push((name, number)),
            Record::SubtestEnd { id, failures, skip } => self.subtests.end(id, failures, skip),
            Record::Verified { subtest, instructions, states, stack } => {
                self.subtests.set_effort(subtest, Effort { instructions, states, stack })
            }
            Record::Program { subtest, lines, unattached } => {
                if let Some(program) = self.subtests.program(subtest) {
                    (program.lines, program.unattached) = (lines, unattached);
                }
            }
            Record::Unseen { subtest, line, condition } => {
                if let Some(program) =
                    self.subtests.program(subtest).filter(|it| it.unseen.len() < MAX_SUBTESTS)
                {
                    program
                        .unseen
                        .push(UnseenLine { line: line.into(), condition: condition.map(Into::into) });
                }
            }
            Record::Costly { subtest, instructions, traced, line } => {
                if let Some(program) =
                    self.subtests.program(subtest).filter(|it| it.costliest.len() < MAX_LISTED)
                {
                    program.costliest.push(CostlyLine { line: line.into(), instructions, traced });
                }
            }
            Record::Skip { reason } => self.skip = Some(reason),
            Record::Backtrace { frames } => self.note(&backtrace::render(&frames, self.plan)),
            Record::Stray { name } if self.strays.len() < MAX_LISTED => self.strays.push(name),
            Record::Leak { what } if self.test.leaks.len() < MAX_LISTED => self.test.leaks.push(what),
            Record::Snapshot { path } => self.snapshot = Some(PendingSnapshot::new(path)),
            Record::SnapshotData(bytes) => {
                if let Some(snapshot) = &mut self.snapshot {
                    snapshot.push(&bytes);
                }
            }
            Record::Packets(bytes) if self.has_room_for_packets() => self.packets.extend(bytes),
            Record::End(end) if end.id != self.order_id => {
                self.cannot_record("its agent sent the end of another test")
            }
            Record::End(end) => self.end = Some(end),
            Record::Injected => self.has_injected = true,
            Record::Stuck => self.is_stuck = true,
            Record::Packets(_)
            | Record::Stray { .. }
            | Record::Leak { .. }
            | Record::Hello { .. }
            | Record::Settled => {}
        }
    }

    fn add_failure(&mut self, subtest: u32, thread: u32, file: &str, line: u32, message: String) {
        let relative = Path::new(file).strip_prefix(&self.plan.suite.root).ok().and_then(Path::to_str);
        let file = relative.unwrap_or(file);
        let owner = self.subtests.fail(subtest, thread, &message);
        let inside = owner.subtest.as_ref().map(|name| format!("[{name}] ")).unwrap_or_default();
        let place = if file.is_empty() { String::new() } else { format!("  at {file}:{line}") };
        self.note(&format!("FAIL {inside}{message}{place}"));

        self.failures_heard = self.failures_heard.saturating_add(1);
        if owner.is_the_tests_own {
            self.test.add_if_first_of_kind(Cause::Assertion(message.clone()));
        } else {
            self.test.add_if_first_of_kind(Cause::SubtestFailed(message.clone()));
        }
        if self.test.failures.len() < MAX_FAILURES {
            self.test.failures.push(Failure { message, file: file.into(), line, subtest: owner.subtest });
        }
    }

    fn store_snapshot(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        let path = snapshot.path().display();
        match snapshot.store(&self.plan.suite) {
            Ok(()) => self.note(&format!("new snapshot for `cargo insta review`: {path}")),
            Err(cause) => self.cannot_record(&format!("cannot bring {path} to the host: {cause}")),
        }
    }

    /// `cut_short_by` is what came between, if the agent never said that the test had ended.
    pub fn finish(mut self, cut_short_by: Option<Cause>, findings: Findings) -> Attempt {
        self.test.causes.extend(cut_short_by);
        if let Some(end) = self.end {
            if end.status.is_none() {
                self.test.causes.push(Cause::TimeLimit(self.plan.time_limit(self.job).unwrap_or_default()));
            }
            if end.failures > self.failures_heard {
                self.test.causes.push(Cause::UnheardAssertion);
            }
        }
        let later_reports = if self.printed.is_some() {
            self.finish_program(&findings.log)
        } else {
            self.finish_own_test();
            Vec::new()
        };
        let wanted_subtests = self.job.subtests.is_narrowed() || !self.subtests_seen.is_empty();
        if self.test.subtests.is_empty() && wanted_subtests {
            self.test.causes.push(Cause::NoSubtestSelected);
        }
        self.test.duration = self.end.map_or(self.start.elapsed(), |end| end.duration);
        self.test.output = self.output.take();
        self.test.kernel_log = findings.log;

        let titles = |reports: &[ReportId]| -> HashSet<_> {
            reports.iter().filter_map(|report| findings.titles.get(report).cloned()).collect()
        };
        let reported = self.reported.into_iter();
        Attempt {
            reported: reported
                .map(|it| ReportedTest { titles: titles(&it.reports), evidence: it.evidence })
                .collect(),
            later_titles: titles(&later_reports),
            faults: findings.faults,
            subtests_seen: self.subtests_seen,
            has_ended_well: self.end.and_then(|end| end.status).is_some_and(|status| status.success()),
            has_injected: self.has_injected,
            is_stuck: self.is_stuck,
            packets: self.packets,
            ..Attempt::new(self.test)
        }
    }

    /// For a test whose results came as records.
    fn finish_own_test(&mut self) {
        self.test.subtests = std::mem::take(&mut self.subtests).into_tree();
        let Some(TestEnd { status: Some(status), ending, .. }) = self.end else { return };
        let causes = &mut self.test.causes;
        if let Some(signal) = status.signal() {
            causes.push(crate::causes::killed_by(signal));
        } else if ending == Ending::Unfinished || !status.success() {
            causes.push(Cause::EarlyExit(status.code().unwrap_or(0)));
        } else {
            causes.push(Cause::Finished);
        }
        if ending == Ending::Skipped || self.skip.is_some() {
            causes.push(Cause::Skip(self.skip.take().unwrap_or_else(|| "no reason arrived".into())));
        }
        if !self.strays.is_empty() {
            causes.push(Cause::Strays(std::mem::take(&mut self.strays)));
        }
    }

    /// For a test whose results were printed. Returns the kernel's reports that came after the last of them.
    fn finish_program(&mut self, kernel_log: &str) -> Vec<ReportId> {
        let status = self.end.and_then(|end| end.status);
        // The agent's child returns only if it could not start the program.
        if self.end.is_some_and(|end| end.ending == Ending::Returned) {
            let why = self.test.failures.first().map(|failure| failure.message.clone());
            self.test.causes.push(Cause::CannotStart(why.unwrap_or_default()));
        }
        // A line that was cut off, as before its `# SKIP`, is no result.
        if status.is_some_and(|status| status.code().is_some()) {
            let last = self.printed.as_mut().map(Printed::end_line);
            self.take_printed(last);
        }
        let Some(printed) = self.printed.take() else { return Vec::new() };
        let PrintedResult { evidence: whole, reports } = printed.finish(status, kernel_log);
        self.test.causes.extend(whole.causes);
        self.test.subtests.extend(whole.subtests);
        // The program may have run subtests that it was not asked to.
        let filter = &self.job.subtests;
        self.subtests_seen = self.test.subtest_names();
        self.test.set_aside_subtests(&|name, number, is_inner| filter.allows(name, number, is_inner));
        reports
    }
}
