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

    // A ring has at least one page, and the kernel always leaves a little of it free.
    let room = skel.maps.ring.max_entries() as usize / 128;
    (1..).step_by(2).take(room + 8).for_each(|odd| _ = getpgid(odd));
    ASSERT_EQ!(numbers(ring.drain()?), Vec::from_iter((1..).step_by(2).take(room - 1)), "a full ring");
    ASSERT_EQ!(globals.refused, 9, "records that did not fit");

    let sender = std::thread::spawn(|| getpgid(55));
    ASSERT_EQ!(ring.next_within(PATIENCE)?.number, 55, "from another thread");
    ASSERT_OK!(sender.join());

    getpgid(1);
    ASSERT_ERR!(BufferReader::<u64>::new(&skel.maps.ring)?.drain(), "a record of the wrong size");
    Ok(())
}
