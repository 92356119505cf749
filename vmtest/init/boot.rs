//! Everything that is the same for every run, and so is done before the snapshot.

use std::fs;

use crate::error::{Context, Result};
use crate::folders::{make_dirs, mount};
use crate::{distribution, modprobe, network, sys, wire};

/// Mounts the kernel's file systems and loads the drivers that reach the host. Returns the release.
pub fn prepare() -> Result<String> {
    sys::umask(0);
    for (kind, place, option) in [
        ("proc", "/proc", "CONFIG_PROC_FS"),
        ("sysfs", "/sys", "CONFIG_SYSFS"),
        ("devtmpfs", "/dev", "CONFIG_DEVTMPFS"),
    ] {
        mount(kind, place, "").cannot(format_args!("mount {place} (is {option} set?)"))?;
    }
    make_dirs(wire::GUEST_MARKER).cannot("mark this machine as a guest")?;
    load_boot_modules()?;
    distribution::prepare()?;
    // The init finds plugged devices by a scan. This driver would try to add them again, and then eject them.
    let _ = fs::write("/sys/bus/pci/drivers/shpchp/unbind", format!("0000:00:{:02x}.0", wire::BRIDGE_SLOT));
    // A kernel without modules, or without a network, has nothing to set.
    let _ = fs::write("/proc/sys/kernel/modprobe", "/proc/1/exe");
    let _ = network::bring_up("lo");
    let _ = fs::write("/proc/sys/kernel/hostname", "kernbed");
    sys::raise_file_limit().cannot("raise the limit on open files")?;
    let version = fs::read_to_string("/proc/version").cannot("read the release")?;
    Ok(version.split(' ').nth(2).unwrap_or_default().to_owned())
}

/// Loads the modules that the host packed, each in a folder whose name sorts in the order to load them.
fn load_boot_modules() -> Result<()> {
    let entries = fs::read_dir("/modules").cannot("list the boot modules")?;
    let files = entries.flatten().flat_map(|folder| fs::read_dir(folder.path())).flatten().flatten();
    let mut modules: Vec<_> = files.map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        modprobe::insert(&module, "")?;
        // Its pages would otherwise be copied at every warm start.
        let _ = fs::remove_file(module);
    }
    Ok(())
}
