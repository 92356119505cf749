//! A ring buffer keeps its records in order, hides the discarded, refuses what has no room, and wakes its reader.

use std::time::Duration;

use kernbed::prelude::*;
use progs::Buffers;
use progs::buffers::types::record;

use crate::triggers::{PATIENCE, getpgid};

#[selftest(requires(map_type(RingBuf), config("FTRACE_SYSCALLS")))]
fn ring_buffer() -> Result<()> {
    let mut skel = load!(Buffers)?;
    let (globals, _link) = (globals!(skel), skel.progs.to_ring.attach()?);
    let mut ring = BufferReader::<record>::new(&skel.maps.ring)?;
    let numbers = |records: Vec<record>| records.iter().map(|record| record.number).collect::<Vec<_>>();
    ASSERT_ERRNO!(ring.next_within(Duration::from_millis(1)), libc::ETIMEDOUT, "an empty ring");

    for number in [7, 100, 8] {
        getpgid(number);
    }
    ASSERT_EQ!(globals.unread_bytes, 3 * 128, "each record takes its size and a header");
    ASSERT_EQ!(numbers(ring.drain()?), [7, 8], "without the one discarded");

    // A ring is at least one page, and the kernel always leaves a little of it free. 100 is discarded, so these start higher.
    let room = skel.maps.ring.max_entries() as i32 / 128;
    let (sent, fitting) = (1000..1000 + room + 8, 1000..1000 + room - 1);
    sent.for_each(|number| _ = getpgid(number));
    let fitting = fitting.map(|number| number as _).collect();
    ASSERT_EQ!((numbers(ring.drain()?), globals.refused), (fitting, 9), "a full ring");

    let sender = std::thread::spawn(|| getpgid(55));
    ASSERT_EQ!(ring.next_within(PATIENCE)?.number, 55, "from another thread");
    ASSERT_OK!(sender.join());

    getpgid(1);
    ASSERT_ERR!(BufferReader::<u64>::new(&skel.maps.ring)?.drain(), "a record of the wrong size");
    Ok(())
}
