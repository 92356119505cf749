//! Finds and opens the device that leads to the host.

use std::fs::{self, DirEntry, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Context, Result};
use crate::{sys, wire};

pub fn open() -> Result<File> {
    let open = |name: &Path| {
        let flags = sys::O_NONBLOCK | sys::O_NOCTTY;
        let file =
            File::options().read(true).write(true).custom_flags(flags).open(Path::new("/dev").join(name));
        file.cannot(format_args!("open {}", name.display()))
    };
    if let Some(name) = virtio_port() {
        return open(&name);
    }
    let name = serial_port().ok_or(
        "no port leads to the host (are CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_CONSOLE set, and their modules beside the image?)",
    )?;
    let port = open(&name)?;
    sys::make_raw(&port).map(|()| port).cannot("set up the serial port")
}

/// The driver learns of ports and their names a moment after it has loaded, and this early there is nothing to wait on.
fn virtio_port() -> Option<PathBuf> {
    let deadline = Instant::now() + Duration::from_secs(20);
    let is_ours = |port: &DirEntry| {
        fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim() == wire::PORT_NAME)
    };
    loop {
        if let Some(port) = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().find(is_ours) {
            return Some(port.file_name().into());
        }
        fs::read_dir("/sys/bus/virtio/devices")
            .ok()?
            .flatten()
            .find(is_in_our_slot)
            .filter(|_| Instant::now() < deadline)?;
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn serial_port() -> Option<PathBuf> {
    Some(fs::read_dir("/sys/class/tty").ok()?.flatten().find(is_in_our_slot)?.file_name().into())
}

/// For a link of sysfs, which leads through the device's address.
fn is_in_our_slot(link: &DirEntry) -> bool {
    let address = format!("0000:00:{:02x}.0", wire::PORT_SLOT);
    fs::read_link(link.path()).is_ok_and(|device| device.iter().any(|part| *part == *address))
}
