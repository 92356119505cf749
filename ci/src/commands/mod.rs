//! One file for each command, in which flags become a request and results are printed.

mod bisect;
mod compare;
mod doctor;
mod exec;
mod gate;
mod init;
mod kernel;
mod manual;
mod new;
mod report;
mod run;
mod validate;
mod verify;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use kernbed_messages::{ErrorKind, Result};
use kernbed_runner::flags::Typed;
use kernbed_runner::kinds::KINDS;
use kernbed_runner::{Invocation, interrupts};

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
    Exec(exec::Exec),
    Verify(Box<verify::Verify>),
    Gate(gate::Gate),
    Compare(compare::Compare),
    Validate(validate::Validate),
    Bisect(bisect::Bisect),
    Report(report::Report),
    #[command(subcommand)]
    Kernel(kernel::Command),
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

pub fn run() -> ExitCode {
    if let Some(status) = kernbed_runner::run_if_handed_a_test_binary() {
        return status;
    }
    // Every other status of these may be the command's own.
    let passes_status_on =
        std::env::args_os().nth(1).is_some_and(|word| word == "run" || word == "shell" || word == "exec");
    let status = match parse() {
        Ok((command, invocation)) => command.run(&invocation).unwrap_or_else(|error| {
            let _ = writeln!(std::io::stderr(), "error: {error}");
            failure(error.kind(), passes_status_on)
        }),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { failure(ErrorKind::Usage, passes_status_on) } else { 0 }
        }
    };
    interrupts::die_if_caught();
    status.into()
}

fn parse() -> Result<(Command, Invocation), clap::Error> {
    let mut cli = Cli::command();
    let matches = cli.try_get_matches_from_mut(std::env::args_os())?;
    let typed =
        matches.subcommand().and_then(|(name, matches)| Some(Typed::of(cli.find_subcommand(name)?, matches)));
    let invocation = Invocation {
        typed: typed.unwrap_or_default(),
        kinds: KINDS.into_iter().chain([kernbed_verify::KIND]).collect(),
        command_as_agent: kernbed_origin::command_as_agent,
    };
    Ok((Cli::from_arg_matches(&matches)?.command, invocation))
}

impl Command {
    fn run(self, invocation: &Invocation) -> Result<u8> {
        match self {
            Self::New(new) => new.run(),
            Self::Init(init) => init.run(),
            Self::Completions { shell } => manual::print_completions(shell, Cli::command()),
            Self::ManualPages { dir } => manual::write_pages(&dir, Cli::command()),
            Self::Run(run) => run.run(invocation),
            Self::Shell(shell) => shell.run(),
            Self::Exec(exec) => exec.run(),
            Self::Verify(verify) => verify.run(invocation),
            Self::Gate(gate) => gate.run(invocation),
            Self::Compare(compare) => compare.run(invocation),
            Self::Validate(validate) => validate.run(invocation),
            Self::Bisect(bisect) => bisect.run(invocation),
            Self::Report(report) => report.run(),
            Self::Kernel(command) => command.run(invocation),
            Self::Doctor(doctor) => doctor.run(invocation),
        }
    }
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
