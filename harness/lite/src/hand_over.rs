//! Has the `kernbed` command do what a test binary with a runner of its own would.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use kernbed_protocol::RUNNER_FLAG;

const HELP: &str = "put the command in PATH, as docs/install.md in kernbed's repository explains; or, to build the \
                    runner into the tests, depend on the crate kernbed in place of kernbed-lite";

/// Replaces this process, so Cargo stays its parent and signals reach the runner. It returns only if that fails.
pub fn to_the_command() -> ExitCode {
    let cause = match env::current_exe() {
        Ok(binary) => Command::new("kernbed").arg(RUNNER_FLAG).arg(binary).args(env::args_os()).exec(),
        Err(cause) => cause,
    };
    eprintln!("error: cannot start the command `kernbed`, which runs these tests\n  {cause}\n  help: {HELP}");
    // As libtest ends after any failure.
    ExitCode::from(101)
}
