//! A kernel's configuration, and the options without which it cannot be our guest.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use crate::arch::Arch;
use crate::{Error, Result};

/// The options that are set, without their `CONFIG_` prefix.
#[derive(Debug, Default)]
pub struct KernelConfig(HashMap<String, String>);

/// What a guest must do, and the options that it takes.
const NEEDS: [(&str, &[&str]); 4] = [
    (
        "run the guest's init",
        &["64BIT", "BLK_DEV_INITRD", "BINFMT_ELF", "DEVTMPFS", "PROC_FS", "SYSFS", "TMPFS", "SIGNALFD"],
    ),
    ("talk to the host", &["PCI", "VIRTIO_PCI", "VIRTIO_CONSOLE"]),
    ("share the host's files", &["FUSE_FS", "VIRTIO_FS"]),
    ("report its faults", &["PRINTK"]),
];

/// The drivers that the init loads before it can see any other file, with their options.
pub const BOOT_MODULES: [(&str, &str); 4] = [
    ("virtio_pci", "VIRTIO_PCI"),
    ("virtio_console", "VIRTIO_CONSOLE"),
    ("virtiofs", "VIRTIO_FS"),
    ("overlay", "OVERLAY_FS"),
];

/// The text of a configuration that a person may have saved, with whatever mark its editor writes.
pub fn read(file: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(file)?).0.into_owned())
}

impl KernelConfig {
    /// Reads the text of a `.config`.
    pub fn parse(text: &str) -> Self {
        let options = text.lines().filter_map(|line| line.trim().strip_prefix("CONFIG_")?.split_once('='));
        let options = options.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
        Self(options.filter(|(_, value)| value != "n").collect())
    }

    /// The value of an option that is set. The `CONFIG_` prefix is optional.
    pub fn get(&self, option: &str) -> Option<&str> {
        self.0.get(option.strip_prefix("CONFIG_").unwrap_or(option)).map(String::as_str)
    }

    /// Names every option that the kernel `release` lacks. `source` is where this config came from.
    pub(crate) fn check(
        &self,
        release: &str,
        source: &str,
        arch: &Arch,
        is_vmlinux: bool,
        has_module: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut needs = NEEDS.to_vec();
        needs.push(("report its faults", std::slice::from_ref(&arch.images.console_option)));
        if is_vmlinux {
            needs.push((
                "boot from an uncompressed vmlinux",
                std::slice::from_ref(&arch.images.elf_boot_option),
            ));
        }
        let mut problems = Vec::new();
        for (purpose, options) in needs {
            for option in options {
                let module = BOOT_MODULES.iter().find(|(_, its)| its == option).map(|(module, _)| *module);
                match (self.get(option), module) {
                    (None, _) => problems.push((purpose, format!("CONFIG_{option} is not set in {source}"))),
                    (Some("m"), Some(module)) if !has_module(module) => {
                        problems
                            .push((purpose, format!("CONFIG_{option} is m, and {module}.ko was not found")));
                    }
                    _ => {}
                }
            }
        }
        let Some((purpose, _)) = problems.first() else { return Ok(()) };
        let error = Error::infrastructure(format_args!("kernel {release} cannot {purpose}"))
            .help("`kernbed kernel build` adds the options that it needs; for a module, name the tree or package that holds it");
        Err(problems.iter().fold(error, |error, (_, problem)| error.detail(problem)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn every_missing_option_is_named() {
        let mut all: String =
            NEEDS.iter().flat_map(|(_, options)| *options).map(|name| format!("CONFIG_{name}=y\n")).collect();
        all += Arch::HOST.images.boot_config;
        KernelConfig::parse(&all).check("6.6.0", "x", Arch::HOST, false, |_| false).unwrap();
        let text = all
            .replace("CONFIG_VIRTIO_FS=y", "# CONFIG_VIRTIO_FS is not set")
            .replace("VIRTIO_PCI=y", "VIRTIO_PCI=m");
        let error = KernelConfig::parse(&text)
            .check("6.6.0", "build/.config", Arch::HOST, true, |_| false)
            .unwrap_err()
            .to_string();
        let lines: Vec<_> = error.lines().take(4).collect();
        let expected = [
            "kernel 6.6.0 cannot talk to the host",
            "  CONFIG_VIRTIO_PCI is m, and virtio_pci.ko was not found",
            "  CONFIG_VIRTIO_FS is not set in build/.config",
            "  CONFIG_PVH is not set in build/.config",
        ];
        assert_eq!(lines, expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn line_ends_and_spaces_do_not_change_a_value(name in "[A-Z_]{1,8}", value in "y|m|[0-9]{1,4}", pad in "[ \t]{0,2}") {
            let config = KernelConfig::parse(&format!("{pad}CONFIG_{name}={value}{pad}\r\n\r\n"));
            prop_assert_eq!(config.get(&format!("CONFIG_{name}")), Some(&value[..]));
        }
    }
}
