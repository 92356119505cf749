//! The `kernbed` command.

mod bisect;
mod compare;
mod doctor;
mod gate;
mod kernel;
mod new;
mod report;
mod run;
mod selftests;
mod sides;
mod suites;
mod types;
mod validate;
mod verify;
mod workbench;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use kernbed::internal::{Ending, Settings, VmFlags};
use kernbed_vm::internal::Context;
use kernbed_vm::{Error, ErrorKind, Result};

const EXAMPLES: &str = "\
Examples:
  kernbed new my-tests                     a crate whose `cargo test` runs in a kernel
  kernbed run -- uname -r                  in the newest kernel from apt
  kernbed run -k ~/linux -- ./my-test      in a kernel that you have built
  kernbed shell -k apt:6.1                 a shell in another
  kernbed gate                             has anything got worse?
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
    Kernel(kernel::Command),
    Doctor(doctor::Doctor),
    /// Print a script that makes a shell complete these commands
    #[command(after_help = "Example:\n  source <(kernbed completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Foreign(Box<suites::foreign::Foreign>),
}

fn main() -> ExitCode {
    if let Some(status) = kernbed::internal::serve_if_agent() {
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
        Command::Completions { shell } => completions(shell),
        Command::Run(run) => run.run(),
        Command::Shell(shell) => shell.run(),
        Command::Verify(verify) => verify.run(),
        Command::Gate(gate) => gate.run(),
        Command::Compare(compare) => compare.run(),
        Command::Validate(validate) => validate.run(),
        Command::Bisect(bisect) => bisect.run(),
        Command::Report(report) => report.run(),
        Command::Foreign(foreign) => foreign.run(),
        Command::Kernel(command) => command.run(),
        Command::Doctor(doctor) => doctor.run(),
    };
    ExitCode::from(status.unwrap_or_else(|error: Error| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        failure(error.kind(), passes_status_on)
    }))
}

fn completions(shell: clap_complete::Shell) -> Result<u8> {
    // The generators offer hidden commands too.
    let (all, mut script) = (Cli::command(), Vec::new());
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("kernbed").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(shell, &mut command, "kernbed", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(0)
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

fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().cannot("find the working directory")
}

/// The settings that hold here, under `flags`.
fn settings(flags: &VmFlags) -> Result<Settings> {
    if flags.kernel.len() > 1 {
        return Err(Error::usage("-k is given twice, and this command takes one kernel")
            .help("`kernbed gate` takes several"));
    }
    Settings::load(flags, &current_dir()?)
}

/// The exit status for a run of tests.
fn status_of(ending: Ending) -> u8 {
    match ending {
        Ending::Passed => 0,
        Ending::Failed => 1,
        Ending::CutShort(kind) => failure(kind, false),
    }
}

/// Prints a line. A reader that has gone is no reason to panic.
fn print(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
