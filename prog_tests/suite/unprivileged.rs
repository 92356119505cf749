//! A sysctl decides whether a user without privilege may load BPF at all, and the verifier is then stricter.

use kernbed::prelude::*;
use kernbed::{Capability, DroppedCapabilities, Sysctl};
use progs::Unprivileged;

const DISABLED: &str = "kernel.unprivileged_bpf_disabled";

#[selftest(serial)]
fn unprivileged() -> Result<()> {
    let leaky = || -> Result<_> {
        let mut open = open!(Unprivileged)?;
        open.progs.leaks_a_pointer.set_autoload(true);
        Ok(open)
    };
    // libbpf asks the kernel what it has only once, and must do so with privilege.
    leaky()?.load()?;
    let before = Sysctl::get(DISABLED)?;
    if before == "1" {
        skip!("{DISABLED} is 1, which lasts until the next boot");
    }

    subtest("forbidden", || {
        let _setting = Sysctl::set(DISABLED, 2)?;
        let _plain = DroppedCapabilities::new(Capability::BPF_PRIVILEGES)?;
        ASSERT_ERRNO!(load!(Unprivileged), libc::EPERM);
        ASSERT_ERRNO!(Sysctl::set(DISABLED, 0), libc::EPERM, "allowing it without CAP_SYS_ADMIN");
        Ok(())
    });
    subtest("allowed", || {
        let _setting = Sysctl::set(DISABLED, 0)?;
        let _plain = DroppedCapabilities::new(Capability::BPF_PRIVILEGES)?;
        load!(Unprivileged)?;
        ASSERT_HAS_SUBSTR!(kernbed::rejection(leaky()?)?, "R0 leaks addr as return value");
        Ok(())
    });
    ASSERT_ERRNO!(Sysctl::set(DISABLED, 3), libc::EINVAL);
    ASSERT_EQ!(Sysctl::get(DISABLED)?, before, "the setting afterwards");
    Ok(())
}
