//! `PERF_EVENT_IOC_PAUSE_OUTPUT` stops the samples and not the count, and what was missed is reported.

use kernbed::prelude::*;

use crate::triggers::{call_marked, on_marked};

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_pause_output() -> Result<()> {
    let event = on_marked().sample_period(1).sample_ip().open()?;
    ASSERT_ERRNO!(event.pause_output(true), libc::EINVAL, "an event with no buffer");
    let mut samples = event.map_samples(1)?;
    call_marked(2);

    event.pause_output(true)?;
    call_marked(5);
    ASSERT_EQ!((samples.drain()?.len(), event.count()?), (2, 7), "samples and count during the pause");

    event.pause_output(false)?;
    call_marked(1);
    ASSERT_EQ!((samples.drain()?.len(), samples.lost()), (1, 5), "samples and losses after it");
    Ok(())
}
