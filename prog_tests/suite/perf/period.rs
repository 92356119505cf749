//! `PERF_EVENT_IOC_PERIOD` changes how many events make one sample.

use kernbed::prelude::*;

use crate::triggers::{call_marked, on_marked};

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_period() -> Result<()> {
    let event = on_marked().sample_period(2).sample_ip().open()?;
    let mut samples = event.map_samples(1)?;
    call_marked(12);
    ASSERT_EQ!(samples.drain()?.len(), 6, "every second");

    event.set_period(4)?;
    call_marked(1);
    ASSERT_EQ!(samples.drain()?.len(), 1, "the old period ends at once");
    call_marked(12);
    ASSERT_EQ!(samples.drain()?.len(), 3, "every fourth");
    ASSERT_EQ!(event.count()?, 25, "the count does not depend on the period");

    ASSERT_ERRNO!(event.set_period(0), libc::EINVAL, "a period of 0");
    ASSERT_ERRNO!(event.set_period(1 << 63), libc::EINVAL, "a period with the top bit set");
    ASSERT_ERRNO!(on_marked().open()?.set_period(1), libc::EINVAL, "an event that takes no samples");
    Ok(())
}
