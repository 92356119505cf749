//! `PERF_EVENT_IOC_RESET` clears one event's count, and leaves it on or off as it was.

use kernbed::prelude::*;

use crate::triggers::{call_marked, on_marked};

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_reset() -> Result<()> {
    let (event, bystander) = (on_marked().open()?, on_marked().open()?);
    call_marked(4);
    event.reset()?;
    ASSERT_EQ!(event.count()?, 0, "after the reset");
    call_marked(2);
    ASSERT_EQ!(event.count()?, 2, "it is still on");
    ASSERT_EQ!(bystander.count()?, 6, "another event on the same address");

    event.disable()?;
    event.reset()?;
    call_marked(3);
    ASSERT_EQ!(event.count()?, 0, "it is still off");
    Ok(())
}
