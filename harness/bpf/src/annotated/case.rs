//! Runs one case: loads its program, and holds what happens against its annotations.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_agent::{Attaching, During, GUEST_MARKER, Result, order, record, skip};
use libbpf_rs::libbpf_sys;
use nix::errno::Errno;

use super::complaint::{self, Complaint};
use super::load::{self, ANY_TRACE, COUNTS, FULL_TRACE, Load, Request, TRACE};
use super::pattern::Mismatch;
use super::spec::{Expected, Mode, Spec};
use super::subject::Subject;
use super::{attach, execute, jited, xlated};
use crate::guards::{Capability, DroppedCapabilities, Sysctl};

const UNPRIVILEGED_DISABLED: &str = "kernel.unprivileged_bpf_disabled";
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

impl<'a> CaseRunner<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        Self { subject, flags: load::self_checking_flags(), unprivileged: Ok(None), probed_for: None }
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
        load.effort().into_iter().for_each(load::Effort::record);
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
        let (file, line) = objected_to.map_or(load.start(), |source| (&source.file, source.line));
        record::fail(file, line, format_args!("{summary}"));
        print!("{details}");
        Ok(())
    }

    fn attach(&self, load: &Load) -> Result<()> {
        if self.subject.settings.attaching == Attaching::Always
            && load.refusal.is_none()
            && let Some(why) = attach::check(load, self.subject.settings)?
        {
            println!("{} is not attached: {why}", load.program);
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
            level if level & ANY_TRACE == 0 && verbosity >= 3 && expected.log.is_empty() => {
                level | FULL_TRACE
            }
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
                return Ok(load.with_trace_of(Request { log_level: TRACE, ..request }.load()?));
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
        match (load.refusal, expected.fails == Some(true)) {
            (Some(errno), must_fail) if !must_fail || !load.was_refused() => {
                return complaint::explain(load, errno, self.subject.settings).map(Some);
            }
            (None, true) => {
                let summary = "the program must be refused, and it loaded".into();
                return Ok(Some(Mismatch { summary, details: complaint::details(load) }));
            }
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
