//! fentry sees a function's arguments before it runs, and fexit sees them and its result afterwards.

use kernbed::kallsyms;
use kernbed::prelude::*;
use progs::FentryFexit;

use crate::triggers::{NO_PROCESS, getpgid};

#[selftest(requires(config("DEBUG_INFO_BTF"), config("DYNAMIC_FTRACE_WITH_DIRECT_CALLS")))]
fn fentry_fexit() -> Result<()> {
    let mut skel = load!(FentryFexit)?;
    let (globals, programs) = (globals!(skel), &skel.progs);
    let links = [programs.on_exit.attach()?, programs.on_entry.attach()?];

    getpgid(NO_PROCESS);
    ASSERT_EQ!((globals.entry_step, globals.exit_step), (1, 2), "order");
    ASSERT_EQ!([globals.entry_pid, globals.exit_pid], [i64::from(NO_PROCESS); 2], "arguments");
    ASSERT_EQ!(globals.arg_count, 1, "arg_count");
    ASSERT_ERRNO!(globals.result, libc::ESRCH, "result");
    ASSERT_EQ!(kallsyms::symbol_at(globals.function + 1)?, Some((kallsyms::syscall_entry("getpgid"), 1)));

    ASSERT_ERRNO!(programs.on_entry.attach(), libc::EBUSY, "the same program twice");
    drop(links);
    getpgid(0);
    ASSERT_EQ!(globals.steps, 2, "runs after the links have gone");

    let mut open = open!(FentryFexit)?;
    open.progs.reads_too_soon.set_autoload(true);
    ASSERT_HAS_SUBSTR!(kernbed::rejection(open)?, "doesn't have 2-th argument");
    Ok(())
}
