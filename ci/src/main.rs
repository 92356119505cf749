//! The `kernbed` command. In a guest it is an agent, which runs annotated objects and other people's programs.

#[cfg(feature = "commands")]
mod commands;

use std::process::ExitCode;

#[cfg(feature = "commands")]
use self::commands::run;

kernbed_protocol::embed_agent_note!();

fn main() -> ExitCode {
    kernbed_agent::serve_if_agent(&kernbed_bpf::BpfToolkit).unwrap_or_else(run)
}

#[cfg(not(feature = "commands"))]
fn run() -> ExitCode {
    eprintln!("this build of kernbed has no commands, and is only for another to start in a guest");
    ExitCode::FAILURE
}
