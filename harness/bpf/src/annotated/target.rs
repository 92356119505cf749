//! The function that a program is for: the one that its title names, or the one that the user does.

use std::os::fd::BorrowedFd;

use kernbed_agent::{Result, Target, skip};
use libbpf_rs::ProgramType;
use nix::errno::Errno;

use super::libbpf::Program;

/// The function in a title such as `fentry/tcp_close`.
pub fn in_title(program: &Program) -> String {
    program.title().split_once('/').map(|(_, function)| function.into()).unwrap_or_default()
}

/// A tool that chooses the function at run time leaves it out of the title, or writes one of these.
pub fn is_placeholder(function: &str) -> bool {
    ["", "foo", "func"].contains(&function)
        || function.split('_').any(|word| word == "dummy" || word == "placeholder")
}

/// Whether the kernel must know the function before it can verify the program.
pub fn is_needed_to_load(program: &Program) -> bool {
    matches!(program.kind(), ProgramType::Tracing | ProgramType::Lsm | ProgramType::Ext)
}

/// What to do about a function that the kernel lacks.
pub fn advice(program: &Program) -> String {
    format!(
        "; if its tool chooses another or leaves it out, say --target {}=FUNCTION or =none",
        program.name()
    )
}

/// Skips a program that cannot be loaded for want of a function, whichever kernel this is.
pub fn require(program: &Program, given: Option<&Target>) -> Result<()> {
    let (name, title) = (program.name(), program.title());
    match given {
        _ if !is_needed_to_load(program) => Ok(()),
        Some(Target::None) => skip!("its target is none, and such a program loads only with one"),
        Some(_) => Ok(()),
        None if program.kind() == ProgramType::Ext => skip!(
            "it replaces a function of another program; verify that one's object too, and say --target {name}=OBJECT/FUNCTION"
        ),
        None if is_placeholder(&in_title(program)) => {
            skip!("its title {title} names no real function; give one with --target {name}=FUNCTION")
        }
        None => Ok(()),
    }
}

/// `host` is the other program that `target` is in, if it is in one. It fails if there is no such function.
pub fn aim(program: &Program, target: &Target, host: Option<BorrowedFd>) -> nix::Result<()> {
    match target {
        Target::Function(function) | Target::Program { function, .. } if is_needed_to_load(program) => {
            program.set_target(host, function)
        }
        _ => Ok(()),
    }
}

/// For a program that has not loaded: says so if that is for want of its function, and skips if the kernel is not
/// to blame for it.
pub fn explain_failure(program: &Program, given: Option<&Target>, errno: Errno) -> Result<Option<String>> {
    require(program, given)?;
    let function = given.map_or(in_title(program), Target::to_string);
    let is_missing = is_needed_to_load(program) && errno == Errno::ESRCH;
    Ok(is_missing.then(|| format!("this kernel has no {function} to attach to{}", advice(program))))
}
