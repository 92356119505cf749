//! A tracepoint gives its record to a classic program, and its arguments to a raw or a BTF one.

use kernbed::prelude::*;
use progs::Tracepoints;

#[selftest(requires(config("DEBUG_INFO_BTF")))]
fn tracepoints() -> Result<()> {
    let mut skel = load!(Tracepoints)?;
    let (globals, programs) = (globals!(skel), &skel.progs);
    let new_child = || CuedChild::fork(|| Ok(())).map(|child| child.id() as i32);

    subtest("classic", || {
        let _link = programs.classic.attach()?;
        ASSERT_EQ!(new_child()?, globals.classic_child);
        let event = PerfAttr::tracepoint("sched/sched_process_fork")?.open()?;
        ASSERT_ERRNO!(event.attach(&programs.past_the_record), libc::EACCES);
        ASSERT_ERRNO!(PerfAttr::tracepoint("sched/no_such_event"), libc::ENOENT);
        Ok(())
    });
    subtest("raw", || {
        let _link = programs.raw.attach()?;
        ASSERT_EQ!(new_child()?, globals.raw_child);
        ASSERT_ERRNO!(programs.past_the_arguments.attach_raw_tracepoint("sched_process_fork"), libc::EINVAL);
        ASSERT_ERRNO!(programs.raw.attach_raw_tracepoint("no_such_event"), libc::ENOENT);
        Ok(())
    });
    subtest("btf", || {
        let _link = programs.with_btf.attach()?;
        ASSERT_EQ!((new_child()?, std::process::id() as i32), (globals.btf_child, globals.btf_parent));
        ASSERT_ERRNO!(
            programs.with_btf.attach_raw_tracepoint("sched_switch"),
            libc::EINVAL,
            "another tracepoint"
        );
        Ok(())
    });
    Ok(())
}
