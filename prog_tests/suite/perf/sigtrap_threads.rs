//! With `sigtrap`, an inherited event raises `SIGTRAP` in the very thread that caused the sample.

use std::cell::Cell;

use kernbed::SignalInfo;
use kernbed::prelude::*;

use crate::triggers::{call_marked, marked, on_marked};

const DATA: u64 = 0x1234_5678_9abc_def0;

thread_local!(static TRAPS: Cell<usize> = const { Cell::new(0) });

fn on_sigtrap(info: &SignalInfo) {
    ASSERT_EQ!(info.code(), libc::TRAP_PERF, "si_code");
    ASSERT_EQ!(info.address(), marked as *const () as usize, "si_addr");
    ASSERT_EQ!(info.perf_data(), DATA, "si_perf_data");
    TRAPS.set(TRAPS.get() + 1);
}

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn sigtrap_threads() -> Result<()> {
    if cfg!(target_arch = "aarch64") {
        skip!("on arm64, a signal's handler returns to the breakpoint that raised it, for ever");
    }
    // SAFETY: the handler only asserts, and counts in a cell that needs no setting up.
    let sigtrap = unsafe { Signals::handle(libc::SIGTRAP, on_sigtrap) }?;
    let attr = on_marked().sample_period(1).inherit().inherit_thread().sigtrap().sig_data(DATA);
    ASSERT_ERRNO!(attr.open(), libc::EINVAL, "sigtrap without remove_on_exec");
    ASSERT_ERRNO!(attr.remove_on_exec().open_for(-1, 0), libc::EINVAL, "sigtrap without a task");
    let _event = attr.remove_on_exec().open()?;

    std::thread::scope(|scope| {
        for calls in 1..=4 {
            scope.spawn(move || {
                call_marked(calls);
                ASSERT_EQ!(TRAPS.get(), calls, "traps in thread {calls}");
            });
        }
    });
    ASSERT_EQ!((TRAPS.get(), sigtrap.seen()), (0, 10), "traps in the first thread, and in all");

    let child = CuedChild::fork(|| {
        call_marked(1);
        ASSERT_EQ!(TRAPS.get(), 0, "traps in a child process, which is no thread");
        Ok(())
    })?;
    child.run()?;
    Ok(())
}
