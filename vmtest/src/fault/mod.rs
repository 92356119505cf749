//! Finds the kernel's reports of its own faults in its log.

mod headline;
mod silent;
#[cfg(test)]
mod tests;
mod title;
mod unmarked;

use std::collections::{HashMap, HashSet};
use std::fmt;

use kernbed_kernels::arch::{Arch, ReportWording};

use crate::wire::LOG_END_OF_BOOT;

pub use self::headline::Severity;
use self::headline::{Class, Headline};
use self::silent::{Sign, StrayDumps};
use self::title::Titles;
use crate::excerpt::Excerpt;
use crate::kmsg::Line;

const MAX_FAULTS: usize = 32;
/// So many reports are told apart by their ids.
const MAX_REPORTS: usize = 10_000;
const MAX_REPORT_LINES: usize = 1000;
const MAX_LOG_BYTES: usize = 256 << 10;
/// A line that comes this long after the one before belongs to no report that is open.
const REPORT_GAP_MICROS: u64 = 1_000_000;

/// A warning, oops, lock-up, sanitizer report or panic of the guest's kernel, or its sudden end.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    title: String,
    former_title: Option<String>,
    report: String,
    severity: Severity,
    is_of_the_boot: bool,
}

impl Fault {
    pub(crate) fn rewrite_report(&mut self, rewrite: impl FnOnce(&str) -> String) {
        self.report = rewrite(&self.report);
    }

    /// One line that is the same each time the fault happens, such as `WARNING in tcp_close`.
    /// It holds no address, process id or line number.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// What the first release called it, where that differs.
    #[doc(hidden)]
    pub fn former_title(&self) -> Option<&str> {
        self.former_title.as_deref()
    }

    /// The kernel's whole report.
    pub fn report(&self) -> &str {
        &self.report
    }

    /// An end of the kernel that was seen from outside, with no report of its own.
    #[doc(hidden)]
    pub fn observed(title: &str, report: String) -> Self {
        Self {
            title: title.into(),
            former_title: None,
            report,
            severity: Severity::LockUp,
            is_of_the_boot: false,
        }
    }

    #[doc(hidden)]
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// Whether it has come about before any command, whenever it was reported.
    #[doc(hidden)]
    pub fn is_of_the_boot(&self) -> bool {
        self.is_of_the_boot
    }

    fn lay_on_the_boot(&mut self) {
        self.report.insert_str(0, "(while booting)\n");
        self.is_of_the_boot = true;
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel fault: {}", self.title)?;
        self.report.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

/// Tells one report from the others of its kernel, also from those with the same title.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct ReportId(u32);

/// What the kernel said over some stretch of time.
#[derive(Debug, Default)]
pub struct Findings {
    /// Its lines, the middle cut if they are many.
    pub log: String,
    /// The reports among them that are not allowed.
    pub faults: Vec<Fault>,
    /// The title that each report has turned out to have.
    pub titles: HashMap<ReportId, String>,
    /// For the user, of what may be a fault.
    pub notes: Vec<String>,
}

struct Report {
    headline: Headline,
    /// Where in `lines` the headline is.
    start: usize,
    lines: Vec<Line>,
    /// The end marker was seen. An oops goes on for a few lines after it.
    marked_end: bool,
}

impl Report {
    /// Some notices start with `WARNING:` too. lockdep's reports and the like come with a stack.
    fn is_only_a_notice(&self) -> bool {
        self.headline.class == Class::WordedWarning
            && self.lines.iter().all(|line| !line.text.contains("+0x"))
    }

    fn explains(&self, sign: Sign) -> bool {
        !self.is_only_a_notice() && sign.comes_with(&self.headline, &self.lines)
    }
}

/// Reads a log line by line, in bounded memory.
pub struct Scanner {
    wording: &'static ReportWording,
    allowed: Vec<String>,
    booted: bool,
    /// What was allocated by then and has leaked is the boot's.
    jiffies_at_boot: u64,
    log: Excerpt,
    /// The lines since `cut here`, which say why the report that follows was made.
    preface: Vec<Line>,
    open: Option<Report>,
    faults: Vec<Fault>,
    /// Those that nobody has been shown yet.
    fresh: Vec<Fault>,
    /// kmemleak has reported an object, and has not yet given the count that includes it.
    is_count_of_leaks_due: bool,
    newest_report: ReportId,
    titles: HashMap<ReportId, String>,
    last_micros: u64,
    /// The signs that the reports so far account for.
    explained: HashSet<Sign>,
    stray_dumps: StrayDumps,
    /// The first that was not allowed, also once it has been taken.
    first_fault: Option<Fault>,
}

impl Scanner {
    /// `allowed` holds parts of the titles to pass over.
    pub fn new(arch: &'static Arch, allowed: &[String]) -> Self {
        let allowed = allowed.iter().map(|text| text.trim().to_owned()).collect();
        let log = Excerpt::new(MAX_LOG_BYTES);
        Self {
            wording: &arch.reports,
            allowed,
            booted: false,
            jiffies_at_boot: 0,
            log,
            preface: Vec::new(),
            open: None,
            faults: Vec::new(),
            fresh: Vec::new(),
            is_count_of_leaks_due: false,
            newest_report: ReportId::default(),
            titles: HashMap::new(),
            last_micros: 0,
            explained: HashSet::new(),
            stray_dumps: StrayDumps::default(),
            first_fault: None,
        }
    }

    /// Ends the boot: its log is dropped, its faults are kept, and a boot banner is now a fault.
    pub fn booted(&mut self) {
        self.close();
        self.log.take();
        self.stray_dumps.take_notes();
        self.booted = true;
        self.faults.iter_mut().for_each(Fault::lay_on_the_boot);
    }

    /// Returns the severity of the report that `line` starts, if it starts one.
    pub fn push(&mut self, line: Line) -> Option<Severity> {
        if let Some(sign) = Sign::of(&line) {
            return self.take_sign(sign);
        }
        if let Some(jiffies) = line.kernel_level().and(line.text.strip_prefix(LOG_END_OF_BOOT)) {
            self.jiffies_at_boot = jiffies.parse().unwrap_or(0);
            return None;
        }
        self.log.push(format!("{line}\n").as_bytes());
        let quiet_for = line.micros.saturating_sub(self.last_micros);
        self.last_micros = self.last_micros.max(line.micros);
        line.kernel_level()?;
        let cut = line.text.starts_with("------------[ cut here ]");
        if cut || quiet_for > REPORT_GAP_MICROS {
            self.close();
            self.preface.clear();
            self.stray_dumps.forget_recent();
        }
        let headline = Headline::of(&line, self.wording, self.booted);
        if let Some(headline) =
            headline.filter(|it| !self.is_preface(it) && !self.only_counts_known_leaks(it))
        {
            match &mut self.open {
                Some(open) if headline.continues(&open.headline, open.marked_end) => {
                    open.headline.severity = open.headline.severity.max(headline.severity);
                    open.lines.push(line);
                }
                _ => {
                    self.close();
                    self.newest_report.0 += 1;
                    let mut lines = std::mem::take(&mut self.preface);
                    lines.push(line);
                    self.open = Some(Report { headline, start: lines.len() - 1, lines, marked_end: false });
                }
            }
            return self.open.as_ref().map(|open| open.headline.severity);
        }
        if let Some(open) = &mut self.open {
            open.marked_end |= line.text.starts_with("---[ end ");
            open.lines.push(line);
            let whole = open.marked_end && open.headline.severity == Severity::Warning;
            if whole || open.lines.len() >= MAX_REPORT_LINES {
                self.close();
            }
            return None;
        }
        self.stray_dumps.push(&line);
        if cut || (1..16).contains(&self.preface.len()) {
            self.preface.push(line);
        }
        None
    }

    /// Words that are a report by themselves in one kernel are the message of a `WARN` in another.
    fn is_preface(&self, headline: &Headline) -> bool {
        headline.is_unmarked && !self.preface.is_empty()
    }

    /// The count can come long after the objects, and would then be a second fault with another title.
    fn only_counts_known_leaks(&mut self, headline: &Headline) -> bool {
        if headline.class != Class::Leak {
            return false;
        }
        let is_count = headline.sequel;
        std::mem::replace(&mut self.is_count_of_leaks_due, !is_count) && is_count
    }

    fn take_sign(&mut self, sign: Sign) -> Option<Severity> {
        // The report that accounts for it may still be going on.
        if self.explained.contains(&sign) || self.open.as_ref().is_some_and(|open| open.explains(sign)) {
            return None;
        }
        self.close();
        self.newest_report.0 += 1;
        self.titles.insert(self.newest_report, sign.title());
        self.add(sign.title(), "It logged no report that kernbed knows.\n".into(), Severity::Warning);
        Some(Severity::Warning)
    }

    /// Pushes each of `lines`.
    pub fn push_all(&mut self, lines: impl IntoIterator<Item = Line>) {
        for line in lines {
            self.push(line);
        }
    }

    /// Whether a report has begun whose end has not been seen.
    pub fn mid_report(&self) -> bool {
        self.open.is_some() || !self.preface.is_empty()
    }

    pub(crate) fn newest_report(&self) -> ReportId {
        self.newest_report
    }

    /// The time of the newest line.
    pub(crate) fn last_micros(&self) -> u64 {
        self.last_micros
    }

    pub(crate) fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        if open.is_only_a_notice() {
            return;
        }
        self.explained
            .extend(Sign::ALL.into_iter().filter(|sign| sign.comes_with(&open.headline, &open.lines)));
        let Titles { current: title, former } =
            title::compose(&open.headline, &open.lines[open.start..], self.wording);
        if self.titles.len() < MAX_REPORTS {
            self.titles.insert(self.newest_report, title.clone());
        }
        let report = open.lines.iter().map(|line| format!("{line}\n")).collect();
        let mut fault = Fault {
            former_title: former,
            severity: open.headline.severity,
            ..Fault::observed(&title, report)
        };
        let allocated_at =
            || fault.report.split_once(", jiffies ")?.1.split_whitespace().next()?.parse::<u64>().ok();
        if open.headline.class == Class::Leak && allocated_at().is_some_and(|it| it <= self.jiffies_at_boot) {
            fault.lay_on_the_boot();
        }
        self.add_fault(fault);
    }

    pub(crate) fn add(&mut self, title: String, report: String, severity: Severity) {
        self.add_fault(Fault { severity, ..Fault::observed(&title, report) });
    }

    fn add_fault(&mut self, fault: Fault) {
        let allows = |title: &String| self.allowed.iter().any(|text| title.contains(text));
        let is_allowed = allows(&fault.title) || fault.former_title.as_ref().is_some_and(allows);
        let is_repeated = self.faults.iter().any(|known| {
            (&known.title, known.is_of_the_boot) == (&fault.title, fault.is_of_the_boot)
                && known.severity >= fault.severity
        });
        let has_room = self.faults.len() < MAX_FAULTS || Some(fault.severity) > self.worst();
        if !is_allowed {
            self.first_fault.get_or_insert_with(|| fault.clone());
        }
        if !is_allowed && self.fresh.len() < MAX_FAULTS {
            self.fresh.push(fault.clone());
        }
        if !is_repeated && has_room && (fault.severity == Severity::Fatal || !is_allowed) {
            self.faults.push(fault);
        }
    }

    /// The gravest fault whose report is closed.
    pub(crate) fn worst(&self) -> Option<Severity> {
        self.faults.iter().map(|fault| fault.severity).max()
    }

    pub(crate) fn first_fault(&self) -> Option<&Fault> {
        self.first_fault.as_ref()
    }

    pub(crate) fn take_fresh(&mut self) -> Vec<Fault> {
        self.close();
        std::mem::take(&mut self.fresh)
    }

    /// What has been found since the last call.
    pub fn take(&mut self) -> Findings {
        self.close();
        self.preface.clear();
        Findings {
            log: self.log.take(),
            faults: std::mem::take(&mut self.faults),
            titles: std::mem::take(&mut self.titles),
            notes: self.stray_dumps.take_notes(),
        }
    }
}
