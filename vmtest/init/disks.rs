//! Finds the guest's disks, and mounts those that have a place.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::folders::make_dirs;
use crate::{modprobe, sys, wire};

pub fn mount(places: &[Option<PathBuf>]) -> Result<()> {
    if !places.is_empty() {
        // It may be built in.
        let _ = modprobe::probe("virtio_blk", "");
    }
    let mut mounts = Vec::new();
    for (index, place) in places.iter().enumerate() {
        let device = find(index).ok_or("this kernel finds no disk (is CONFIG_VIRTIO_BLK set?)")?;
        mounts.extend(place.as_ref().map(|place| (place, device)));
    }
    // Parents come first.
    mounts.sort();
    for (place, device) in mounts {
        make_dirs(place)
            .and_then(|()| sys::mount(device, place, "ext4", 0, ""))
            .cannot(format_args!("mount a disk on {} (is CONFIG_EXT4_FS set?)", place.display()))?;
    }
    Ok(())
}

fn find(index: usize) -> Option<PathBuf> {
    let is_it = |disk: &fs::DirEntry| {
        fs::read_to_string(disk.path().join("serial")).is_ok_and(|serial| serial == wire::disk_serial(index))
    };
    Some(Path::new("/dev").join(fs::read_dir("/sys/block").ok()?.flatten().find(is_it)?.file_name()))
}
