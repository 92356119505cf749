//! `PERF_EVENT_IOC_ID` gives the number by which an event's samples are known.

use kernbed::libbpf_rs::libbpf_sys::PERF_SAMPLE_ID;
use kernbed::prelude::*;

use crate::triggers::{call_marked, marked, on_marked};

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_id() -> Result<()> {
    let attr =
        on_marked().sample_period(1).sample_ip().with(|attr| attr.sample_type |= u64::from(PERF_SAMPLE_ID));
    let (first, second) = (attr.open()?, attr.open()?);
    ASSERT_GT!(second.id()?, first.id()?, "each event gets a new id");

    let mut buffers = [first.map_samples(1)?, second.map_samples(1)?];
    call_marked(1);
    for (event, samples) in [&first, &second].into_iter().zip(&mut buffers) {
        ASSERT_EQ!(
            samples.drain()?,
            [[marked as *const () as u64, event.id()?]],
            "the sample's address and id"
        );
    }
    ASSERT_ERRNO!(first.map_samples(2), libc::EINVAL, "a second buffer of another size");
    Ok(())
}
