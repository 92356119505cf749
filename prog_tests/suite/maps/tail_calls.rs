//! A tail call never returns, unless its slot is empty or the chain has reached its limit.

use std::os::fd::{AsFd, AsRawFd};

use kernbed::libbpf_rs::Program;
use kernbed::net::packets;
use kernbed::prelude::*;
use progs::TailCalls;

#[selftest(requires(prog_type(SchedCls), prog_type(Xdp)))]
fn tail_calls() -> Result<()> {
    let mut skel = load!(TailCalls)?;
    let (globals, programs) = (globals!(skel), &skel.progs);
    let jumps = TypedMap::<u32, i32>::new(&skel.maps.jumps)?;
    jumps.set(0, programs.twenty.as_fd().as_raw_fd())?;
    jumps.set(1, programs.again.as_fd().as_raw_fd())?;
    ASSERT_EQ!(
        jumps.get(0)?,
        Some(Program::id_from_fd(programs.twenty.as_fd())? as i32),
        "a slot reads as an id"
    );
    let mut through = |slot| {
        (globals.wanted, globals.depth) = (slot, 0);
        test_run(&programs.start, &packets::udp_v4(9, b"")).map(|run| (run.returned, globals.depth))
    };

    ASSERT_EQ!(through(0)?, (20, 0), "a filled slot");
    ASSERT_EQ!(through(1)?, (300, 33), "a program that calls itself");
    ASSERT_EQ!(through(2)?, (1, 0), "an empty slot");
    ASSERT_EQ!(through(4)?, (1, 0), "past the end");
    jumps.remove(0)?;
    ASSERT_EQ!(through(0)?, (1, 0), "an emptied slot");
    ASSERT_ERRNO!(
        jumps.set(0, programs.stranger.as_fd().as_raw_fd()),
        libc::EINVAL,
        "a program of another type"
    );
    Ok(())
}
