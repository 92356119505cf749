//! Everything that is the same for every run, and so is done before the snapshot.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::error::{Context, Result};
use crate::{modprobe, network, sys, wire};

/// File systems that are mounted where the kernel has them: type, place, options.
const OPTIONAL_MOUNTS: [(&str, &str, &str); 8] = [
    ("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", "mode=1777"),
    ("mqueue", "/dev/mqueue", ""),
    ("bpf", "/sys/fs/bpf", ""),
    ("cgroup2", "/sys/fs/cgroup", ""),
    ("tracefs", "/sys/kernel/tracing", ""),
    ("debugfs", "/sys/kernel/debug", ""),
    ("securityfs", "/sys/kernel/security", ""),
];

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
    for (kind, place, options) in OPTIONAL_MOUNTS {
        let _ = mount(kind, place, options);
    }
    for (target, link) in [
        ("/proc/self/fd", "/dev/fd"),
        ("/proc/self/fd/0", "/dev/stdin"),
        ("/proc/self/fd/1", "/dev/stdout"),
        ("/proc/self/fd/2", "/dev/stderr"),
    ] {
        symlink(target, link).cannot(format_args!("make {link}"))?;
    }
    make_dirs(wire::GUEST_MARKER).cannot("mark this machine as a guest")?;
    load_boot_modules()?;
    make_static_nodes();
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

pub fn make_dirs(path: impl AsRef<Path>) -> std::io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    fs::DirBuilder::new().recursive(true).mode(0o755).create(path)
}

pub fn mount(kind: &str, place: &str, options: &str) -> std::io::Result<()> {
    make_dirs(place)?;
    sys::mount(kind, place, kind, 0, options)
}

/// Loads the modules that the host packed, whose names sort in the order to load them.
fn load_boot_modules() -> Result<()> {
    let entries = fs::read_dir("/modules").cannot("list the boot modules")?;
    let mut modules: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        modprobe::insert(&module, "")?;
        // Its pages would otherwise be copied at every warm start.
        let _ = fs::remove_file(module);
    }
    Ok(())
}

/// Makes the nodes, such as `/dev/net/tun`, whose first use loads their module.
fn make_static_nodes() {
    let make = |line: &str| {
        let [_module, name, device] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (kind, numbers) = device.split_at_checked(1)?;
        let (major, minor) = numbers.split_once(':')?;
        let path = format!("/dev/{name}");
        let _ = Path::new(&path).parent().map(make_dirs);
        sys::make_device(&path, kind == "b", major.parse().ok()?, minor.parse().ok()?).ok()
    };
    for line in fs::read_to_string("/modules.devname").unwrap_or_default().lines() {
        make(line);
    }
}
