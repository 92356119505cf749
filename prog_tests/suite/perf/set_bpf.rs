//! `PERF_EVENT_IOC_SET_BPF` attaches one program of the right type, for as long as the event is open.

use kernbed::prelude::*;
use progs::Counters;

use crate::triggers::getpgid;

#[selftest(requires(config("FTRACE_SYSCALLS")))]
fn perf_set_bpf() -> Result<()> {
    let mut skel = load!(Counters)?;
    let (globals, programs) = (globals!(skel), &skel.progs);
    let event = PerfAttr::tracepoint("syscalls/sys_enter_getpgid")?.open()?;
    ASSERT_ERRNO!(event.set_bpf(&programs.on_kprobe), libc::EINVAL, "a program of another type");
    ASSERT_ERRNO!(event.set_bpf(&event), libc::EINVAL, "a descriptor that is no program");

    event.set_bpf(&programs.first)?;
    ASSERT_ERRNO!(event.set_bpf(&programs.second), libc::EEXIST, "a second program");
    getpgid(0);
    getpgid(0);
    ASSERT_EQ!((globals.first_runs, globals.second_runs), (2, 0), "runs");

    drop(event);
    getpgid(0);
    ASSERT_EQ!(globals.first_runs, 2, "runs once the event is closed");
    Ok(())
}
