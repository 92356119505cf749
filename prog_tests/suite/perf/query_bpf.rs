//! `PERF_EVENT_IOC_QUERY_BPF` lists the programs on a tracepoint, in the order in which they came.

use std::os::fd::AsFd;

use kernbed::libbpf_rs::Program;
use kernbed::libbpf_rs::libbpf_sys::PERF_COUNT_SW_DUMMY;
use kernbed::prelude::*;
use kernbed::{Capability, DroppedCapabilities};
use progs::Counters;

#[selftest(requires(config("FTRACE_SYSCALLS")))]
fn perf_query_bpf() -> Result<()> {
    let skel = load!(Counters)?;
    let (first, second) = (&skel.progs.first, &skel.progs.second);
    let ids = [Program::id_from_fd(second.as_fd())?, Program::id_from_fd(first.as_fd())?];
    let attr = PerfAttr::tracepoint("syscalls/sys_enter_getsid")?;
    let (asker, one, other) = (attr.open()?, attr.open()?, attr.open()?);
    ASSERT_EQ!(asker.query_bpf(8)?.len(), 0, "before any is attached");

    one.set_bpf(second)?;
    other.set_bpf(first)?;
    ASSERT_EQ!(asker.query_bpf(8)?, ids, "both");
    ASSERT_ERRNO!(asker.query_bpf(1), libc::ENOSPC, "room for one");
    drop(one);
    ASSERT_EQ!(asker.query_bpf(8)?, ids[1..], "after one has gone");

    ASSERT_ERRNO!(
        PerfAttr::software(PERF_COUNT_SW_DUMMY).open()?.query_bpf(8),
        libc::EINVAL,
        "no tracepoint"
    );
    let _plain = DroppedCapabilities::new(&[Capability::Perfmon, Capability::SysAdmin])?;
    ASSERT_ERRNO!(asker.query_bpf(8), libc::EPERM, "without CAP_PERFMON");
    Ok(())
}
