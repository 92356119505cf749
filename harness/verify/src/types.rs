//! Makes a `vmlinux.h` from the BTF of a kernel, which a guest hands over.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::time::Duration;

use kernbed_kernels::child::memory_file;
use kernbed_messages::{Context, Error, Result};
use kernbed_vm::{Command, Vm};
use libbpf_rs::btf::types::{DeclTag, Func};
use libbpf_rs::btf::{Btf, ReferencesType};
use libbpf_rs::{AsRawLibbpf, libbpf_sys};

/// The switches have the names that programs written for bpftool's header define.
const OPENING: &CStr = c"#ifndef __VMLINUX_H__
#define __VMLINUX_H__

#ifndef BPF_NO_PRESERVE_ACCESS_INDEX
#pragma clang attribute push (__attribute__((preserve_access_index)), apply_to = record)
#endif

#ifndef __ksym
#define __ksym __attribute__((section(\".ksyms\")))
#endif
#ifndef __weak
#define __weak __attribute__((weak))
#endif

";
const BEFORE_KFUNCS: &CStr = c"
#ifndef BPF_NO_KFUNC_PROTOTYPES
";
const CLOSING: &CStr = c"#endif

#ifndef BPF_NO_PRESERVE_ACCESS_INDEX
#pragma clang attribute pop
#endif

#endif";

unsafe extern "C" {
    fn vfprintf(
        stream: *mut c_void,
        format: *const c_char,
        arguments: *mut libbpf_sys::__va_list_tag,
    ) -> c_int;
}

unsafe extern "C" fn print(
    stream: *mut c_void,
    format: *const c_char,
    arguments: *mut libbpf_sys::__va_list_tag,
) {
    // SAFETY: libbpf passes the stream that it was given, and a format with its arguments.
    unsafe { vfprintf(stream, format, arguments) };
}

/// With no `vm`, it is for this machine's own kernel.
pub fn header(vm: Option<&Vm>) -> Result<String> {
    const FILE: &str = "/sys/kernel/btf/vmlinux";
    let Some(vm) = vm else {
        return std::fs::read(FILE).and_then(|raw| dump(&raw)).cannot(format_args!("turn {FILE} into C"));
    };
    let output = Command::new("cat")
        .arg(FILE)
        .current_dir("/")
        .vm(vm.clone())
        .timeout(Duration::from_secs(120))
        .output()?;
    if !output.outcome.success() {
        let error = Error::infrastructure("the kernel did not give its types")
            .detail(String::from_utf8_lossy(&output.stderr));
        return Err(error.details(output.outcome.faults()).help("it needs CONFIG_DEBUG_INFO_BTF"));
    }
    dump(&output.stdout).cannot("turn the kernel's BTF into C")
}

fn dump(raw: &[u8]) -> std::io::Result<String> {
    let path = |file: &std::fs::File| format!("/proc/self/fd/{}", file.as_raw_fd());
    let (mut source, text) = (memory_file("BTF")?, memory_file("vmlinux.h")?);
    source.write_all(raw)?;
    let btf = Btf::from_path(path(&source)).map_err(std::io::Error::other)?;
    let tags = btf.type_by_kind::<DeclTag>().filter(|tag| tag.name().is_some_and(|name| name == "bpf_kfunc"));
    let kfuncs: Vec<_> = tags.filter_map(|tag| Func::try_from(tag.referenced_type()).ok()).collect();

    // SAFETY: the stream and the dumper are checked for null, and freed once, the dumper first. The
    // BTF outlives both, and each string outlives the call that reads it.
    let failed = unsafe {
        let stream = libc::fdopen(text.try_clone()?.into_raw_fd(), c"w".as_ptr());
        let dumper = libbpf_sys::btf_dump__new(
            btf.as_libbpf_object().as_ptr(),
            Some(print),
            stream.cast(),
            std::ptr::null(),
        );
        if stream.is_null() || dumper.is_null() {
            return Err(std::io::Error::last_os_error());
        }
        libc::fputs(OPENING.as_ptr(), stream);
        let failed = (1..btf.len() as u32).any(|id| libbpf_sys::btf_dump__dump_type(dumper, id) < 0);
        libc::fputs(BEFORE_KFUNCS.as_ptr(), stream);
        for kfunc in kfuncs {
            let name = CString::new(kfunc.name().unwrap_or_default().as_encoded_bytes()).unwrap_or_default();
            let options = libbpf_sys::btf_dump_emit_type_decl_opts {
                sz: size_of::<libbpf_sys::btf_dump_emit_type_decl_opts>() as _,
                field_name: name.as_ptr(),
                ..Default::default()
            };
            libc::fputs(c"extern ".as_ptr(), stream);
            libbpf_sys::btf_dump__emit_type_decl(
                dumper,
                kfunc.referenced_type_id().into(),
                &raw const options,
            );
            libc::fputs(c" __weak __ksym;\n".as_ptr(), stream);
        }
        libc::fputs(CLOSING.as_ptr(), stream);
        libbpf_sys::btf_dump__free(dumper);
        libc::fclose(stream) != 0 || failed
    };
    if failed {
        Err(std::io::Error::other("libbpf could not write every type"))
    } else {
        std::fs::read_to_string(path(&text))
    }
}
