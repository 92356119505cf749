//! An agent with no tests of its own. It runs annotated objects and other people's programs.
//!
//! The `kernbed` command is such an agent too, and builds this one for a guest that cannot run the command.

use std::process::ExitCode;

kernbed_protocol::embed_agent_note!();

fn main() -> ExitCode {
    kernbed_agent::serve_if_agent(&kernbed_bpf::BpfToolkit).unwrap_or_else(|| {
        eprintln!("this program is for the kernbed command to start in a guest");
        ExitCode::FAILURE
    })
}
