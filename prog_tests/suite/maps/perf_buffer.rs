//! A perf event array has a buffer for each CPU, and a full one counts what it loses.

use kernbed::prelude::*;
use progs::Buffers;
use progs::buffers::types::record;

use crate::triggers::{PATIENCE, getpgid};

#[selftest(requires(config("FTRACE_SYSCALLS"), cpus(2)))]
fn perf_buffer() -> Result<()> {
    let mut skel = load!(Buffers)?;
    let (globals, _link) = (globals!(skel), skel.progs.to_perf.attach()?);
    getpgid(1);
    ASSERT_ERRNO!(globals.result, libc::ENOENT, "with no reader");

    let mut buffer = BufferReader::<record>::new(&skel.maps.perf)?;
    for cpu in [1, 0] {
        let _pin = CpuPin::to(cpu as usize)?;
        getpgid(10 + cpu as i32);
        let record = buffer.next_within(PATIENCE)?;
        ASSERT_EQ!((record.number, record.cpu), (10 + cpu, cpu));
    }

    // With its header, its length and padding, a record takes 136 bytes of the 256 KiB.
    let (_pin, room) = (CpuPin::to(0)?, (256 << 10) / 136);
    (0..2000).for_each(|number| _ = getpgid(number));
    ASSERT_ERRNO!(globals.result, libc::ENOSPC, "with a full buffer");
    ASSERT_TRUE!(buffer.drain()?.iter().map(|record| record.number).eq(0..room), "the oldest are kept");
    getpgid(1);
    ASSERT_EQ!(
        (buffer.drain()?.len(), buffer.lost()),
        (1, 2000 - u64::from(room)),
        "the loss is reported next"
    );
    Ok(())
}
