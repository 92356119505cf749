//! A `perf_event` program that returns 0 suppresses all of a sample's effects: SIGIO, SIGTRAP, and
//! the use of the event limit. Linux does so from 6.10, and an older kernel must fail this.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kernbed::SignalInfo;
use kernbed::prelude::*;
use progs::PerfSkip;

static SIGNALS_EXPECTED: AtomicBool = AtomicBool::new(false);

fn on_sigio(_: &SignalInfo) {
    ASSERT_TRUE!(SIGNALS_EXPECTED.load(SeqCst), "sigio_expected");
}

fn on_sigtrap(info: &SignalInfo) {
    ASSERT_TRUE!(SIGNALS_EXPECTED.load(SeqCst), "sigtrap_expected");
    ASSERT_EQ!(info.code(), libc::TRAP_PERF, "si_code");
}

#[inline(never)]
extern "C" fn sampled() -> u32 {
    black_box(2)
}

#[selftest(serial)]
fn perf_skip() -> Result<()> {
    // SAFETY: the handlers only read an atomic and assert.
    let (sigio, sigtrap) =
        unsafe { (Signals::handle(libc::SIGIO, on_sigio)?, Signals::handle(libc::SIGTRAP, on_sigtrap)?) };
    let mut skel = load!(PerfSkip)?;
    let globals = globals!(skel);

    let breakpoint = PerfAttr::breakpoint(sampled as *const ()).sample_period(1).sample_ip().precise_ip(3);
    let event = match breakpoint.pinned().exclude_kernel().exclude_hv().sigtrap().remove_on_exec().open() {
        Err(error) if matches!(error.errno(), Some(libc::ENOENT | libc::EOPNOTSUPP)) => {
            skip!("no hardware breakpoints: {error}")
        }
        event => event?,
    };
    event.signal_this_thread()?;
    event.refresh(1)?;
    let _link = event.attach(&skel.progs.filter)?;

    // The program suppresses this sample.
    globals.skipped_ip = sampled as *const () as u64;
    black_box(sampled)();
    ASSERT_EQ!(sigio.seen(), 0, "sigio_count");
    ASSERT_EQ!(sigtrap.seen(), 0, "sigtrap_count");

    // It lets this one through, and the limit of one is still there to be spent.
    globals.skipped_ip = 0;
    SIGNALS_EXPECTED.store(true, SeqCst);
    black_box(sampled)();
    ASSERT_EQ!(sigio.seen(), 1, "sigio_count");
    ASSERT_EQ!(sigtrap.seen(), 1, "sigtrap_count");

    // Now it is spent.
    SIGNALS_EXPECTED.store(false, SeqCst);
    black_box(sampled)();
    ASSERT_EQ!(sigio.seen(), 1, "sigio_count");
    ASSERT_EQ!(sigtrap.seen(), 1, "sigtrap_count");
    Ok(())
}
