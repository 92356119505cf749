//! Loads one program of an object, and keeps the verifier's log whichever way that goes.

use std::cell::RefCell;
use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::path::Path;

use libbpf_rs::libbpf_sys::{self, bpf_insn};
use libbpf_rs::{
    AsRawLibbpf, MapType, ObjectBuilder, OpenMap, OpenObject, OpenProgram, PrintCallback, PrintLevel,
};
use nix::errno::Errno;

use super::spec::{Mode, Spec};
use crate::object;
use kernbed_agent::{Error, Result};

/// The log's limit. Only the pages that the kernel writes to are ever touched.
const LOG_BYTES: usize = 32 << 20;

thread_local!(static SAID: RefCell<String> = const { RefCell::new(String::new()) });

/// Keeps libbpf's warnings back, as most loads here are meant to fail.
pub struct Chatter(Option<(PrintLevel, PrintCallback)>);

impl Chatter {
    pub fn collect() -> Self {
        let level = libbpf_rs::get_print().map_or(PrintLevel::Info, |(level, _)| level);
        SAID.take();
        Self(libbpf_rs::set_print(Some((level, |_, message| SAID.with_borrow_mut(|said| *said += &message)))))
    }

    pub fn take(&self) -> String {
        SAID.take()
    }
}

impl Drop for Chatter {
    fn drop(&mut self) {
        libbpf_rs::set_print(self.0);
    }
}

/// `btf` stands in for the kernel's BTF in CO-RE relocations.
pub fn open(bytes: &[u8], btf: Option<&Path>) -> Result<OpenObject> {
    let mut builder = ObjectBuilder::default();
    if let Some(btf) = btf {
        builder.btf_custom_path(btf)?;
    }
    Ok(builder.open_memory(bytes)?)
}

/// What to load, and how.
pub struct Request<'a> {
    pub object: &'a [u8],
    pub specs: &'a [Spec],
    pub spec: &'a Spec,
    pub mode: Mode,
    pub btf: Option<&'a Path>,
    pub flags: u32,
    pub log_level: u32,
}

/// An object after an attempt to load it. libbpf-rs would close one that failed, with all that it can tell.
pub struct Load {
    pub object: OpenObject,
    pub program: String,
    /// The file and line of the program's source.
    pub place: Option<(String, u32)>,
    pub refusal: Option<Errno>,
    pub log: String,
    /// What libbpf had to say.
    pub chatter: String,
}

impl Request<'_> {
    pub fn load(&self) -> Result<Load> {
        let (chatter, mut log) = (Chatter::collect(), Vec::<u8>::with_capacity(LOG_BYTES));
        log.push(0);
        let mut object = open(self.object, self.btf)
            .map_err(|error| Error::msg(format_args!("{error}: {}", chatter.take())))?;
        object::skeleton::prepare(&mut object)?;
        for (mut program, spec) in object.progs_mut().zip(self.specs) {
            let is_the_case = spec.program == self.spec.program;
            program.set_autoload(is_the_case || spec.auxiliary && spec.has(self.mode));
            if is_the_case {
                let raw = program.as_libbpf_object().as_ptr();
                // SAFETY: the program is open. Only the load below writes to the buffer, and within its capacity.
                let flags = unsafe {
                    libbpf_sys::bpf_program__set_log_buf(raw, log.as_mut_ptr().cast(), LOG_BYTES as _);
                    libbpf_sys::bpf_program__flags(raw)
                };
                program.set_flags(flags | self.flags);
                program.set_log_level(self.log_level);
            }
        }
        for mut map in object.maps_mut() {
            // A map that needs privilege would fail the load of programs that do not use it.
            let allowed = self.mode == Mode::Privileged || needs_no_privilege(&map);
            map.set_autocreate(allowed)?;
        }
        let (raw, program) = (object.as_libbpf_object().as_ptr(), self.spec.program.clone());
        // SAFETY: the object is open.
        let mut result = unsafe { libbpf_sys::bpf_object__prepare(raw) };
        // A load that fails frees what this is read from.
        let place = find(&object, &program).and_then(|program| place_of(&object, &program));
        // SAFETY: the object is open. The buffer starts as an empty string, and stays a string.
        let log = unsafe {
            result = if result < 0 { result } else { libbpf_sys::bpf_object__load(raw) };
            CStr::from_ptr(log.as_ptr().cast()).to_string_lossy().into_owned()
        };
        let refusal = (result < 0).then(|| Errno::from_raw(-result));
        Ok(Load { object, program, place, refusal, log: without_annotations(log), chatter: chatter.take() })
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

fn find<'a>(object: &'a OpenObject, program: &str) -> Option<OpenProgram<'a>> {
    object.progs().find(|candidate| candidate.name() == program)
}

fn place_of(object: &OpenObject, program: &OpenProgram) -> Option<(String, u32)> {
    // SAFETY: libbpf gives null, or a record and a C string that last until the object is next used.
    unsafe {
        let first = libbpf_sys::bpf_program__line_info(program.as_libbpf_object().as_ptr()).as_ref()?;
        let btf = libbpf_sys::bpf_object__btf(object.as_libbpf_object().as_ptr()).as_ref()?;
        let file = libbpf_sys::btf__name_by_offset(btf, first.file_name_off);
        (!file.is_null()).then(|| (CStr::from_ptr(file).to_string_lossy().into_owned(), first.line_col >> 10))
    }
}

fn needs_no_privilege(map: &OpenMap) -> bool {
    use MapType::*;
    match map.map_type() {
        Hash | PercpuHash | HashOfMaps => map.map_flags() & libbpf_sys::BPF_F_ZERO_SEED == 0,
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
    pub fn program(&self) -> OpenProgram<'_> {
        find(&self.object, &self.program).expect("the spec is of this object")
    }

    /// The program's descriptor, if it has loaded.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the call reads a field of an open program. The object owns the descriptor, and outlives the borrow.
        unsafe {
            let fd = libbpf_sys::bpf_program__fd(self.program().as_libbpf_object().as_ptr());
            (fd >= 0).then(|| BorrowedFd::borrow_raw(fd))
        }
    }

    /// Whether the kernel judged this program and refused it. A load also fails at a map, at another
    /// program, at a missing symbol, and in silence at a flag or a type that the kernel does not know.
    pub fn was_refused(&self) -> bool {
        let is_unknown = self.log.is_empty() && matches!(self.refusal, Some(Errno::EINVAL | Errno::ENOMEM));
        !is_unknown && self.chatter.contains(&format!("prog '{}': BPF program load failed", self.program))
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
