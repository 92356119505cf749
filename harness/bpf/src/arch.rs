//! What the toolkit knows of the architecture that it is compiled for.

use std::ffi::CStr;

pub struct Arch {
    /// As an annotation such as `__arch_x86_64` spells it.
    pub tag: &'static str,
    /// What the kernel puts before a system call's name, to name its entry.
    pub syscall_prefix: &'static str,
    /// Where Debian keeps its libraries.
    pub library_dir: &'static str,
    /// What LLVM calls it, in the names of its functions and as a target.
    pub llvm_name: &'static str,
    pub llvm_triple: &'static CStr,
    /// The length that a breakpoint on an instruction must be given.
    pub breakpoint_len: usize,
}

#[cfg(target_arch = "x86_64")]
pub const THIS: Arch = Arch {
    tag: "X86_64",
    syscall_prefix: "__x64_sys_",
    library_dir: "/usr/lib/x86_64-linux-gnu",
    llvm_name: "X86",
    llvm_triple: c"x86_64-unknown-linux-gnu",
    breakpoint_len: 8,
};

#[cfg(target_arch = "aarch64")]
pub const THIS: Arch = Arch {
    tag: "ARM64",
    syscall_prefix: "__arm64_sys_",
    library_dir: "/usr/lib/aarch64-linux-gnu",
    llvm_name: "AArch64",
    llvm_triple: c"aarch64-unknown-linux-gnu",
    breakpoint_len: 4,
};
