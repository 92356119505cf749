//! `PERF_EVENT_IOC_REFRESH` allows so many samples, each with a `SIGIO`, and then switches the event off.

use kernbed::prelude::*;

use crate::triggers::{call_marked, on_marked};

#[selftest(requires(config("HAVE_HW_BREAKPOINT")))]
fn perf_refresh() -> Result<()> {
    let sigio = Signals::count(libc::SIGIO)?;
    let event = on_marked().sample_period(1).disabled().open()?;
    event.signal_this_thread()?;

    event.refresh(2)?;
    call_marked(5);
    ASSERT_EQ!((event.count()?, sigio.seen()), (2, 2), "a limit of two");

    event.refresh(1)?;
    event.refresh(2)?;
    call_marked(5);
    ASSERT_EQ!((event.count()?, sigio.seen()), (5, 5), "limits add up");

    ASSERT_ERRNO!(on_marked().open()?.refresh(1), libc::EINVAL, "an event that takes no samples");
    ASSERT_ERRNO!(
        on_marked().sample_period(1).inherit().open()?.refresh(1),
        libc::EINVAL,
        "an inherited event"
    );
    Ok(())
}
