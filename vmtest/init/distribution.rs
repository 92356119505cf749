//! Does what systemd and udev would have done by the time that a test runs, as on Debian.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::error::{Context, Result};
use crate::folders::{make_dirs, make_folder, mount};
use crate::sys;

/// File systems that are mounted where the kernel has them: type, place, options.
const MOUNTS: [(&str, &str, &str); 13] = [
    ("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", "mode=1777"),
    ("mqueue", "/dev/mqueue", ""),
    ("hugetlbfs", "/dev/hugepages", ""),
    ("binfmt_misc", "/proc/sys/fs/binfmt_misc", ""),
    ("bpf", "/sys/fs/bpf", ""),
    ("cgroup2", "/sys/fs/cgroup", ""),
    ("fusectl", "/sys/fs/fuse/connections", ""),
    ("pstore", "/sys/fs/pstore", ""),
    ("configfs", "/sys/kernel/config", ""),
    ("tracefs", "/sys/kernel/tracing", ""),
    ("debugfs", "/sys/kernel/debug", ""),
    ("securityfs", "/sys/kernel/security", ""),
];
const LINKS: [(&str, &str); 6] = [
    ("/dev/core", "/proc/kcore"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/run/shm", "/dev/shm"),
];
/// The kernel makes these for root alone.
const OPEN_TO_ALL: [&str; 4] = ["/dev/fuse", "/dev/net/tun", "/dev/vfio/vfio", "/dev/vsock"];

/// The boot modules must have been loaded.
pub fn prepare() -> Result<()> {
    mount("tmpfs", "/run", "mode=755").cannot("mount /run (is CONFIG_TMPFS set?)")?;
    make_folder("/run/lock", 0o1777).cannot("make /run/lock")?;
    MOUNTS.into_iter().for_each(|(kind, ..)| mount_file_system(kind));
    for (link, target) in LINKS {
        symlink(target, link).cannot(format_args!("make {link}"))?;
    }
    make_static_nodes();
    // A kernel need have none of the rest.
    for device in OPEN_TO_ALL {
        let _ = fs::set_permissions(device, Permissions::from_mode(0o666));
    }
    for controller in ["+cpu", "+memory", "+pids"] {
        let _ = fs::write("/sys/fs/cgroup/cgroup.subtree_control", controller);
    }
    Ok(())
}

/// Mounts that of this `kind` in its usual place, unless it has none or is there already.
pub fn mount_file_system(kind: &str) {
    for (kind, place, options) in MOUNTS.into_iter().filter(|(its, ..)| *its == kind) {
        let _ = mount(kind, place, options);
    }
}

pub fn unmount_file_system(kind: &str) {
    for (_, place, _) in MOUNTS.into_iter().filter(|(its, ..)| *its == kind) {
        let _ = sys::unmount(place);
    }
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
