//! A module's functions can be probed exactly while it is loaded.

use std::path::Path;

use kernbed::net::Netns;
use kernbed::prelude::*;
use kernbed::{KernelModule, kallsyms};
use progs::Counters;

#[selftest(serial, requires(config("DUMMY=m"), config("KPROBE_EVENTS")))]
fn module_probe() -> Result<()> {
    if Path::new("/sys/module/dummy").exists() {
        skip!("the module dummy is already loaded");
    }
    // The device that the module makes is in the first namespace, so this lists it.
    let (mut skel, probe) = (load!(Counters)?, Kprobe::function("dummy_get_stats64"));
    let list_devices = || std::fs::read_to_string("/proc/thread-self/net/dev");
    ASSERT_ERRNO!(probe.open(), libc::ENOENT, "before it is loaded");

    let module = KernelModule::load("dummy")?;
    ASSERT_OK_PTR!(kallsyms::address_of("dummy_get_stats64")?);
    let attached = probe.attach(&skel.progs.on_kprobe)?;
    ASSERT_HAS_SUBSTR!(list_devices()?, "dummy0:");
    Netns::new()?.run(|| Ok(list_devices()?))?;
    ASSERT_EQ!(globals!(skel).kprobe_runs, 1, "runs, for the one namespace that has the device");

    drop((attached, module));
    ASSERT_ERRNO!(probe.open(), libc::ENOENT, "once it is unloaded");
    ASSERT_ERR!(KernelModule::load("no_such_module"));
    ASSERT_ERRNO!(KernelModule::insert("/bin/true", ""), libc::ENOEXEC, "a file that is no module");
    Ok(())
}
