//! Mounts the folders that the host serves.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::sys::{self, MS_RDONLY};
use crate::wire;

/// Where the host's root is mounted, read-only.
pub const HOST: &str = "/host";

/// The message size is the largest that virtio carries. Older kernels pass over `noxattr`.
const NINE_P: &str = "trans=virtio,version=9p2000.L,msize=512000,noxattr";

pub struct Shares {
    /// `virtiofs` or `9p`.
    pub file_system: String,
}

/// Those that the kernel has, now that the boot modules are loaded.
pub fn file_systems() -> Vec<String> {
    let listing = fs::read_to_string("/proc/filesystems").unwrap_or_default();
    listing.lines().filter_map(|line| line.rsplit('\t').next()).map(Into::into).collect()
}

impl Shares {
    /// Mounts the host's root, and returns once its server has answered.
    pub fn mount_host(&self, scan_bus: bool) -> Result<()> {
        if scan_bus {
            fs::write("/sys/class/pci_bus/0000:01/rescan", "1").cannot("scan the PCI bus")?;
        }
        self.mount(0, HOST.as_ref())
            .cannot(format_args!("mount the host's files over {}", self.file_system))?;
        // The mount itself does not wait for the server.
        fs::metadata(HOST).map(drop).cannot("look at the host's files")
    }

    pub fn mount_writable(&self, folders: &[PathBuf]) -> Result<()> {
        for (index, dir) in (1..).zip(folders) {
            self.mount(index, dir).cannot(format_args!("mount {} writable", dir.display()))?;
        }
        Ok(())
    }

    fn mount(&self, index: usize, place: &Path) -> std::io::Result<()> {
        // Without a cache, 9p asks the host again for each part of every path.
        let (flags, cache) = if index == 0 { (MS_RDONLY, "loose") } else { (0, cache_for_writing()) };
        let options =
            if self.file_system == "9p" { format!("{NINE_P},cache={cache}") } else { String::new() };
        sys::mount(wire::share_tag(index), place, &self.file_system, flags, &options)
    }
}

/// A shared mapping can be written only with the cache `mmap`. But from Linux 6.4 that is a cache of writes, with which
/// the guest may work out the end of a file by itself, and two processes that append then write over each other.
fn cache_for_writing() -> &'static str {
    let version = fs::read_to_string("/proc/version").unwrap_or_default();
    let release = version.split(' ').nth(2).unwrap_or_default();
    let numbers = release.split(|letter: char| !letter.is_ascii_digit()).take(2).flat_map(str::parse::<u32>);
    if numbers.lt([6, 4]) { "mmap" } else { "none" }
}
