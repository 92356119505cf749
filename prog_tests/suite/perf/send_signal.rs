//! `bpf_send_signal` signals the whole process, and `bpf_send_signal_thread` only the running thread.

use kernbed::prelude::*;
use nix::sys::signal::{SigSet, Signal};
use progs::SendSignal;

use crate::triggers::{PATIENCE, getpgid};

#[selftest(requires(config("FTRACE_SYSCALLS"), helper(Tracepoint, send_signal_thread)))]
fn send_signal() -> Result<()> {
    let usr1 = Signals::count(libc::SIGUSR1)?;
    let mut skel = load!(SendSignal)?;
    let (globals, _link) = (globals!(skel), skel.progs.enter_getpgid.attach()?);
    globals.signal_number = libc::SIGUSR1;
    let blocked = SigSet::from(Signal::SIGUSR1);
    let in_a_thread_that_blocks_it = |then: &(dyn Fn() -> Result<()> + Sync)| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                ASSERT_OK!(blocked.thread_block());
                getpgid(0);
                ASSERT_OK!(then());
            });
        })
    };

    // The first thread takes it instead.
    in_a_thread_that_blocks_it(&|| usr1.wait_for(1, PATIENCE));
    ASSERT_EQ!((globals.result, usr1.seen()), (0, 1), "to the process");

    // No other thread may.
    globals.to_thread = true;
    in_a_thread_that_blocks_it(&|| {
        Ok(_ = ASSERT_EQ!(blocked.wait()?, Signal::SIGUSR1, "pending in the thread"))
    });
    ASSERT_EQ!((globals.result, usr1.seen()), (0, 1), "to the thread");

    globals.signal_number = 65;
    getpgid(0);
    ASSERT_ERRNO!(globals.result, libc::EINVAL, "a signal that does not exist");
    ASSERT_ERRNO!(usr1.wait_for(2, std::time::Duration::ZERO), libc::ETIMEDOUT, "no more came");
    Ok(())
}
