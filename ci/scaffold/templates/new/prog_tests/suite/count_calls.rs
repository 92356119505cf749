use kernbed::prelude::*;
use progs::CountCalls;

#[selftest(requires(config("FTRACE_SYSCALLS")))]
fn count_calls() -> Result<()> {
    let mut skel = attach_all(load!(CountCalls)?)?;
    nix::unistd::getpgid(None)?;
    ASSERT_EQ!(globals!(skel).calls, 1, "calls");
    Ok(())
}
