//! The life of the process that runs one test.

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

use super::crash;
use super::record::{self, Record, channel};
use crate::protocol::{Ending, Kind, Order};
use crate::registry::Selftest;
use crate::{Result, sys};

static CURRENT: OnceLock<Order> = OnceLock::new();

/// What this process was told to run.
pub fn order() -> Option<&'static Order> {
    CURRENT.get()
}

pub(super) fn run(test: &Selftest, order: &Order, agents_fds: [i32; 2]) -> ! {
    CURRENT.get_or_init(|| order.clone());
    for fd in agents_fds {
        let _ = unistd::close(fd);
    }
    // Its own group, so that a test can signal all its children and miss the agent.
    let _ = unistd::setpgid(Pid::this(), Pid::this());
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    let _ = std::ffi::CString::new(test.comm()).map(|name| prctl::set_name(&name));
    let _ = SigSet::empty().thread_set_mask();
    sys::unbuffer_c_stdout();
    crash::install();
    if order.verbosity >= 2 {
        libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Debug, |_, message| eprint!("{message}"))));
    }

    let skipped =
        attempt(|| test.requires.iter().try_for_each(|need| need.check()).and_then(|()| test.body.run()));
    if let Some(reason) = &skipped {
        Record::new(Kind::Skip).field(reason).send();
    }
    let ending = if skipped.is_some() { Ending::Skipped } else { Ending::Returned };
    channel().tally.ending.store(ending as u32, Ordering::SeqCst);
    sys::exit_now(0)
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
