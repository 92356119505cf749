//! Section titles that start with `!`, whose programs are loaded and not attached.

use std::ffi::{CString, OsStr};

use libbpf_rs::{OpenProgramMut, ProgramType, libbpf_sys};

use kernbed_agent::{During, Error, Result};

/// The rest of a title that starts with `!`.
pub fn unattached(title: &OsStr) -> Option<&str> {
    title.to_str()?.strip_prefix('!')
}

/// Such a title means nothing to libbpf, so this sets what the rest of it would have.
pub fn apply(program: &mut OpenProgramMut) -> Result<()> {
    let Some(title) = unattached(program.section()) else { return Ok(()) };
    let (name, mut kind, mut attach_type) = (program.name().display(), 0, 0);
    let text = CString::new(title)?;
    // SAFETY: the call reads a C string, and writes two numbers.
    if unsafe { libbpf_sys::libbpf_prog_type_by_name(text.as_ptr(), &raw mut kind, &raw mut attach_type) } < 0
    {
        return Err(Error::msg(format_args!("the title of {name}, !{title}, names no program type")));
    }
    program.set_prog_type(kind.into());
    program.set_attach_type(attach_type.into());
    let (prefix, target) = title.split_once('/').unwrap_or((title, ""));
    if prefix.ends_with(".s") {
        program.set_flags(libbpf_sys::BPF_F_SLEEPABLE);
    }
    if matches!(kind.into(), ProgramType::Tracing | ProgramType::Lsm) && !target.is_empty() {
        program
            .set_attach_target(0, Some(target.into()))
            .during(format_args!("finding {target} for {name}"))?;
    }
    Ok(())
}
