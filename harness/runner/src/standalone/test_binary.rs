//! The ways in which a test binary is run on the host: by itself, or by the `kernbed` command on its behalf.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use kernbed_messages::Result;
use kernbed_protocol::RUNNER_FLAG;

use super::{Ending, Standalone};
use crate::adapters::selftests::{Selftests, workspace_root};
use crate::agent_file::AgentFile;
use crate::args::Args;
use crate::interrupts;
use crate::settings::{Settings, VmFlags};
use crate::suite::Suite;

/// What libtest exits with for a failure of any kind.
const FAILED: u8 = 101;

/// The `main` of a test binary on the host.
pub fn test_binary_main() -> ExitCode {
    run_own_tests(AgentFile::of_this_process, std::env::args_os())
}

/// If a test binary that has no runner has handed itself over to this process, does what its `main` would.
pub fn run_if_handed_a_test_binary() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    words.next().filter(|first| first == RUNNER_FLAG)?;
    let binary = words.next()?;
    Some(run_own_tests(|| AgentFile::of(binary.as_ref()), words))
}

fn run_own_tests(
    open: impl FnOnce() -> Result<AgentFile>,
    command_line: impl IntoIterator<Item = OsString>,
) -> ExitCode {
    let standalone = |args| Ok(Standalone::new(suite_of(open()?, &Settings::enter_callers_folder()?), args));
    run_as_libtest(command_line, standalone).into()
}

/// Does the same for a test binary of another architecture, which cannot be its own runner here. Its tests run in
/// `dir`, and the flags on its `command_line` beat those of `vm`.
pub fn run_foreign_test_binary(
    agent: AgentFile,
    command_line: Vec<OsString>,
    vm: &VmFlags,
    dir: &Path,
) -> u8 {
    let standalone = |args: Args| {
        let mut flags = vm.clone();
        flags.config = args.vm.config.clone().or(flags.config);
        let mut settings = Settings::load(&flags, dir)?;
        settings.vm = args.vm.apply(settings.vm).gdb(vm.gdb || args.vm.gdb);
        settings.vm.kernel.arch = args.vm.arch.or(vm.arch).or(agent.arch);
        let suite = suite_of(agent, dir);
        settings.vm.in_reach.push(suite.root.clone());
        Ok(Standalone { settings: Some(settings), runner_flags: vm.words(), ..Standalone::new(suite, args) })
    };
    run_as_libtest(command_line, standalone)
}

fn run_as_libtest(
    command_line: impl IntoIterator<Item = OsString>,
    standalone: impl FnOnce(Args) -> Result<Standalone>,
) -> u8 {
    let passed = match Args::from_environment(command_line) {
        Ok(args) => match standalone(args).and_then(Standalone::run) {
            Ok((ending, _)) => ending == Ending::Passed,
            Err(error) => {
                eprintln!("error: {error}");
                false
            }
        },
        // It may be the help.
        Err(error) => error.print().is_ok() && !error.use_stderr(),
    };
    interrupts::die_if_caught();
    if passed { 0 } else { FAILED }
}

fn suite_of(agent: AgentFile, dir: &Path) -> Suite {
    let agent = Arc::new(agent);
    Suite {
        package: agent.info.package.clone(),
        root: workspace_root(&agent),
        ..Suite::new(&agent.info.suite, dir, agent.clone(), Arc::new(Selftests))
    }
}
