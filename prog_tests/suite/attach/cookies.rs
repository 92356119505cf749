//! A cookie belongs to the attachment, not the program, and all its 64 bits arrive.

use std::os::fd::{AsFd, IntoRawFd};

use kernbed::libbpf_rs::{KprobeOpts, PerfEventOpts, TracepointCategory, TracepointOpts, UprobeOpts};
use kernbed::prelude::*;
use progs::Cookies;

use crate::triggers::{call_marked, getpgid, marked, on_marked};

#[selftest(requires(config("KPROBE_EVENTS"), config("UPROBE_EVENTS"), config("FTRACE_SYSCALLS")))]
fn cookies() -> Result<()> {
    let mut skel = load!(Cookies)?;
    let (globals, programs) = (globals!(skel), &skel.progs);
    let mut sum_of_one_round = || {
        getpgid(0);
        call_marked(1);
        std::mem::take(&mut globals.sum)
    };

    subtest("kprobe", || {
        let attach = |on_return, cookie| {
            programs.on_probe.attach_kprobe_with_opts(
                on_return,
                kernbed::kallsyms::syscall_entry("getpgid"),
                KprobeOpts { cookie, ..Default::default() },
            )
        };
        let _links = [attach(false, 1 << 63)?, attach(true, 5)?, attach(false, 0)?];
        ASSERT_EQ!(sum_of_one_round(), (1 << 63) + 5);
        Ok(())
    });
    subtest("uprobe", || {
        let (target, options) =
            (UprobeTarget::of(marked as *const ())?, UprobeOpts { cookie: 70, ..Default::default() });
        let _link = programs.on_probe.attach_uprobe_with_opts(0, target.path(), target.offset(), options)?;
        ASSERT_EQ!(sum_of_one_round(), 70);
        Ok(())
    });
    subtest("tracepoint", || {
        let options = TracepointOpts { cookie: 800, ..Default::default() };
        let _link = programs.on_tracepoint.attach_tracepoint_with_opts(
            TracepointCategory::Syscalls,
            "sys_enter_getpgid",
            options,
        )?;
        ASSERT_EQ!(sum_of_one_round(), 800);
        Ok(())
    });
    subtest("perf_event", || {
        let event = on_marked().sample_period(1).open()?;
        let options = PerfEventOpts { cookie: 9000, ..Default::default() };
        let _link = programs
            .on_sample
            .attach_perf_event_with_opts(event.as_fd().try_clone_to_owned()?.into_raw_fd(), options)?;
        ASSERT_EQ!(sum_of_one_round(), 9000);
        Ok(())
    });
    Ok(())
}
