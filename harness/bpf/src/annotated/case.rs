//! Runs one case: loads its program, and holds what happens against its annotations.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::ptr::NonNull;

use kernbed_agent::GUEST_MARKER;
use libbpf_rs::{AsRawLibbpf, Link, MapType, ProgramType, libbpf_sys};
use nix::errno::Errno;

use super::load::{self, Load, Request};
use super::pattern::{Mismatch, excerpt};
use super::spec::{Expected, Mode, Retval, Spec, TEST_DATA_LEN};
use super::{jited, xlated};
use crate::guards::{Capability, DroppedCapabilities, Sysctl};
use kernbed_agent::{During, Error, Result, order, record, skip};

const UNPRIVILEGED_DISABLED: &str = "kernel.unprivileged_bpf_disabled";
/// Log levels. The last gives the verifier's counts without the cost of its trace.
const TRACE: u32 = 1;
const ANY_TRACE: u32 = 3;
const COUNTS: u32 = 4;
const ONLY_WITH_COUNTS: [&str; 2] = ["verification time ", "stack depth "];

/// What the cases of one object share.
pub struct CaseRunner<'a> {
    object: &'a [u8],
    specs: &'a [Spec],
    dir: &'a Path,
    cannot_run: Option<&'a str>,
    flags: u32,
    /// What lets a user without privilege load programs, or why none can.
    unprivileged: Result<Option<Sysctl>, String>,
    /// The program that was last loaded with privilege.
    probed_for: Option<&'a str>,
}

impl<'a> CaseRunner<'a> {
    pub fn new(object: &'a [u8], specs: &'a [Spec], dir: &'a Path, cannot_run: Option<&'a str>) -> Self {
        Self {
            object,
            specs,
            dir,
            cannot_run,
            flags: load::self_checking_flags(),
            unprivileged: Ok(None),
            probed_for: None,
        }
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
        if let Some(Mismatch { summary, details }) = self.find_mismatch(&load, expected)? {
            let (file, line) = load.place.unwrap_or_default();
            record::fail(&file, line, format_args!("{summary}"));
            print!("{details}");
        }
        Ok(())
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
        let (expected, btf) = (spec.expected(mode), spec.btf_path.as_ref().map(|path| self.dir.join(path)));
        if let Some(btf) = &btf {
            btf.metadata().during(format_args!("finding the __btf_path {}", btf.display()))?;
        }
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
            object: self.object,
            specs: self.specs,
            spec,
            mode,
            btf: btf.as_deref(),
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
                return Ok(Load { log: Request { log_level: TRACE, ..request }.load()?.log, ..load });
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
        if expected.log.forbids_any() && self.find_mismatch(&whole, expected)?.is_none() {
            skip!("kernbed cannot check __not_msg, as the verifier's log is longer than the limit");
        }
        Ok(whole)
    }

    /// The outer error is a skip, or a call that should not have failed.
    fn find_mismatch(&self, load: &Load, expected: &Expected) -> Result<Option<Mismatch>> {
        let mismatch = |summary: String| {
            let log = Some(&load.log)
                .filter(|log| !log.is_empty())
                .map(|log| format!("the verifier's log:\n{}", excerpt(log)));
            Ok(Some(Mismatch { summary, details: log.unwrap_or_else(|| excerpt(&load.chatter)) }))
        };
        match (load.refusal, expected.fails == Some(true)) {
            (Some(errno), _) if !load.was_refused() => {
                let summary =
                    format!("the load failed, and not by the verifier's refusal of this program ({errno:?})");
                return Ok(Some(Mismatch { summary, details: excerpt(&load.chatter) }));
            }
            (Some(errno), false) => {
                return mismatch(format!("the program must load, and was refused ({errno:?})"));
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
        if let Some(retval) = expected.retval.filter(|_| self.cannot_run.is_none())
            && let (returned, Retval::Exactly(wanted)) = (execute(load, fd)?, retval)
            && returned != wanted
        {
            return Ok(Some(Mismatch {
                summary: format!("__retval: {returned} != {wanted} (expected)"),
                details: String::new(),
            }));
        }
        // What may end in a skip comes last, so that it hides no failure.
        let code = if expected.jited.is_empty() {
            None
        } else {
            expected.jited.check("the machine code", &jited::listing(fd)?).err()
        };
        match self.cannot_run.filter(|_| expected.retval.is_some() && code.is_none()) {
            Some(reason) => skip!("kernbed cannot check __retval, as {reason}"),
            None => Ok(code),
        }
    }
}

/// Runs the program once on 64 zero bytes, with its object's `struct_ops` registered.
fn execute(load: &Load, program: BorrowedFd) -> Result<i32> {
    let mut links = Vec::new();
    for map in load.object.maps().filter(|map| map.map_type() == MapType::StructOps && map.autocreate()) {
        // SAFETY: the object has loaded, and the new link is owned here alone.
        let link = unsafe {
            NonNull::new(libbpf_sys::bpf_map__attach_struct_ops(map.as_libbpf_object().as_ptr()))
                .map(|link| Link::from_ptr(link))
        };
        links
            .push(link.ok_or_else(Errno::last).during(format_args!("registering {}", map.name().display()))?);
    }
    let packet = [0u8; TEST_DATA_LEN];
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ..Default::default()
    };
    // These two kinds refuse a packet.
    if !matches!(load.program().prog_type(), ProgramType::Syscall | ProgramType::RawTracepoint) {
        (options.data_in, options.data_size_in, options.repeat) =
            (packet.as_ptr().cast(), TEST_DATA_LEN as u32, 1);
    }
    // SAFETY: the kernel reads the packet, and writes only numbers in the options.
    match unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &raw mut options) } {
        0 => Ok(options.retval as i32),
        error => Err(Error::from(std::io::Error::from_raw_os_error(-error)))
            .during("__retval: the kernel will not run a program of this type as a test"),
    }
}
