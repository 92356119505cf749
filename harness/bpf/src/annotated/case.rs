//! Runs one case: loads its program, and holds what happens against its annotations.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_agent::{During, GUEST_MARKER, Result, order, record, skip};
use libbpf_rs::libbpf_sys;
use nix::errno::Errno;

use super::chatter::Chatter;
use super::complaint::Complaint;
use super::load::{self, ANY_TRACE, Load, Request, Subject};
use super::pattern::{Mismatch, excerpt};
use super::spec::{Expected, Mode, Spec};
use super::{execute, jited, target, xlated};
use crate::guards::{Capability, DroppedCapabilities, Sysctl};

const UNPRIVILEGED_DISABLED: &str = "kernel.unprivileged_bpf_disabled";
/// Log levels. The last gives the verifier's counts without the cost of its trace.
const TRACE: u32 = 1;
const COUNTS: u32 = 4;
const ONLY_WITH_COUNTS: [&str; 2] = ["verification time ", "stack depth "];

/// What the cases of one object share.
pub struct CaseRunner<'a> {
    subject: &'a Subject<'a>,
    flags: u32,
    /// What lets a user without privilege load programs, or why none can.
    unprivileged: Result<Option<Sysctl>, String>,
    /// The program that was last loaded with privilege.
    probed_for: Option<&'a str>,
}

fn is_about_loading_btf(line: &str) -> bool {
    line.starts_with("BTF loading error") || line.starts_with("Error loading .BTF")
}

impl<'a> CaseRunner<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        // A real program is loaded as its own tool would load it.
        let flags = if subject.is_plain { 0 } else { load::self_checking_flags() };
        Self { subject, flags, unprivileged: Ok(None), probed_for: None }
    }

    pub fn allow_unprivileged(&mut self) {
        let arguments = fs::read_to_string("/proc/cmdline").unwrap_or_default();
        self.unprivileged = match Sysctl::get(UNPRIVILEGED_DISABLED).as_deref() {
            _ if arguments.split_whitespace().any(|word| word == "mitigations=off") => {
                Err("mitigations=off changes the verifier's rules for a user without privilege".into())
            }
            Ok("0") => Ok(None),
            // The setting is for the whole machine, which is ours to change only if it is a guest.
            Ok(value) if !Path::new(GUEST_MARKER).exists() => {
                Err(format!("needs {UNPRIVILEGED_DISABLED}=0, and it is {value}"))
            }
            _ => Sysctl::set(UNPRIVILEGED_DISABLED, 0).map(Some).map_err(|error| error.to_string()),
        };
    }

    pub fn run(&mut self, spec: &'a Spec, mode: Mode) -> Result<()> {
        self.check_that_it_applies(spec, mode)?;
        let (expected, load) = (spec.expected(mode), self.load(spec, mode)?);
        if let Some((instructions, states)) = load.effort() {
            record::verified(instructions, states);
        }
        if order().is_some_and(|order| order.verbosity > 0) {
            print!("---- {} ----\n{}{}", spec.case_name(mode), load.chatter, load.log);
        }
        let Some(Mismatch { summary, details }) = self.find_mismatch(&load, spec, expected)? else {
            return self.attach(&load);
        };
        if let Some(what) = &self.subject.settings.lacks {
            skip!("it may need {what}; without that, {summary}");
        }
        let objected_to = load.refusal.filter(|_| expected.fails != Some(true));
        let objected_to = objected_to.and_then(|_| Complaint::find(&load.log, &load.source)?.source);
        let (file, line) =
            objected_to.or(load.source.first()).map_or(("", 0), |source| (&source.file, source.line));
        record::fail(file, line, format_args!("{summary}"));
        print!("{details}");
        Ok(())
    }

    /// The function that the user has named for the program.
    fn target_of(&self, load: &Load) -> Option<&str> {
        self.subject.settings.targets.get(&load.program).map(String::as_str)
    }

    fn attach(&self, load: &Load) -> Result<()> {
        if !self.subject.settings.attach || load.refusal.is_some() {
            return Ok(());
        }
        if load.fd().is_none() {
            skip!("it loads, and kernbed cannot attach it, as its object fills a table of tail calls");
        }
        let chatter = Chatter::collect();
        if let Some(why) = target::try_to_attach(&load.program(), self.target_of(load))? {
            let (file, line) = load.source.first().map_or(("", 0), |source| (&source.file, source.line));
            record::fail(file, line, format_args!("{why}"));
            print!("{}", excerpt(&chatter.take()));
        }
        Ok(())
    }

    /// A file that an annotation names, which lies beside the object.
    fn beside(&self, name: Option<&str>, annotation: &str) -> Result<Option<PathBuf>> {
        let Some(file) = name.map(|name| self.subject.settings.path.with_file_name("").join(name)) else {
            return Ok(None);
        };
        file.metadata().during(format_args!("finding the {annotation} {}", file.display()))?;
        Ok(Some(file))
    }

    fn check_that_it_applies(&self, spec: &Spec, mode: Mode) -> Result<()> {
        if let Some(annotation) = &spec.expected(mode).unknown {
            skip!("kernbed cannot check {annotation}");
        }
        if !spec.is_for_this_arch() {
            skip!("it is for {}", spec.arches.join(" and "));
        }
        if let Some(needed) = spec.needs_jit.filter(|needed| *needed != jited::is_enabled()) {
            skip!("needs the JIT to be {}", if needed { "on" } else { "off" });
        }
        match (&self.unprivileged, mode) {
            (Err(reason), Mode::Unprivileged) => skip!("{reason}"),
            _ => Ok(()),
        }
    }

    fn load(&mut self, spec: &'a Spec, mode: Mode) -> Result<Load> {
        let (expected, btf) = (spec.expected(mode), self.beside(spec.btf_path.as_deref(), "__btf_path")?);
        let parameter_names = self.beside(spec.btf_func_path.as_deref(), "__btf_func_path")?;
        let verbosity = order().map_or(0, |order| order.verbosity);
        let log_level = match spec.log_level {
            // The full trace has more lines, which patterns that were written without it may match.
            level if level & ANY_TRACE == 0 && verbosity >= 3 && expected.log.is_empty() => level | 2,
            0 if verbosity > 0 || !expected.log.holds_in_any_longer_text() => TRACE,
            0 => COUNTS,
            level => level,
        };
        // Noise in the registers' upper halves takes instructions, which no listing's patterns expect.
        let noise = if expected.xlated.is_empty() && expected.jited.is_empty() {
            0
        } else {
            libbpf_sys::BPF_F_TEST_RND_HI32
        };
        let flags = self.flags & !noise & !spec.flags_cleared | spec.flags_set;
        let request = Request {
            subject: self.subject,
            spec,
            mode,
            btf: btf.as_deref().or(parameter_names.as_deref()),
            parameter_names: parameter_names.as_deref(),
            flags,
            log_level,
        };

        // libbpf asks once whether the kernel has a feature, and takes a refusal for a no.
        if self.probed_for.replace(&spec.program) != Some(&spec.program) && mode == Mode::Unprivileged {
            Request { mode: Mode::Privileged, log_level: COUNTS, ..request }.load()?;
        }
        let dropped = Capability::mask(Capability::BPF_PRIVILEGES) & !spec.kept;
        let _plain =
            (mode == Mode::Unprivileged).then(|| DroppedCapabilities::of_mask(dropped)).transpose()?;
        let mut load = request.load()?;
        if log_level == COUNTS && spec.log_level == 0 {
            // The trace of a long program takes minutes, and only adds lines to the verifier's messages.
            load.log = load
                .log
                .split_inclusive('\n')
                .filter(|line| !ONLY_WITH_COUNTS.iter().any(|start| line.starts_with(start)))
                .collect();
            let as_expected = load.refusal.is_some() == (expected.fails == Some(true));
            if !as_expected {
                // The first verdict stands, whatever the verifier says the second time.
                let Load { log, source, .. } = Request { log_level: TRACE, ..request }.load()?;
                return Ok(Load { log, source, ..load });
            }
            if expected.log.check("", &load.log).is_err() {
                load = Request { log_level: TRACE, ..request }.load()?;
            }
        }
        // That may only say that the log was too long.
        if load.refusal != Some(Errno::ENOSPC) {
            return Ok(load);
        }
        let whole = Load { log: load.log, ..Request { log_level: COUNTS, ..request }.load()? };
        if expected.log.forbids_any() && self.find_mismatch(&whole, spec, expected)?.is_none() {
            skip!("kernbed cannot check __not_msg, as the verifier's log is longer than the limit");
        }
        Ok(whole)
    }

    /// The outer error is a skip, or a call that should not have failed.
    fn find_mismatch(&self, load: &Load, spec: &Spec, expected: &Expected) -> Result<Option<Mismatch>> {
        let mismatch = |summary: String| {
            let log = Some(&load.log)
                .filter(|log| !log.is_empty())
                .map(|log| format!("the verifier's log:\n{}", excerpt(log)));
            Ok(Some(Mismatch { summary, details: log.unwrap_or_else(|| excerpt(&load.chatter)) }))
        };
        match (load.refusal, expected.fails == Some(true)) {
            (Some(errno), _) if !load.was_refused() => {
                if let Some(other) = load.refused_sibling().filter(|_| self.subject.is_plain) {
                    skip!("it can be loaded only together with {other}, which was refused");
                }
                let summary =
                    target::explain_failure(&load.program(), self.target_of(load), errno, &load.chatter)?;
                // libbpf goes on without BTF where it may, so that is seldom the cause.
                let mut said = load.chatter.lines().map(|line| line.trim_start_matches("libbpf: "));
                let cause = said.clone().find(|line| !is_about_loading_btf(line)).or(said.next());
                let cause = cause.map(|line| format!(": {line:.300}")).unwrap_or_default();
                let summary = summary.unwrap_or(format!(
                    "the load failed, and not by the verifier's refusal of this program ({errno:?}){cause}"
                ));
                return Ok(Some(Mismatch { summary, details: excerpt(&load.chatter) }));
            }
            (Some(errno), false) => {
                if self.subject.is_plain {
                    target::explain_failure(&load.program(), self.target_of(load), errno, &load.chatter)?;
                }
                let complaint =
                    Complaint::find(&load.log, &load.source).map(|it| format!(": {it}")).unwrap_or_default();
                return mismatch(format!("the program must load, and was refused ({errno:?}){complaint}"));
            }
            (None, true) => return mismatch("the program must be refused, and it loaded".into()),
            _ => {}
        }
        let log = expected.log.check("the verifier's log", &load.log).err();
        let Some(fd) = load.fd().filter(|_| log.is_none() && load.refusal.is_none()) else {
            return Ok(log);
        };
        if !expected.xlated.is_empty()
            && let Err(mismatch) =
                expected.xlated.check("the program as the verifier rewrote it", &xlated::listing(fd)?)
        {
            return Ok(Some(mismatch));
        }
        let cannot_run = self.subject.settings.cannot_run.as_ref();
        if expected.retval.is_some()
            && cannot_run.is_none()
            && let Some(mismatch) = execute::check(load, fd, spec, expected)?
        {
            return Ok(Some(mismatch));
        }
        // What may end in a skip comes last, so that it hides no failure.
        let code = if expected.jited.is_empty() {
            None
        } else {
            expected.jited.check("the machine code", &jited::listing(fd)?).err()
        };
        match cannot_run.filter(|_| expected.retval.is_some() && code.is_none()) {
            Some(reason) => skip!("kernbed cannot check __retval, as {reason}"),
            None if code.is_none() && expected.retval.is_none() && expected.has_streams() => {
                skip!("kernbed cannot check __stdout or __stderr, as only __retval has the program run")
            }
            None => Ok(code),
        }
    }
}
