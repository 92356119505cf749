//! Builds the guest's root: the host's files under a throwaway layer, and the writable shares.

use std::os::unix::fs::{chroot, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::boot::{make_dirs, mount};
use crate::error::{Context, Result};
use crate::sys::{self, MS_BIND, MS_MOVE, MS_RDONLY, MS_REC};
use crate::wire::{self, Setup};

const HOST: &str = "/host";
const ROOT: &str = "/root";
const UPPER: &str = "/layer/upper";

/// Makes the mount points, and the memory that takes the guest's writes.
pub fn prepare() -> Result<()> {
    mount("tmpfs", "/layer", "mode=755").cannot("mount the throwaway layer (is CONFIG_TMPFS set?)")?;
    [HOST, ROOT, UPPER, "/layer/work"].into_iter().try_for_each(make_dirs).cannot("make a mount point")
}

/// Mounts the root share, and returns once its server has answered.
pub fn mount_host(scan_bus: bool) -> Result<()> {
    if scan_bus {
        fs::write("/sys/class/pci_bus/0000:01/rescan", "1").cannot("scan the PCI bus")?;
    }
    sys::mount(wire::share_tag(0), HOST, "virtiofs", MS_RDONLY, "")
        .cannot("mount the host's files (is CONFIG_VIRTIO_FS set, and its module beside the image?)")?;
    // The mount itself does not wait for the server.
    fs::metadata(HOST).map(drop).cannot("look at the host's files")
}

/// Adds our links. Made in the upper layer before it is mounted, they cost no trip to the host.
fn add_links(setup: &Setup) -> Result<()> {
    for link in &setup.links {
        let path = inside(UPPER, &link.path);
        path.parent()
            .map_or(Ok(()), make_dirs)
            .and_then(|()| symlink(&link.target, &path))
            .cannot(format_args!("make {}", link.path.display()))?;
    }
    symlink(&setup.modules_dir, Path::new(wire::GUEST_MARKER).join("modules")).cannot("link the modules")
}

/// Makes the host's files this machine's root. Returns whether they have a throwaway layer.
pub fn enter(setup: &Setup) -> Result<bool> {
    add_links(setup)?;
    let overlay = mount_layer()?;
    let mut covered = vec!["/dev/shm"];
    if !overlay {
        sys::mount(HOST, ROOT, "", MS_BIND, "").cannot("bind the host's files")?;
        mount("tmpfs", "/tmp", "mode=1777").cannot("mount /tmp")?;
        covered.push("/tmp");
    }
    for path in &setup.needed {
        reveal(path, &covered)?;
    }
    for place in ["/dev", "/proc", "/sys", "/tmp"].into_iter().take(if overlay { 3 } else { 4 }) {
        sys::mount(place, inside(ROOT, place), "", MS_MOVE, "").cannot(format_args!("move {place}"))?;
    }
    env::set_current_dir(ROOT)
        .and_then(|()| sys::mount(".", "/", "", MS_MOVE, ""))
        .and_then(|()| chroot("."))
        .cannot("change the root")?;

    for (index, dir) in setup.writable.iter().enumerate() {
        sys::mount(wire::share_tag(index + 1), dir, "virtiofs", 0, "")
            .cannot(format_args!("mount {} writable", dir.display()))?;
    }
    Ok(overlay)
}

fn inside(root: &str, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}

/// Mounts the throwaway layer, unless the kernel has no overlayfs.
fn mount_layer() -> Result<bool> {
    // Without redirect_dir, renaming one of the host's folders fails with EXDEV.
    let options = format!("lowerdir={HOST},upperdir={UPPER},workdir=/layer/work,redirect_dir=on");
    match sys::mount("overlay", ROOT, "overlay", 0, &options) {
        Err(error) if error.raw_os_error() == Some(sys::ENODEV) => Ok(false),
        result => result.map(|()| true).cannot("mount the throwaway layer"),
    }
}

/// If `path` lies under one of the `covered` folders, binds the host's entry that holds it there.
fn reveal(path: &Path, covered: &[&str]) -> Result<()> {
    let Some((cover, rest)) = covered.iter().find_map(|cover| Some((cover, path.strip_prefix(cover).ok()?)))
    else {
        return Ok(());
    };
    let Some(entry) = rest.components().next().map(|first| Path::new(cover).join(first)) else {
        return Ok(());
    };
    let source = inside(ROOT, &entry);
    if entry.exists() || !source.exists() {
        return Ok(());
    }
    if source.is_dir() { make_dirs(&entry) } else { fs::write(&entry, "") }
        .and_then(|()| sys::mount(&source, &entry, "", MS_BIND | MS_REC, ""))
        .cannot(format_args!("show the host's {}", entry.display()))
}
