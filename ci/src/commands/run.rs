//! `kernbed run` and `kernbed shell`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Cache;
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::Reports;
use kernbed_results::text::one_line;
use kernbed_runner::coverage::Covering;
use kernbed_runner::flags::MinCoverage;
use kernbed_runner::interrupts::forward_to_a_guest;
use kernbed_runner::kinds::kunit;
use kernbed_runner::settings::units::parse_seconds;
use kernbed_runner::settings::{BuildKeys, Settings, VmFlags};
use kernbed_runner::{AgentFile, Invocation, run_foreign_test_binary};
use kernbed_vm::{Command, Outcome, Vm};

const RUN_NOTES: &str = "\
The command runs as root, in this folder and with this environment, and sees the host's files.
What it writes is thrown away, except under --rw.

Exit status: the command's own, or 128+N for signal N; 123 kernel fault; 124 time limit;
1 below --min-coverage; 125 kernbed failed; 126 not executable; 127 not found.

Examples:
  kernbed run -- uname -r
  kernbed run -k apt:6.1 --rw out -- sh -c 'dmesg > out/log'
  kernbed run --arch arm64 -- uname -m
  kernbed run -k build/arch/x86/boot/bzImage --module ./toy.ko --timeout 60 -- ./toy-test
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='kernbed run --' cargo test";

const SHELL_NOTES: &str = "\
The shell is $SHELL, or in a root that lacks it, bash or sh. Leaving it ends the VM.

Examples:
  kernbed shell
  kernbed shell -k ~/linux --gdb --rw .";

/// Run one command in a kernel
#[derive(clap::Args)]
#[command(after_help = RUN_NOTES, args_override_self = true)]
pub struct Run {
    /// End the VM when the command has run this long, and show what it was doing
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Watch for late kernel faults this long after the command has ended
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    settle: Option<Duration>,
    /// Hand over the whole terminal, keys included, as a full-screen program needs
    #[arg(short, long)]
    tty: bool,
    /// With --coverage, write coverage.info, report.html and the other reports here
    #[arg(long, value_name = "DIR")]
    report_dir: Option<PathBuf>,
    #[command(flatten)]
    minimum: MinCoverage,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    guest: GuestFlags,
}

#[derive(clap::Args)]
struct GuestFlags {
    /// Stop the kernel before the command starts, until gdb continues it; implies --gdb
    #[arg(long)]
    gdb_wait: bool,
    #[command(flatten)]
    vm: VmFlags,
    #[command(flatten)]
    build: BuildKeys,
}

impl GuestFlags {
    fn into_vm(self, folder: &Path) -> Result<Vm> {
        let mut vm = Settings::load(&self.vm, folder)?.vm;
        vm = self.build.build_kernel_of(vm)?;
        vm.gdb_wait = self.gdb_wait;
        let is_debugged = self.vm.gdb || vm.gdb_wait;
        Ok(vm.gdb(is_debugged))
    }
}

/// Open an interactive shell in a kernel
#[derive(clap::Args)]
#[command(after_help = SHELL_NOTES, args_override_self = true)]
pub struct Shell {
    #[command(flatten)]
    guest: GuestFlags,
}

impl Shell {
    pub fn run(self) -> Result<u8> {
        let folder = Settings::enter_callers_folder()?;
        let vm = self.guest.into_vm(&folder)?.with_known_arch()?;
        let own =
            std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
        let of_root = vm.resolve_root(&Cache::open(&vm.cache)?, false)?.and_then(|root| {
            let shells = [own.as_os_str(), "/bin/bash".as_ref(), "/bin/sh".as_ref()];
            shells.into_iter().find(|shell| root.has(shell.as_ref())).map(OsStr::to_owned)
        });
        let (mut command, covering) =
            (Command::new(of_root.unwrap_or(own)), Covering::begin(&vm, "shell", Reports::default())?);
        command.current_dir(&folder).interactive(true).vm(vm);
        covering.end(&run_to_its_end(command, None)?)
    }
}

impl Run {
    pub fn run(mut self, invocation: &Invocation) -> Result<u8> {
        let folder = Settings::enter_callers_folder()?;
        if let Some(agent) = foreign_test_binary(&folder.join(&self.command[0]))? {
            return self.run_tests_of(agent, &folder, invocation);
        }
        self.minimum.imply_coverage(&mut self.guest.vm);
        let mut vm = self.guest.into_vm(&folder)?;
        let reports =
            Reports { dir: self.report_dir, min_coverage: self.minimum.min_coverage, ..Reports::default() };
        let covering = Covering::begin(&vm, &self.command[0].to_string_lossy(), reports)?;
        vm.writable.extend(self.command.iter().filter_map(|word| folder_for_go_coverage(word)));
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).current_dir(&folder).interactive(self.tty).vm(vm);
        command.settle(self.settle.unwrap_or_default());
        covering.end(&run_to_its_end(command, self.timeout.filter(|limit| !limit.is_zero()))?)
    }

    fn run_tests_of(self, agent: AgentFile, folder: &Path, invocation: &Invocation) -> Result<u8> {
        if self.timeout.or(self.settle).is_some()
            || self.tty
            || self.report_dir.is_some()
            || self.minimum.min_coverage.is_some()
            || self.guest.gdb_wait
            || self.guest.build.are_given()
        {
            return Err(Error::usage("a test binary of another architecture takes only the flags of the VM")
                .help("give the binary -w, --settle or --gdb, and put [build] in kernbed.toml"));
        }
        Ok(run_foreign_test_binary(agent, self.command, (&self.guest.vm, &invocation.typed), folder))
    }
}

/// Passes signals on meanwhile, and reports what went wrong.
fn run_to_its_end(mut command: Command, timeout: Option<Duration>) -> Result<Outcome> {
    if let Some(limit) = timeout {
        command.timeout(limit);
    }
    // Until the command runs, a signal simply ends us, and QEMU with us.
    let mut child = command.spawn()?;
    forward_to_a_guest(child.control())?;
    let outcome = child.wait()?;
    if let Some((activity, limit)) = outcome.activity().zip(timeout) {
        let activity: String = activity.lines().map(|line| format!("\n  {line}")).collect();
        say(format_args!("the time limit of {} s has passed{activity}", limit.as_secs_f64()));
    }
    for failure in kunit::failures_in(outcome.kernel_log()) {
        say(format_args!("a KUnit case has failed: {}", one_line(&failure)));
    }
    for fault in outcome.faults() {
        if outcome.has_shown(fault) {
            say(format_args!("kernel fault: {} (its report is above)", fault.title()));
        } else {
            say(fault);
        }
    }
    Ok(outcome)
}

/// A kernbed test binary that cannot run on this machine. As Cargo's runner, this command does what the binary would.
fn foreign_test_binary(program: &Path) -> Result<Option<AgentFile>> {
    if !Arch::of_program(program).is_some_and(Arch::is_foreign) {
        return Ok(None);
    }
    Ok(AgentFile::open(program)?.filter(|agent| !agent.tests.is_empty()))
}

/// Under `go test -exec`, a test binary leaves its coverage in a temporary folder of Go's, from which Go then reads it.
fn folder_for_go_coverage(argument: &OsStr) -> Option<PathBuf> {
    let (flag, path) = argument.to_str()?.split_once('=')?;
    let folder = match flag {
        "-test.coverprofile" => Path::new(path).parent()?,
        "-test.gocoverdir" => Path::new(path),
        _ => return None,
    };
    let real = folder.canonicalize().ok()?;
    real.iter().any(|part| part.to_string_lossy().starts_with("go-build")).then_some(real)
}
