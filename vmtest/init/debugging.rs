//! Prepares the kernel for gdb and for a dump.

use std::fs;
use std::path::Path;

use crate::modprobe;
use crate::wire::{Section, Setup};

pub fn prepare(setup: &Setup) {
    if setup.is_debugged || setup.is_dumped {
        // A kernel that has panicked then stays as it is, where it would reset the machine.
        let _ = fs::write("/sys/module/kernel/parameters/panic", "0");
    }
    if setup.is_dumped {
        // This driver hands QEMU the note that says how the kernel's memory is laid out.
        let _ = modprobe::probe("qemu_fw_cfg", "");
    }
}

pub fn module_sections() -> Vec<Section> {
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    modules.lines().flat_map(|line| sections_of(line.split(' ').next().unwrap_or_default())).collect()
}

pub fn sections_of(module: &str) -> Vec<Section> {
    let section = |file: fs::DirEntry| {
        let text = fs::read_to_string(file.path()).ok()?;
        let address = u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()?;
        Some(Section { module: module.into(), name: file.file_name().to_string_lossy().into(), address })
    };
    let folder = Path::new("/sys/module").join(module).join("sections");
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(section).collect()
}
