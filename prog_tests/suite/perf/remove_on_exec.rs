//! `remove_on_exec` ends an event's counting when its process runs another program.

use std::os::unix::process::CommandExt;
use std::process::Command;

use kernbed::prelude::*;

#[selftest(requires(config("FTRACE_SYSCALLS")))]
fn remove_on_exec() -> Result<()> {
    let child = CuedChild::fork(|| Err(Command::new("/bin/true").exec().into()))?;
    let open = |attr: PerfAttr| attr.open_for(child.id() as i32, -1);
    let (execs, exits) = (
        PerfAttr::tracepoint("syscalls/sys_enter_execve")?,
        PerfAttr::tracepoint("syscalls/sys_enter_exit_group")?,
    );
    let (before, after, kept) = (open(execs.remove_on_exec())?, open(exits.remove_on_exec())?, open(exits)?);
    let contrary = exits.remove_on_exec().with(|attr| attr.set_enable_on_exec(1));
    ASSERT_ERRNO!(open(contrary), libc::EINVAL, "with enable_on_exec");

    child.run()?;
    ASSERT_EQ!(before.count()?, 1, "what came before the exec");
    ASSERT_EQ!(after.count()?, 0, "what came after it");
    ASSERT_EQ!(kept.count()?, 1, "the same, without the flag");
    Ok(())
}
