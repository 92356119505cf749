//! The files that describe the command to a shell and to `man`.

use std::path::Path;

use kernbed_kernels::Context;
use kernbed_vm::Result;

use crate::output::print;

pub fn print_completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "kernbed", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(0)
}

/// Writes `kernbed.1`, and a page for each command below it.
pub fn write_pages(dir: &Path, command: clap::Command) -> Result<u8> {
    clap_mangen::generate_to(command, dir).cannot_write(format_args!("manual pages to {}", dir.display()))?;
    Ok(0)
}
