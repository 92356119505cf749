//! An open object, with its programs and maps. Each pointer here lasts as long as the object that is borrowed.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use kernbed_agent::Result;
use libbpf_rs::libbpf_sys::{
    bpf_insn, bpf_line_info, bpf_link, bpf_map, bpf_object, bpf_object_open_opts, bpf_program,
};
use libbpf_rs::{MapType, OpenObject, ProgramType};
use nix::errno::Errno;

use super::{Libbpf, Types, text_at};
use crate::sys::check;

/// The limit of a verifier's log. Only the pages that the kernel writes to are ever touched.
const LOG_BYTES: usize = 32 << 20;

fn c_string(bytes: &[u8]) -> nix::Result<CString> {
    CString::new(bytes).map_err(|_| Errno::EINVAL)
}

/// It stays open after a load that has failed, where libbpf-rs would close it with all that it can tell.
pub struct Object {
    lib: &'static Libbpf,
    raw: NonNull<bpf_object>,
    /// By the names of programs. Each is a C string, of which libbpf has been told the capacity.
    logs: HashMap<String, Vec<u8>>,
    /// Those that programs are loaded under in the place of their own.
    titles: BTreeMap<String, String>,
}

impl Object {
    /// `btf` stands in for the kernel's BTF in CO-RE relocations.
    pub fn open(lib: &'static Libbpf, bytes: &[u8], name: &str, btf: Option<&Path>) -> nix::Result<Self> {
        lib.share_printer();
        let name = c_string(name.as_bytes())?;
        let btf = btf.map(|path| c_string(path.as_os_str().as_bytes())).transpose()?;
        let options = bpf_object_open_opts {
            sz: size_of::<bpf_object_open_opts>() as _,
            object_name: name.as_ptr(),
            btf_custom_path: btf.as_ref().map_or(ptr::null(), |path| path.as_ptr()),
            ..Default::default()
        };
        // SAFETY: the call reads the bytes and the options, and keeps copies of what it needs.
        let raw = unsafe {
            (lib.bpf_object__open_mem)(bytes.as_ptr().cast(), bytes.len() as _, &raw const options)
        };
        Ok(Self {
            lib,
            raw: NonNull::new(raw).ok_or_else(Errno::last)?,
            logs: HashMap::new(),
            titles: BTreeMap::new(),
        })
    }

    /// Does for it what `<kernbed.h>` promises, and gives programs these `titles`. A tree's objects, which its own
    /// libbpf opens, need neither.
    pub fn apply_our_conventions(&mut self, titles: &BTreeMap<String, String>) -> Result<()> {
        if !self.lib.is_linked {
            return Ok(());
        }
        // SAFETY: the linked libbpf has opened it, and the second owner is never dropped.
        let mut object = ManuallyDrop::new(unsafe { OpenObject::from_ptr(self.raw) });
        for mut program in object.progs_mut() {
            if let Some(title) = program.name().to_str().and_then(|name| titles.get(name)) {
                crate::object::title::give(&mut program, title)?;
            }
        }
        self.titles.clone_from(titles);
        crate::object::skeleton::prepare(&mut object)
    }

    pub fn programs(&self) -> impl Iterator<Item = Program<'_>> {
        // SAFETY: the call takes null or one of the object's programs.
        let after =
            |raw| NonNull::new(unsafe { (self.lib.bpf_object__next_program)(self.raw.as_ptr(), raw) });
        std::iter::successors(after(ptr::null_mut()), move |raw| after(raw.as_ptr()))
            .map(|raw| Program { object: self, raw: raw.as_ptr() })
    }

    pub fn program(&self, name: &str) -> Option<Program<'_>> {
        self.programs().find(|program| program.name() == name)
    }

    pub fn maps(&self) -> impl Iterator<Item = Map<'_>> {
        let after = |raw: *mut bpf_map| {
            // SAFETY: the call takes null or one of the object's maps.
            NonNull::new(unsafe { (self.lib.bpf_object__next_map)(self.raw.as_ptr(), raw) })
        };
        std::iter::successors(after(ptr::null_mut()), move |raw| after(raw.as_ptr()))
            .map(|raw| Map { object: self, raw: raw.as_ptr() })
    }

    /// `None` if it has no BTF. A load that fails frees that, so loading takes the object for itself.
    pub fn types(&self) -> Option<Types<'_>> {
        // SAFETY: the BTF is the object's own, which is borrowed for as long.
        unsafe {
            NonNull::new((self.lib.bpf_object__btf)(self.raw.as_ptr()))
                .map(|btf| Types::borrow(self.lib, btf))
        }
    }

    /// Has the verifier's log of that program kept, for [`Self::log_of`].
    pub fn keep_log_of(&mut self, program: &str, level: u32) {
        let Some(raw) = self.program(program).map(|program| program.raw) else { return };
        let log = self.logs.entry(program.into()).or_insert_with(|| Vec::with_capacity(LOG_BYTES));
        log.push(0);
        // SAFETY: only a load writes to the buffer, and within its capacity. It does not move again.
        unsafe {
            (self.lib.bpf_program__set_log_buf)(raw, log.as_mut_ptr().cast(), LOG_BYTES as _);
            (self.lib.bpf_program__set_log_level)(raw, level);
        }
    }

    pub fn log_of(&self, program: &str) -> String {
        // SAFETY: the buffer starts as an empty string, and stays a string.
        self.logs.get(program).map(|log| unsafe { text_at(log.as_ptr().cast()) }).unwrap_or_default()
    }

    /// Makes the maps and relocates the programs.
    pub fn prepare(&mut self) -> nix::Result<()> {
        // SAFETY: the object is open.
        check(unsafe { (self.lib.bpf_object__prepare)(self.raw.as_ptr()) }).map(drop)
    }

    pub fn load(&mut self) -> nix::Result<()> {
        // SAFETY: the object is open.
        check(unsafe { (self.lib.bpf_object__load)(self.raw.as_ptr()) }).map(drop)
    }

    fn link(&self, raw: *mut bpf_link) -> nix::Result<Link> {
        Ok(Link { lib: self.lib, raw: NonNull::new(raw).ok_or_else(Errno::last)? })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: it is closed once, and nothing borrows it.
        unsafe { (self.lib.bpf_object__close)(self.raw.as_ptr()) }
    }
}

/// Dropping it detaches.
pub struct Link {
    lib: &'static Libbpf,
    raw: NonNull<bpf_link>,
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        unsafe { (self.lib.bpf_link__destroy)(self.raw.as_ptr()) };
    }
}

/// Defines methods that hand `self.raw`, and their arguments, to a function of the table.
macro_rules! calls {
    ($($method:ident($($parameter:ident: $type:ty),*) -> $result:ty = $function:ident;)*) => {$(
        pub fn $method(&self, $($parameter: $type),*) -> $result {
            // SAFETY: the pointer is of an open object, and the other arguments are plain numbers.
            unsafe { (self.object.lib.$function)(self.raw, $($parameter),*) }.into()
        }
    )*};
}

/// The line of source that the instructions from `instruction` on were compiled from.
#[derive(Clone)]
pub struct SourceLine {
    pub instruction: u32,
    pub file: String,
    pub line: u32,
    pub text: String,
    /// Its file, line and column, as the kernel's records of lines give them.
    pub place: (u32, u32),
}

impl SourceLine {
    pub fn of(record: &bpf_line_info, types: &Types) -> Self {
        let (file, text) = (types.text(record.file_name_off), types.text(record.line_off));
        Self {
            instruction: record.insn_off,
            file,
            line: record.line_col >> 10,
            text,
            place: (record.file_name_off, record.line_col),
        }
    }

    /// As a record has them.
    pub fn fields(&self) -> (&str, u32, &str) {
        (&self.file, self.line, &self.text)
    }
}

pub struct Program<'a> {
    object: &'a Object,
    raw: *mut bpf_program,
}

impl<'a> Program<'a> {
    calls! {
        kind() -> ProgramType = bpf_program__type;
        autoload() -> bool = bpf_program__autoload;
        attach_type() -> u32 = bpf_program__expected_attach_type;
        flags() -> u32 = bpf_program__flags;
        set_flags(flags: u32) -> i32 = bpf_program__set_flags;
        set_autoload(wanted: bool) -> i32 = bpf_program__set_autoload;
    }

    pub fn name(&self) -> String {
        // SAFETY: the call gives a C string of the object's.
        unsafe { text_at((self.object.lib.bpf_program__name)(self.raw)) }
    }

    /// What its `SEC` says, unless it has been given another.
    pub fn title(&self) -> String {
        if let Some(given) = self.object.titles.get(&self.name()) {
            return given.clone();
        }
        // SAFETY: the call gives a C string of the object's.
        unsafe { text_at((self.object.lib.bpf_program__section_name)(self.raw)) }
    }

    /// If so, libbpf does not know what its title says.
    pub fn has_another_title(&self) -> bool {
        self.object.titles.contains_key(&self.name())
    }

    /// `None` unless it has loaded.
    pub fn fd(&self) -> Option<BorrowedFd<'a>> {
        // SAFETY: the object owns the descriptor, and outlives the borrow.
        unsafe {
            let fd = (self.object.lib.bpf_program__fd)(self.raw);
            (fd >= 0).then(|| BorrowedFd::borrow_raw(fd))
        }
    }

    /// Until the object is prepared, these are its own alone.
    pub fn instructions(&self) -> &[bpf_insn] {
        let lib = self.object.lib;
        // SAFETY: the calls give an array of the object's, and its length. Nothing changes it while it is borrowed.
        unsafe {
            let (first, count) = ((lib.bpf_program__insns)(self.raw), (lib.bpf_program__insn_cnt)(self.raw));
            if first.is_null() { &[] } else { std::slice::from_raw_parts(first, count as usize) }
        }
    }

    /// Once the object is prepared, these include the lines of the functions that it calls.
    pub fn source_lines(&self) -> impl Iterator<Item = SourceLine> {
        let (lib, types) = (self.object.lib, self.object.types());
        // SAFETY: the calls give an array of the object's, and its length.
        let records = unsafe {
            let (first, count) =
                ((lib.bpf_program__line_info)(self.raw), (lib.bpf_program__line_info_cnt)(self.raw));
            if first.is_null() { &[] } else { std::slice::from_raw_parts(first, count as usize) }
        };
        records.iter().filter_map(move |record| Some(SourceLine::of(record, types.as_ref()?)))
    }

    /// The function is the kernel's, or one of the program `host`.
    pub fn set_target(&self, host: Option<BorrowedFd>, function: &str) -> nix::Result<()> {
        let (host, function) = (host.map_or(0, |fd| fd.as_raw_fd()), c_string(function.as_bytes())?);
        // SAFETY: the call reads a C string.
        check(unsafe { (self.object.lib.bpf_program__set_attach_target)(self.raw, host, function.as_ptr()) })
            .map(drop)
    }

    /// To what its title names.
    pub fn attach(&self) -> nix::Result<Link> {
        // SAFETY: the program is of an open object.
        self.object.link(unsafe { (self.object.lib.bpf_program__attach)(self.raw) })
    }

    pub fn attach_kprobe(&self, function: &str, at_return: bool) -> nix::Result<Link> {
        let function = c_string(function.as_bytes())?;
        // SAFETY: the call reads a C string.
        self.object.link(unsafe {
            (self.object.lib.bpf_program__attach_kprobe)(self.raw, at_return, function.as_ptr())
        })
    }
}

pub struct Map<'a> {
    object: &'a Object,
    raw: *mut bpf_map,
}

impl Map<'_> {
    calls! {
        kind() -> MapType = bpf_map__type;
        flags() -> u32 = bpf_map__map_flags;
        max_entries() -> u32 = bpf_map__max_entries;
        set_max_entries(count: u32) -> i32 = bpf_map__set_max_entries;
        value_size() -> u32 = bpf_map__value_size;
        set_value_size(bytes: u32) -> i32 = bpf_map__set_value_size;
        autocreate() -> bool = bpf_map__autocreate;
        set_autocreate(wanted: bool) -> i32 = bpf_map__set_autocreate;
        holds_variables() -> bool = bpf_map__is_internal;
        value_type() -> u32 = bpf_map__btf_value_type_id;
    }

    pub fn name(&self) -> String {
        // SAFETY: the call gives a C string of the object's.
        unsafe { text_at((self.object.lib.bpf_map__name)(self.raw)) }
    }

    pub fn do_not_pin(&self) {
        // SAFETY: null stands for no path.
        unsafe { (self.object.lib.bpf_map__set_pin_path)(self.raw, ptr::null()) };
    }

    /// The pattern for the maps inside it, if it holds maps.
    pub fn inner(&self) -> Option<Self> {
        // SAFETY: the call gives null, or a map that this one owns.
        let raw = NonNull::new(unsafe { (self.object.lib.bpf_map__inner_map)(self.raw) })?;
        Some(Self { object: self.object, raw: raw.as_ptr() })
    }

    /// Changes what a map of variables starts with. `None` for any other map.
    pub fn edit_initial_value(&self, edit: impl FnOnce(&mut [u8])) -> Option<()> {
        let mut len = 0;
        // SAFETY: the call gives null, or writable memory of the object's and its length. Nothing else refers to it.
        let initial = unsafe {
            let start = NonNull::new((self.object.lib.bpf_map__initial_value)(self.raw, &raw mut len))?;
            std::slice::from_raw_parts_mut(start.as_ptr().cast::<u8>(), len as usize)
        };
        edit(initial);
        Some(())
    }

    pub fn register_struct_ops(&self) -> nix::Result<Link> {
        // SAFETY: the map is of an open object.
        self.object.link(unsafe { (self.object.lib.bpf_map__attach_struct_ops)(self.raw) })
    }
}
