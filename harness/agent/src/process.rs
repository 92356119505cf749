//! The life of the process that runs one test.

use std::io::Write;
use std::os::fd::RawFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::OnceLock;

use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Ending, Kind, Order, Program, Work};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

use crate::error::{During, Error, Result};
use crate::record::{self, Record};
use crate::registry::Registry;
use crate::toolkit::Toolkit;
use crate::{crash, injection, sys};

static CURRENT: OnceLock<Order> = OnceLock::new();

/// What this process was told to run.
pub fn order() -> Option<&'static Order> {
    CURRENT.get()
}

pub(crate) fn run(order: &Order, registry: &Registry, toolkit: &dyn Toolkit, agents_fds: [RawFd; 2]) -> ! {
    CURRENT.get_or_init(|| order.clone());
    for fd in agents_fds {
        let _ = unistd::close(fd);
    }
    // Its own group, so that a test can signal all its children and miss the agent.
    let _ = unistd::setpgid(Pid::this(), Pid::this());
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    // A program has its own name, and the kernel's coverage would count this call as the test's.
    if matches!(order.work, Work::Linked | Work::Annotated(_)) {
        let name = std::ffi::CString::new(TestInfo::process_name(&order.test));
        let _ = name.map(|name| prctl::set_name(&name));
    }
    let _ = SigSet::empty().thread_set_mask();
    sys::unbuffer_c_stdout();
    crash::install();
    toolkit.set_verbosity(order.verbosity);

    let skipped = attempt(|| work(order, registry, toolkit));
    if let Some(reason) = &skipped {
        Record::new(Kind::Skip).field(reason).send();
    }
    let ending = if skipped.is_some() { Ending::Skipped } else { Ending::Returned };
    record::tally().set_ending(ending);
    sys::exit_now(0)
}

fn work(order: &Order, registry: &Registry, toolkit: &dyn Toolkit) -> Result<()> {
    if order.injection.is_some() {
        injection::take_part().during("letting its calls be made to fail")?;
    }
    match &order.work {
        Work::Linked => match registry.find(&order.test) {
            Some(test) => (test.body)(),
            None => toolkit
                .run_linked_object(&order.test)
                .unwrap_or_else(|| Err(Error::msg("the test binary has no such test").nowhere())),
        },
        Work::Annotated(object) => toolkit.run_object(object),
        Work::Loader(program) => toolkit.run_loader(command_of(program)),
        Work::Program(program) | Work::Resident { program, .. } | Work::Farewell { program, .. } => {
            run_program(program)
        }
    }
}

fn command_of(program: &Program) -> Command {
    let mut command = Command::new(&program.path);
    command.args(&program.args).envs(program.env.iter().cloned());
    if let Some(dir) = &program.dir {
        command.current_dir(dir).env("PWD", dir);
    }
    command
}

/// Ends this process as `program` ends. It returns only if that cannot be started.
///
/// The program is a child, as it would be of a script. As the leader of our process group it could not
/// start a session, and the `setsid` command would not wait for its own command.
fn run_program(program: &Program) -> Result<()> {
    let status = command_of(program)
        .status()
        .during(format_args!("running {}", program.path.display()))
        .map_err(Error::nowhere)?;
    if let Some(signal) = status.signal() {
        sys::die_by(signal);
    }
    sys::exit_now(status.code().unwrap_or(1))
}

/// Runs a test or a subtest, and records an error or a panic. Returns the reason, if it skipped.
pub fn attempt(body: impl FnOnce() -> Result<()>) -> Option<String> {
    let (pid, before) = (Pid::this(), record::failures());
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    let _ = std::io::stdout().flush();
    let skipped = match result {
        Ok(Ok(())) => None,
        Ok(Err(skip)) if skip.skips => Some(skip.to_string()),
        Ok(Err(error)) => {
            let (file, line) = error.place.map_or(("", 0), |place| (place.file(), place.line()));
            record::fail(file, line, format_args!("{error}"));
            None
        }
        // The hook has recorded it, unless the test replaced the hook or resumed another thread's panic.
        Err(_) if record::failures() > before => None,
        Err(_) => {
            record::fail("", 0, format_args!("panicked"));
            None
        }
    };
    if pid != Pid::this() {
        // A child that the test forked has come back out of it. It must not speak for its parent.
        sys::exit_now((record::failures() > before).into());
    }
    skipped
}
