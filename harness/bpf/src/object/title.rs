//! Section titles that start with `!`, whose programs are loaded and not attached.

use std::ffi::{CString, OsStr};

use libbpf_rs::{OpenProgramMut, ProgramType, libbpf_sys};

use kernbed_agent::{During, Error, Result};

/// The rest of a title that starts with `!`.
pub fn unattached(title: &OsStr) -> Option<&str> {
    title.to_str()?.strip_prefix('!')
}

/// The type and the attach type that libbpf reads from a title.
fn meaning(title: &str) -> Option<(u32, u32)> {
    let (text, mut kind, mut attach_type) = (CString::new(title).ok()?, 0, 0);
    // SAFETY: the call reads a C string, and writes two numbers.
    let result =
        unsafe { libbpf_sys::libbpf_prog_type_by_name(text.as_ptr(), &raw mut kind, &raw mut attach_type) };
    (result == 0).then_some((kind, attach_type))
}

pub fn names_a_type(title: &str) -> bool {
    meaning(title).is_some()
}

/// Such a title means nothing to libbpf, so this sets what the rest of it would have.
pub fn apply(program: &mut OpenProgramMut) -> Result<()> {
    unattached(program.section()).map_or(Ok(()), |title| give(program, title))
}

/// Sets what `title` would have, had it been the program's own.
pub fn give(program: &mut OpenProgramMut, title: &str) -> Result<()> {
    let name = program.name().display();
    let Some((kind, attach_type)) = meaning(title) else {
        return Err(Error::msg(format_args!("the title of {name}, !{title}, names no program type")));
    };
    program.set_prog_type(kind.into());
    program.set_attach_type(attach_type.into());
    let (prefix, target) = title.split_once('/').unwrap_or((title, ""));
    if prefix.ends_with(".s") || prefix == "syscall" {
        program.set_flags(libbpf_sys::BPF_F_SLEEPABLE);
    } else if prefix == "xdp.frags" {
        program.set_flags(libbpf_sys::BPF_F_XDP_HAS_FRAGS);
    }
    if matches!(kind.into(), ProgramType::Tracing | ProgramType::Lsm) && !target.is_empty() {
        program
            .set_attach_target(0, Some(target.into()))
            .during(format_args!("finding {target} for {name}"))?;
    }
    Ok(())
}
