//! A test binary's command line, on top of `KERNBED_ARGS` and the variables that stand for single flags.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::flags::{Filters, MinCoverage, RunFlags, Typed};

const EXAMPLES: &str = "\
Examples:
  cargo test perf                             the tests whose names contain perf
  cargo test -- -a 'attach_probe/k*'          some subtests of one test
  cargo test -- -k apt:6.1 --report-dir out   on another kernel, with reports

Where no flags can be passed, as under nextest, put them in KERNBED_ARGS.";

/// Runs kernel selftests inside a real kernel, in a VM
#[derive(Parser)]
#[command(name = "cargo test --", bin_name = "cargo test --", args_override_self = true, after_help = EXAMPLES)]
pub struct CommandLine {
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub flags: RunFlags,
    #[command(flatten, next_help_heading = "Running")]
    pub minimum: MinCoverage,
    #[arg(skip)]
    pub typed: Typed,
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn invalid(message: &str) -> clap::Error {
    CommandLine::command().error(ErrorKind::InvalidValue, message)
}

impl CommandLine {
    pub fn read(given: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut given = given.into_iter();
        let mut words: Vec<_> = given.next().into_iter().collect();
        for (name, flag) in [("KERNBED_REPORT_DIR", "--report-dir="), ("RUST_TEST_THREADS", "--jobs=")] {
            words.extend(variable(name).map(|value| OsString::from_iter([flag.into(), value])));
        }
        let extra = shlex::split(&variable("KERNBED_ARGS").unwrap_or_default().to_string_lossy());
        let extra = extra.ok_or_else(|| invalid("KERNBED_ARGS has a quote that is not closed"))?;
        let overridden = Self::try_parse_from([String::new()].iter().chain(&extra))
            .map_or(0, |line| line.flags.vm.kernel.len());
        // A bare -j there must not take the first word of the command line for its number.
        words.extend(extra.into_iter().map(OsString::from).chain(["--test".into()]).chain(given));

        let mut command = Self::command();
        let matches = command.try_get_matches_from_mut(words)?;
        let mut line = Self { typed: Typed::of(&command, &matches), ..Self::from_arg_matches(&matches)? };
        let RunFlags { vm, policy, .. } = &mut line.flags;
        line.minimum.imply_coverage(vm);
        if vm.kernel.len() > overridden + 1 {
            return Err(invalid("-k is given twice, and a run has one kernel; `kernbed gate` takes several"));
        }
        policy.no_capture |= variable("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
        if asks_for_no_vm()? && vm.kernel.is_empty() && !policy.no_vm {
            if variable("KERNBED_KERNEL").is_some() {
                return Err(invalid("KERNBED_NO_VM and KERNBED_KERNEL ask for different kernels; unset one"));
            }
            policy.no_vm = true;
        }
        Ok(line)
    }
}

fn asks_for_no_vm() -> Result<bool, clap::Error> {
    match variable("KERNBED_NO_VM").unwrap_or_default().to_str().map(str::trim) {
        Some("" | "0" | "false") => Ok(false),
        Some("1" | "true") => Ok(true),
        _ => Err(invalid("KERNBED_NO_VM must be 1 or 0")),
    }
}
