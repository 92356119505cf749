//! `PERF_EVENT_IOC_MODIFY_ATTRIBUTES` moves a breakpoint, and changes nothing else about an event.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernbed::libbpf_rs::libbpf_sys::PERF_COUNT_SW_DUMMY;
use kernbed::prelude::*;

use crate::triggers::{call_marked, on_marked};

static WATCHED: AtomicU32 = AtomicU32::new(0);

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_modify_attributes() -> Result<()> {
    let event = on_marked().open()?;
    let trigger_both = || {
        call_marked(1);
        (0..10).for_each(|value| WATCHED.store(value, Relaxed));
    };
    trigger_both();
    ASSERT_EQ!(event.count()?, 1, "as a breakpoint");

    let watchpoint = PerfAttr::watch_writes(WATCHED.as_ptr()).exclude_kernel();
    event.modify_attributes(&watchpoint)?;
    trigger_both();
    ASSERT_EQ!(event.count()?, 11, "as a watchpoint");

    event.modify_attributes(&on_marked().disabled())?;
    trigger_both();
    ASSERT_EQ!(event.count()?, 11, "moved and switched off");

    let software = PerfAttr::software(PERF_COUNT_SW_DUMMY);
    ASSERT_ERRNO!(event.modify_attributes(&watchpoint.sample_period(3)), libc::EINVAL, "another period");
    ASSERT_ERRNO!(event.modify_attributes(&software), libc::EINVAL, "another type");
    ASSERT_ERRNO!(software.open()?.modify_attributes(&software), libc::EOPNOTSUPP, "no breakpoint");
    Ok(())
}
