//! An LSM program sees a hook's arguments, and its error becomes the system call's.

use kernbed::prelude::*;
use progs::Lsm;

use crate::triggers::getpgid;

#[selftest(requires(config("BPF_LSM"), config("DEBUG_INFO_BTF")))]
fn lsm() -> Result<()> {
    if !std::fs::read_to_string("/sys/kernel/security/lsm")?.split(',').any(|name| name == "bpf") {
        skip!("needs bpf among the active security modules (lsm=)");
    }
    let (hidden, visible) = (CuedChild::fork(|| Ok(()))?, CuedChild::fork(|| Ok(()))?);
    let (hidden, visible, group) = (hidden.id() as i32, visible.id() as i32, getpgid(0));
    let mut skel = load!(Lsm)?;
    let (globals, link) = (globals!(skel), skel.progs.hide.attach()?);
    globals.hidden_pid = hidden;

    ASSERT_EQ!((getpgid(visible), globals.asked_about), (group, visible), "allowed");
    ASSERT_ERRNO!(getpgid(hidden), libc::EACCES, "denied");
    drop(link);
    ASSERT_EQ!(getpgid(hidden), group, "once the link has gone");
    Ok(())
}
