//! The `kernbed` command.

mod bisect;
mod bpf_target;
mod build_flags;
mod compare;
mod doctor;
mod gate;
mod init;
mod kernel_command;
mod kernel_names;
mod kernels;
mod manual;
mod needs;
mod new;
mod new_files;
mod origin;
mod output;
mod packaged;
mod plain_agent;
mod report;
mod reporter;
mod run;
mod selftests;
mod settings;
mod suites;
mod tree_suites;
mod types;
mod validate;
mod verify;
mod workbench;
mod workflow;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use kernbed_messages::{Error, ErrorKind};

const EXAMPLES: &str = "\
Examples:
  kernbed init && kernbed gate             run this project's tests on two kernels
  kernbed verify *.bpf.o                   do these objects load?
  kernbed new my-tests                     a crate whose `cargo test` runs in a kernel
  kernbed run -- uname -r                  in the newest kernel from apt
  kernbed run -k ~/linux -- ./my-test      in a kernel that you have built
  kernbed shell -k apt:6.1                 a shell in another
  kernbed validate --tree ~/linux          what do my commits break?
  kernbed doctor                           see what this machine lacks";

/// Runs anything in any Linux kernel, in a VM that needs no root, KVM or disk image
#[derive(Parser)]
#[command(name = "kernbed", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    New(new::New),
    Run(run::Run),
    Shell(run::Shell),
    Verify(Box<verify::Verify>),
    Gate(gate::Gate),
    Compare(compare::Compare),
    Validate(validate::Validate),
    Bisect(bisect::Bisect),
    Report(report::Report),
    #[command(subcommand)]
    Kernel(kernel_command::Command),
    Doctor(doctor::Doctor),
    /// Print a script that makes a shell complete these commands
    #[command(after_help = "Example:\n  source <(kernbed completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// For ci/package
    #[command(hide = true)]
    ManualPages {
        dir: PathBuf,
    },
}

// In a guest, this command runs annotated objects and other people's programs for the runner.
kernbed_protocol::embed_agent_note!();

fn main() -> ExitCode {
    if let Some(status) = kernbed_agent::serve_if_agent(&kernbed_bpf::BpfToolkit) {
        return status;
    }
    if let Some(status) = kernbed_runner::run_if_handed_a_test_binary() {
        return status;
    }
    // Every other status of these two may be the command's own.
    let passes_status_on = std::env::args_os().nth(1).is_some_and(|word| word == "run" || word == "shell");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() {
                failure(ErrorKind::Usage, passes_status_on)
            } else {
                0
            });
        }
    };
    let status = match cli.command {
        Command::New(new) => new.run(),
        Command::Init(init) => init.run(),
        Command::Completions { shell } => manual::print_completions(shell, Cli::command()),
        Command::ManualPages { dir } => manual::write_pages(&dir, Cli::command()),
        Command::Run(run) => run.run(),
        Command::Shell(shell) => shell.run(),
        Command::Verify(verify) => verify.run(),
        Command::Gate(gate) => gate.run(),
        Command::Compare(compare) => compare.run(),
        Command::Validate(validate) => validate.run(),
        Command::Bisect(bisect) => bisect.run(),
        Command::Report(report) => report.run(),
        Command::Kernel(command) => command.run(),
        Command::Doctor(doctor) => doctor.run(),
    };
    ExitCode::from(status.unwrap_or_else(|error: Error| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        failure(error.kind(), passes_status_on)
    }))
}

fn failure(kind: ErrorKind, passes_status_on: bool) -> u8 {
    match kind {
        ErrorKind::NotFound if passes_status_on => 127,
        ErrorKind::NotExecutable if passes_status_on => 126,
        _ if passes_status_on => 125,
        ErrorKind::Usage => 2,
        _ => 3,
    }
}
