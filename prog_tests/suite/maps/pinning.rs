//! A pin keeps a map or a link alive with no descriptor open, until it is removed.

use kernbed::BpfPin;
use kernbed::libbpf_rs::MapHandle;
use kernbed::prelude::*;
use progs::{Counters, Maps};

use crate::triggers::getpgid;

#[selftest(requires(config("FTRACE_SYSCALLS")))]
fn pinning() -> Result<()> {
    subtest("map", || {
        let mut skel = load!(Maps)?;
        TypedMap::<u32, u64>::new(&skel.maps.slots)?.set(2, 77)?;
        let (id, pin) = (skel.maps.slots.info()?.info.id, BpfPin::new(&skel.maps.slots)?);
        ASSERT_ERRNO!(skel.maps.accounts.pin(pin.path()), libc::EEXIST, "a path that is taken");
        drop(skel);

        let reopened = MapHandle::from_pinned_path(pin.path())?;
        ASSERT_EQ!((reopened.info()?.info.id, TypedMap::<u32, u64>::new(&reopened)?.get(2)?), (id, Some(77)));
        let path = pin.path().to_owned();
        drop(pin);
        ASSERT_ERRNO!(MapHandle::from_pinned_path(path), libc::ENOENT, "once it is removed");
        Ok(())
    });
    subtest("link", || {
        let mut skel = load!(Counters)?;
        let mut link = skel.progs.on_raw.attach_raw_tracepoint("sys_enter")?;
        let _pin = BpfPin::new(&link)?;
        ASSERT_ERR!(link.pin("/dev/shm/link"), "outside bpffs");
        drop(link);
        getpgid(0);
        ASSERT_EQ!(globals!(skel).raw_runs, 1, "runs with only the pin left");
        Ok(())
    });
    Ok(())
}
