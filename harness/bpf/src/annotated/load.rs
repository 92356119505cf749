//! Loads programs of an object, and keeps the verifier's log of each whichever way that goes.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;

use kernbed_agent::{Error, Result};
use libbpf_rs::MapType;
use libbpf_rs::libbpf_sys::{self, bpf_insn};
use nix::errno::Errno;

use super::chatter::Chatter;
use super::libbpf::{Map, Object, Program, SourceLine};
use super::spec::{Mode, Spec};
use super::subject::Subject;
use super::{registers, target};

/// Log levels. The last gives the verifier's counts and its complaint without the cost of a trace.
pub const TRACE: u32 = 1;
pub const FULL_TRACE: u32 = 2;
pub const COUNTS: u32 = 4;
pub const ANY_TRACE: u32 = TRACE | FULL_TRACE;

/// An annotated program to load, and how.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub subject: &'a Subject<'a>,
    pub spec: &'a Spec,
    pub mode: Mode,
    pub btf: Option<&'a Path>,
    /// The object that has the names of naked functions' parameters.
    pub parameter_names: Option<&'a Path>,
    pub flags: u32,
    pub log_level: u32,
}

/// A program after an attempt to load it.
#[derive(Clone)]
pub struct Load {
    pub object: Rc<Object>,
    pub program: String,
    /// Without a trace in the log, only its first line.
    pub source: Vec<SourceLine>,
    pub refusal: Option<Errno>,
    pub log: String,
    /// What libbpf had to say.
    pub chatter: String,
}

#[derive(Clone, Copy)]
pub struct Effort {
    pub instructions: u64,
    states: u64,
    stack: Option<u32>,
}

/// The rests of those lines of counts at the end of the log that have this `start`.
fn lines_of_counts<'a>(log: &'a str, start: &str) -> impl Iterator<Item = &'a str> {
    // There may be one for each function, of which a program can have 256.
    log.lines().rev().take(300).filter_map(move |line| line.strip_prefix(start))
}

impl Effort {
    pub fn in_log(log: &str) -> Option<Self> {
        let (counts, number) =
            (lines_of_counts(log, "processed ").next()?, |text: &str| text.split(' ').next()?.parse().ok());
        // As in `8+24`. From Linux 7.3 on, each function has a line instead.
        let in_one_line = lines_of_counts(log, "stack depth ")
            .flat_map(|rest| rest.split(' ').next().unwrap_or_default().split('+'));
        let in_their_own = lines_of_counts(log, "subprog ")
            .filter_map(|rest| rest.split_once(" stack "))
            .map(|(_, bytes)| bytes);
        let stack = in_one_line
            .chain(in_their_own)
            .filter_map(|bytes| bytes.parse().ok())
            .reduce(u32::saturating_add);
        Some(Self {
            instructions: number(counts)?,
            states: number(counts.split_once(" total_states ")?.1)?,
            stack,
        })
    }

    pub fn record(self) {
        kernbed_agent::record::verified(self.instructions, self.states, self.stack);
    }
}

impl Request<'_> {
    pub fn load(&self) -> Result<Load> {
        let (subject, name, chatter) = (self.subject, &self.spec.program, Chatter::collect());
        let object = subject.open(&subject.bytes, self.btf, &chatter)?;
        if let (Some(donor), Some(types)) = (self.parameter_names, object.types()) {
            types.name_parameters_as_in(donor)?;
        }
        registers::check(&object, name)?;
        for (program, spec) in object.programs().zip(&subject.specs) {
            program.set_autoload(spec.program == *name || spec.auxiliary && spec.has(self.mode));
            if spec.program == *name {
                program.set_flags(program.flags() | self.flags);
            }
        }
        for map in object.maps() {
            // A map that needs privilege would fail the load of programs that do not use it.
            map.set_autocreate(self.mode == Mode::Privileged || needs_no_privilege(&map));
        }
        Ok(load_together(subject, object, &[name], self.log_level, &chatter)?.remove(0))
    }
}

/// Loads `object`, and tells of each of these `programs`.
pub fn load_together(
    subject: &Subject,
    mut object: Object,
    programs: &[&str],
    log_level: u32,
    chatter: &Chatter,
) -> Result<Vec<Load>> {
    let mut result = Ok(());
    for name in programs {
        object.keep_log_of(name, log_level);
        if let Some((program, target)) = object.program(name).zip(subject.settings.targets.get(*name)) {
            let host =
                subject.hosts.get(*name).map(|host| host.as_ref().map(AsFd::as_fd).map_err(Error::msg));
            result = result.and(target::aim(&program, target, host.transpose()?));
        }
    }
    result = result.and_then(|()| object.prepare());
    // A load that fails frees what these are read from.
    let wanted = if log_level & ANY_TRACE == 0 { 1 } else { usize::MAX };
    let source_of = |name: &&str| Some(Vec::from_iter(object.program(name)?.source_lines().take(wanted)));
    let sources = Vec::from_iter(programs.iter().map(source_of));
    let refusal = result.and_then(|()| object.load()).err();

    let (object, chatter) = (Rc::new(object), chatter.take());
    let load = |(name, source): (&&str, Option<_>)| Load {
        object: object.clone(),
        program: name.to_string(),
        source: source.unwrap_or_default(),
        refusal,
        log: without_annotations(object.log_of(name)),
        chatter: chatter.clone(),
    };
    Ok(programs.iter().zip(sources).map(load).collect())
}

/// The log quotes the source, where a pattern on the function's own line would match itself.
fn without_annotations(log: String) -> String {
    let names = ["__msg(", "__msg_unpriv(", "__not_msg(", "__not_msg_unpriv("];
    let quotes_one = |line: &str| line.starts_with("; ") && names.iter().any(|name| line.contains(name));
    match memchr::memmem::find(log.as_bytes(), b"_msg") {
        Some(_) => log.split_inclusive('\n').filter(|line| !quotes_one(line)).collect(),
        None => log,
    }
}

fn needs_no_privilege(map: &Map) -> bool {
    use MapType::*;
    match map.kind() {
        Hash | PercpuHash | HashOfMaps => map.flags() & libbpf_sys::BPF_F_ZERO_SEED == 0,
        kind => [
            Array,
            PercpuArray,
            ArrayOfMaps,
            ProgArray,
            PerfEventArray,
            CgroupArray,
            CgroupStorage,
            PercpuCgroupStorage,
            RingBuf,
            UserRingBuf,
        ]
        .contains(&kind),
    }
}

impl Load {
    pub fn program(&self) -> Program<'_> {
        self.object.program(&self.program).expect("the spec is of this object")
    }

    /// The program's descriptor, if it has loaded.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.program().fd()
    }

    /// Whether the kernel judged this program and refused it. A load also fails at a map, at another
    /// program, at a missing symbol, and in silence at a flag or a type that the kernel does not know.
    pub fn was_refused(&self) -> bool {
        let is_unknown = self.log.is_empty() && matches!(self.refusal, Some(Errno::EINVAL | Errno::ENOMEM));
        !is_unknown && self.chatter.contains(&format!("prog '{}': BPF program load failed", self.program))
    }

    /// The file and the number of its first line.
    pub fn start(&self) -> (&str, u32) {
        self.source.first().map_or(("", 0), |source| (&source.file, source.line))
    }

    pub fn effort(&self) -> Option<Effort> {
        Effort::in_log(&self.log)
    }

    /// Takes the log of a second load of the same, which has the trace. This one's verdict stands.
    pub fn with_trace_of(self, traced: Self) -> Self {
        // Before Linux 6.4 a log that is too long loses its end, which has the complaint.
        if traced.effort().is_none() && self.effort().is_some() {
            return self;
        }
        Self { log: traced.log, source: traced.source, ..self }
    }
}

/// Those of the flags that make the verifier check itself which this kernel takes.
pub fn self_checking_flags() -> u32 {
    let takes = |flags: &u32| {
        // r0 = 0; exit
        let code = [0xb7, 0x95].map(|code| bpf_insn { code, ..bpf_insn::default() });
        let mut options = libbpf_sys::bpf_prog_load_opts {
            sz: size_of::<libbpf_sys::bpf_prog_load_opts>() as _,
            prog_flags: *flags,
            ..Default::default()
        };
        let kind = libbpf_sys::BPF_PROG_TYPE_SOCKET_FILTER;
        // SAFETY: the call reads two instructions and a C string, and gives a new descriptor.
        unsafe {
            crate::sys::new_fd(libbpf_sys::bpf_prog_load(
                kind,
                std::ptr::null(),
                c"GPL".as_ptr(),
                code.as_ptr(),
                2,
                &raw mut options,
            ))
        }
        .is_ok()
    };
    [libbpf_sys::BPF_F_TEST_RND_HI32, libbpf_sys::BPF_F_TEST_REG_INVARIANTS].into_iter().filter(takes).sum()
}
