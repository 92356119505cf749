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
    let mut all = Vec::new();
    for line in fs::read_to_string("/proc/modules").unwrap_or_default().lines() {
        let module = line.split(' ').next().unwrap_or_default();
        let folder = Path::new("/sys/module").join(module).join("sections");
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            let text = fs::read_to_string(file.path()).unwrap_or_default();
            if let Ok(address) = u64::from_str_radix(text.trim().trim_start_matches("0x"), 16) {
                all.push(Section {
                    module: module.into(),
                    name: file.file_name().to_string_lossy().into(),
                    address,
                });
            }
        }
    }
    all
}
