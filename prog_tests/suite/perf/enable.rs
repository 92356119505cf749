//! `PERF_EVENT_IOC_ENABLE` and `DISABLE`: an event counts exactly while it is on.

use kernbed::prelude::*;

use crate::triggers::{call_marked, on_marked};

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_enable() -> Result<()> {
    let event = on_marked().disabled().open()?;
    call_marked(2);
    ASSERT_EQ!(event.count()?, 0, "before it is enabled");

    event.enable()?;
    call_marked(3);
    ASSERT_EQ!(event.count()?, 3, "enabled");

    // Neither request nests: one disable undoes two enables, and the other way round.
    event.enable()?;
    event.disable()?;
    call_marked(5);
    ASSERT_EQ!(event.count()?, 3, "disabled");
    event.disable()?;
    event.enable()?;
    call_marked(7);
    ASSERT_EQ!(event.count()?, 10, "enabled again");

    ASSERT_ERRNO!(on_marked().open_for(-1, -1), libc::EINVAL, "an event for no task on no CPU");
    Ok(())
}
