//! Refuses the host's programs and modules that are for another architecture than the guest.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use kernbed_kernels::arch::Arch;
use kernbed_messages::{Error, ErrorKind, Result};

/// Refuses `program`, or its interpreter if it is a script. The C library would hand either to the shell, which
/// may well exit with 0. `is_the_hosts` says whether the guest finds the host's file at a path, and not a root's.
pub fn check_program(program: &Path, guest: &Arch, is_the_hosts: impl Fn(&Path) -> bool) -> Result<()> {
    if !is_the_hosts(program) {
        return Ok(());
    }
    let interpreter = interpreter_of(program).filter(|path| is_the_hosts(path));
    let Some(its) = Arch::of_program(interpreter.as_deref().unwrap_or(program)).filter(|its| *its != guest)
    else {
        return Ok(());
    };
    let what = interpreter.map_or("it".into(), |path| format!("its interpreter {}", path.display()));
    let summary =
        format_args!("cannot run {}: {what} is for {its}, and the guest is {guest}", program.display());
    let help = if program.starts_with("/usr") {
        format!("name a --root that has it for {guest}, or use --arch {its}")
    } else {
        format!("build it for {guest}, or use --arch {its}")
    };
    Err(Error::new(ErrorKind::NotExecutable, summary).help(help))
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    // Linux reads no more of the line than this.
    let start = File::open(Some(script).filter(|path| path.is_file())?).ok()?.take(256);
    let line = BufReader::new(start).lines().next()?.ok()?;
    Some(line.strip_prefix("#!")?.split_whitespace().next()?.into())
}

pub fn check_module(file: &Path, guest: &Arch) -> Result<()> {
    match Arch::of_program(file).filter(|its| *its != guest) {
        Some(its) => Err(Error::usage(format_args!(
            "the module {} is for {its}, and the guest is {guest}",
            file.display()
        ))
        .help(format_args!("name the folder of its source, which is then built for {guest}"))),
        None => Ok(()),
    }
}
