//! Packs the init, and the modules that it needs to reach the host, for the kernel to start from.

use std::fs::{self, File};
use std::io::{self, Write};

use cpio::NewcBuilder;

use kernbed_kernels::child::memory_file;
use kernbed_kernels::{Kernel, Share};

pub fn build(init: &[u8], kernel: &Kernel, share: Share) -> io::Result<File> {
    let file = memory_file("initramfs")?;
    let add = |entry: NewcBuilder, content: &[u8]| -> io::Result<()> {
        let mut writer = entry.nlink(1).write(&file, content.len() as u32);
        writer.write_all(content).and_then(|()| writer.finish()).map(drop)
    };
    let regular = |name: &str| NewcBuilder::new(name).mode(libc::S_IFREG | 0o755);
    for dir in ["dev", "modules"] {
        add(NewcBuilder::new(dir).mode(libc::S_IFDIR | 0o755), &[])?;
    }
    add(NewcBuilder::new("dev/console").mode(libc::S_IFCHR | 0o600).rdev_major(5).rdev_minor(1), &[])?;
    add(regular("init"), init)?;
    add(regular("modules.devname"), &fs::read(kernel.modules_dir().join("modules.devname"))?)?;
    for (order, module) in kernel.boot_modules(share).iter().enumerate() {
        let name = module.file_name().unwrap_or_default().display();
        add(NewcBuilder::new(&format!("modules/{order:03}")).mode(libc::S_IFDIR | 0o755), &[])?;
        add(regular(&format!("modules/{order:03}/{name}")), &fs::read(module)?)?;
    }
    cpio::newc::trailer(&file)?;
    Ok(file)
}
