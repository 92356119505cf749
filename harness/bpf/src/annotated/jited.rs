//! Lists a program's machine code with LLVM's disassembler, whose notation `__jited` patterns are written in.
//!
//! The library comes with clang. It is loaded only for a case that needs it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::Write;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::OnceLock;

use libbpf_rs::libbpf_sys::bpf_prog_info;
use libloading::Library;

use crate::arch::THIS;
use crate::guards::Sysctl;
use crate::sys;
use kernbed_agent::{During, Error, Result, skip};

const FOLDERS: [&str; 3] = [THIS.library_dir, "/usr/lib64", "/usr/lib"];
/// From LLVM's `DisassemblerTypes.h` and `Disassembler.h`.
const BRANCH: u64 = 1;
const HEX_IMMEDIATES: u64 = 2;

pub fn is_enabled() -> bool {
    Sysctl::get("net.core.bpf_jit_enable").is_ok_and(|value| value != "0")
}

pub fn listing(program: BorrowedFd) -> Result<String> {
    let mut info = bpf_prog_info::default();
    sys::bpf_info(program, &mut info).during("asking for the machine code")?;
    let (mut code, mut lengths) =
        (vec![0u8; info.jited_prog_len as usize], vec![0u32; info.nr_jited_func_lens as usize]);
    let mut info = bpf_prog_info {
        jited_prog_len: info.jited_prog_len,
        jited_prog_insns: code.as_mut_ptr().expose_provenance() as u64,
        nr_jited_func_lens: info.nr_jited_func_lens,
        jited_func_lens: lengths.as_mut_ptr().expose_provenance() as u64,
        ..Default::default()
    };
    sys::bpf_info(program, &mut info).during("asking for the machine code")?;
    if code.is_empty() || info.jited_prog_insns == 0 {
        skip!("kernbed cannot check __jited, as the JIT is off or the kernel hides its code");
    }
    static LLVM: OnceLock<Option<Library>> = OnceLock::new();
    let Some(llvm) = LLVM.get_or_init(load_llvm) else {
        skip!("kernbed cannot check __jited without libLLVM, which comes with clang")
    };
    let (mut text, mut rest) = (String::new(), &code[..]);
    for (index, len) in lengths.into_iter().enumerate() {
        let function = rest.split_off(..len as usize).unwrap_or_default();
        let _ = writeln!(text, "func #{index}:\n{}", disassemble(llvm, function)?);
    }
    Ok(text)
}

/// The newest that has this architecture's disassembler, ready for use.
fn load_llvm() -> Option<Library> {
    let version = |file: &PathBuf| {
        let name = file.file_name()?.to_str()?.strip_prefix("libLLVM").filter(|rest| rest.contains(".so"))?;
        name.split(|letter: char| !letter.is_ascii_digit()).find_map(|number| number.parse::<u32>().ok())
    };
    let files = FOLDERS.into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let found: BTreeSet<_> = files.filter_map(|file| Some((version(&file)?, file))).collect();
    // SAFETY: LLVM's own start-up code runs, and each of the three functions takes and gives nothing.
    found.into_iter().rev().find_map(|(_, file)| unsafe {
        let llvm = Library::new(file).ok()?;
        for part in ["TargetInfo", "TargetMC", "Disassembler"] {
            llvm.get::<unsafe extern "C" fn()>(format!("LLVMInitialize{}{part}", THIS.llvm_name).as_bytes())
                .ok()?();
        }
        Some(llvm)
    })
}

/// The targets of a function's jumps within itself. They are called `L0`, `L1`, … in order.
struct Labels {
    len: u64,
    targets: BTreeSet<u64>,
    /// LLVM reads a name after the call that gave it.
    last_name: CString,
}

impl Labels {
    fn name(&self, offset: u64) -> Option<String> {
        self.targets.contains(&offset).then(|| format!("L{}", self.targets.range(..offset).count()))
    }
}

extern "C" fn look_up(
    labels: &RefCell<Labels>,
    target: u64,
    kind: &mut u64,
    _from: u64,
    name: &mut *const c_char,
) -> *const c_char {
    let mut labels = labels.borrow_mut();
    *name = std::ptr::null();
    if std::mem::take(kind) != BRANCH || target >= labels.len {
        return std::ptr::null();
    }
    labels.targets.insert(target);
    labels.last_name = CString::new(labels.name(target).unwrap_or_default()).unwrap_or_default();
    labels.last_name.as_ptr()
}

fn disassemble(llvm: &Library, code: &[u8]) -> Result<String> {
    type Create = unsafe extern "C" fn(
        *const c_char,
        *const RefCell<Labels>,
        c_int,
        *const c_void,
        *const c_void,
    ) -> *mut c_void;
    type Decode = unsafe extern "C" fn(*mut c_void, *const u8, u64, u64, *mut c_char, usize) -> usize;
    let labels = RefCell::new(Labels {
        len: code.len() as u64,
        targets: BTreeSet::new(),
        last_name: CString::default(),
    });
    let mut lines = Vec::new();
    // SAFETY: the types are those of LLVM's stable C interface. The context is checked for null, and
    // disposed of while the labels live. LLVM reads only the rest of `code`, and ends its text with a NUL.
    unsafe {
        let (create, decode) =
            (llvm.get::<Create>(b"LLVMCreateDisasm")?, llvm.get::<Decode>(b"LLVMDisasmInstruction")?);
        let set_options =
            llvm.get::<unsafe extern "C" fn(*mut c_void, u64) -> c_int>(b"LLVMSetDisasmOptions")?;
        let dispose = llvm.get::<unsafe extern "C" fn(*mut c_void)>(b"LLVMDisasmDispose")?;
        let context = create(
            THIS.llvm_triple.as_ptr(),
            &raw const labels,
            0,
            std::ptr::null(),
            look_up as *const c_void,
        );
        if context.is_null() {
            return Err(Error::msg(format_args!("LLVM has no disassembler for {}", THIS.llvm_name)));
        }
        set_options(context, HEX_IMMEDIATES);
        // The labels get their final numbers only once all are known.
        for _ in 0..2 {
            let (mut offset, mut text) = (0, [0; 256]);
            lines.clear();
            while let Some(rest @ [_, ..]) = code.get(offset..) {
                let len = decode(
                    context,
                    rest.as_ptr(),
                    rest.len() as u64,
                    offset as u64,
                    text.as_mut_ptr(),
                    text.len(),
                );
                let line = if len > 0 { CStr::from_ptr(text.as_ptr()) } else { c"\t(bad)" };
                lines.push((offset, &rest[..len.max(1)], line.to_string_lossy().into_owned()));
                offset += len.max(1);
            }
        }
        dispose(context);
    }
    let line = |(offset, bytes, text): (usize, &[u8], String)| {
        let bytes: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let label = labels.borrow().name(offset as u64).map(|name| name + ":").unwrap_or_default();
        format!("{offset:x}:\t{bytes:36}{label}{text}\n")
    };
    Ok(lines.into_iter().map(line).collect())
}
