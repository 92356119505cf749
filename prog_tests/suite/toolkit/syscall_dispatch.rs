//! From the one event that is attached, user space finds the handlers and fills the table of tail calls.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use kernbed::prelude::*;
use progs::Dispatcher;
use progs::dispatcher::types::opened;

use crate::triggers::getpgid;

const NUMBERS: [(&str, i64); 2] = [("openat", libc::SYS_openat), ("getpgid", libc::SYS_getpgid)];

#[selftest(requires(config("FTRACE_SYSCALLS")))]
fn syscall_dispatch() -> Result<()> {
    let filtered = CuedChild::fork(|| Ok(_ = File::open("/of/the/filtered/process")))?;
    let events = attach_all(load!(Dispatcher)?)?.into_events();
    ASSERT_EQ!(events.len(), 1, "events");
    let event = &events[0];
    let map = |name| event.find_map(name).expect(name);

    let handlers = TypedMap::<u32, i32>::new(&map("handlers"))?;
    for program in event.programs() {
        if let Some(call) = program.section().to_string_lossy().strip_prefix("!tp/syscalls/sys_enter_") {
            let (_, number) = NUMBERS.into_iter().find(|(name, _)| *name == call).expect(call);
            handlers.set(number as u32, program.as_fd().as_raw_fd())?;
        }
    }
    let fallback = event.find_program("!tp/raw_syscalls/sys_enter").expect("the fallback");
    TypedMap::<u32, i32>::new(&map("fallback"))?.set(0, fallback.as_fd().as_raw_fd())?;
    let mut paths = BufferReader::<opened>::new(&map("paths"))?;
    TypedMap::<u32, u8>::new(&map("traced"))?.set(std::process::id(), 1)?;

    ASSERT_ERR!(File::open("/of/the/test"));
    filtered.run()?;
    getpgid(4321);
    nix::unistd::getsid(None)?;

    let seen = paths.drain()?;
    if ASSERT_EQ!(seen.len(), 1, "paths, with none from the filtered process") {
        ASSERT_STREQ!(seen[0].path, "/of/the/test");
        ASSERT_EQ!(seen[0].pid, std::process::id());
    }
    ASSERT_EQ!(event.skeleton().maps.bss_data.as_ref().map(|globals| globals.getpgid_argument), Some(4321));
    let others = TypedMap::<u32, u32>::new(&map("others"))?;
    for (number, count) in [(libc::SYS_getsid, 1), (libc::SYS_openat, 0), (libc::SYS_getpgid, 0)] {
        ASSERT_EQ!(others.get(number as u32)?, Some(count), "the fallback's count of call {number}");
    }
    Ok(())
}
