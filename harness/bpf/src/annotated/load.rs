//! Loads one program of an object, and keeps the verifier's log whichever way that goes.

use std::os::fd::BorrowedFd;
use std::path::Path;

use kernbed_agent::{AnnotatedObject, Error, Result};
use libbpf_rs::libbpf_sys::{self, bpf_insn};
use libbpf_rs::{MapType, ProgramType};
use nix::errno::Errno;

use super::chatter::Chatter;
use super::libbpf::{Libbpf, Map, Object, Program, SourceLine};
use super::spec::{Mode, Spec};
use super::{registers, stand_ins, target};

/// A log of this level has the verifier's trace.
pub const ANY_TRACE: u32 = 3;

/// An object's file, and what is known of it.
pub struct Subject<'a> {
    pub lib: &'static Libbpf,
    pub settings: &'a AnnotatedObject,
    pub bytes: &'a [u8],
    /// One for each program, in order.
    pub specs: Vec<Spec>,
    /// It has no annotation at all, so it is someone's real program and no test of the verifier.
    pub is_plain: bool,
}

/// What to load, and how.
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

/// An object after an attempt to load it.
pub struct Load {
    pub object: Object,
    pub program: String,
    /// Those of the program. Without a trace in the log, only the first.
    pub source: Vec<SourceLine>,
    pub refusal: Option<Errno>,
    pub log: String,
    /// What libbpf had to say.
    pub chatter: String,
}

/// What a plain object is loaded without, as this kernel lacks it and the program may not need it.
#[derive(Default)]
struct LeftOut {
    maps: Vec<String>,
    /// The object, with the kernel's functions that are missing made weak.
    patched: Option<Vec<u8>>,
    /// What libbpf has said of them.
    chatter: String,
}

/// The name that libbpf has quoted between these two texts.
fn quoted<'a>(chatter: &'a str, before: &str, after: &str) -> Option<&'a str> {
    chatter.lines().find_map(|line| Some(line.split_once(before)?.1.split_once(after)?.0))
}

/// `object`, in which the undefined symbol `name` is weak. `None` if it has no such symbol that is strong.
fn with_weak_symbol(object: &[u8], name: &str) -> Option<Vec<u8>> {
    use object::{Object, ObjectSection, ObjectSymbol};
    const SYMBOL_BYTES: usize = 24;
    const INFO: usize = 4;
    let elf = object::File::parse(object).ok()?;
    let symbol = elf.symbol_by_name(name).filter(|symbol| symbol.is_undefined() && !symbol.is_weak())?;
    let (table, _) = elf.section_by_name(".symtab")?.file_range()?;
    let mut patched = object.to_vec();
    let info = patched.get_mut(table as usize + symbol.index().0 * SYMBOL_BYTES + INFO)?;
    *info = *info & 0x0f | 0x20;
    Some(patched)
}

impl Request<'_> {
    /// One map or function that the kernel lacks fails the load of a whole object. So a plain one is tried again
    /// without it, and then only the programs that use it are refused.
    pub fn load(&self) -> Result<Load> {
        let mut left_out = LeftOut::default();
        loop {
            let mut load = self.load_without(&left_out)?;
            let said = if self.subject.is_plain && load.refusal.is_some() { &load.chatter[..] } else { "" };
            let bytes = left_out.patched.as_deref().unwrap_or(self.subject.bytes);
            let map = quoted(said, "map '", "': failed to create").map(String::from);
            let function = quoted(said, "extern (func ksym) '", "': ");
            if let Some(map) = map.filter(|map| !left_out.maps.contains(map)) {
                left_out.maps.push(map);
            } else if let Some(patched) = function.and_then(|function| with_weak_symbol(bytes, function)) {
                left_out.patched = Some(patched);
            } else {
                // The program has loaded by then, and only the others that a table names have not.
                if said.contains("failed to initialize slot") {
                    load.refusal = None;
                } else if self.subject.is_plain && load.refusal.is_none() && load.fd().is_none() {
                    // libbpf passes over the programs of a struct_ops map that has been left out.
                    load.refusal = Some(Errno::EINVAL);
                }
                load.chatter.insert_str(0, &left_out.chatter);
                return Ok(load);
            }
            left_out.chatter += &load.chatter;
        }
    }

    fn load_without(&self, left_out: &LeftOut) -> Result<Load> {
        let (subject, name, chatter) = (self.subject, &self.spec.program, Chatter::collect());
        let bytes = left_out.patched.as_deref().unwrap_or(subject.bytes);
        let mut object = Object::open(subject.lib, bytes, &subject.settings.name, self.btf)
            .map_err(|errno| Error::msg(format_args!("{errno}: {}", chatter.take())))?;
        object.apply_our_conventions()?;
        if let (Some(donor), Some(types)) = (self.parameter_names, object.types()) {
            types.name_parameters_as_in(donor)?;
        }
        let of_subject = object.program(name).zip(object.types());
        if let Some(other) =
            of_subject.and_then(|(program, types)| registers::of_another_arch(&program, &types))
        {
            return Err(Error::msg(format_args!(
                "it was compiled to read the registers of {other}; compile it for this kernel's, with that -D__TARGET_ARCH_… and those headers"
            ))
            .nowhere());
        }
        stand_ins::size_maps(&object);
        stand_ins::set_constants(&object, &subject.settings.constants)?;
        object.keep_log_of(name, self.log_level);
        let mut result = self.choose_parts(&object, left_out);

        result = result.and_then(|()| object.prepare());
        // A load that fails frees what these are read from.
        let wanted = if self.log_level & ANY_TRACE == 0 { 1 } else { usize::MAX };
        let source = object.program(name).map(|program| program.source_lines().take(wanted).collect());
        result = result.and_then(|()| object.load());
        Ok(Load {
            program: name.clone(),
            source: source.unwrap_or_default(),
            refusal: result.err(),
            log: without_annotations(object.log()),
            chatter: chatter.take(),
            object,
        })
    }

    /// Says which programs and maps are to be loaded. It fails if the kernel lacks the program's target.
    fn choose_parts(&self, object: &Object, left_out: &LeftOut) -> nix::Result<()> {
        for (program, spec) in object.programs().zip(&self.subject.specs) {
            program.set_autoload(spec.program == self.spec.program || spec.auxiliary && spec.has(self.mode));
        }
        let program = object.program(&self.spec.program).expect("the spec is of this object");
        program.set_flags(program.flags() | self.flags);
        for map in object.maps() {
            // A map that needs privilege would fail the load of programs that do not use it.
            let is_allowed = self.mode == Mode::Privileged || needs_no_privilege(&map);
            // Such a map brings all its programs with it.
            let is_of_others = self.subject.is_plain
                && map.kind() == MapType::StructOps
                && program.kind() != ProgramType::StructOps;
            map.set_autocreate(is_allowed && !is_of_others && !left_out.maps.contains(&map.name()));
            // A pin would outlive the case, and be reused by the next.
            map.do_not_pin();
        }
        match self.subject.settings.targets.get(&self.spec.program) {
            Some(function) if target::is_needed_to_load(&program) => program.set_target(function),
            _ => Ok(()),
        }
    }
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

    /// Another program of its struct_ops map, if the load has failed at that one.
    pub fn refused_sibling(&self) -> Option<&str> {
        quoted(&self.chatter, "prog '", "': BPF program load failed").filter(|name| *name != self.program)
    }

    /// How many instructions the verifier went through, and how many states it kept.
    pub fn effort(&self) -> Option<(u64, u64)> {
        let line = self.log.lines().rev().take(20).find_map(|line| line.strip_prefix("processed "))?;
        let number = |text: &str| text.split(' ').next()?.parse().ok();
        number(line).zip(number(line.split_once(" total_states ")?.1))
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
