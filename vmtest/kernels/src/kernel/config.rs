//! A kernel's configuration, as its `.config` gives it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

/// The options that are set, without their `CONFIG_` prefix.
#[derive(Debug, Default, PartialEq)]
pub struct KernelConfig(HashMap<String, String>);

/// The text of a configuration that a person may have saved, with whatever mark its editor writes.
pub fn read(file: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(file)?).0.into_owned())
}

impl KernelConfig {
    /// The keys, firmware and other files that a build takes into the kernel from outside its tree.
    pub(crate) fn files_from_outside(&self) -> Vec<PathBuf> {
        let paths =
            |option| self.get(option).unwrap_or_default().trim_matches('"').split_whitespace().map(Path::new);
        let firmware =
            paths("EXTRA_FIRMWARE_DIR").flat_map(|dir| paths("EXTRA_FIRMWARE").map(|name| dir.join(name)));
        let options = [
            "BOOT_CONFIG_EMBED_FILE",
            "INITRAMFS_SOURCE",
            "MODULE_SIG_KEY",
            "SYSTEM_REVOCATION_KEYS",
            "SYSTEM_TRUSTED_KEYS",
        ];
        let named = options.into_iter().flat_map(paths).map(Path::to_owned).chain(firmware);
        let all =
            named.filter(|path| path.is_absolute()).flat_map(|path| WalkDir::new(path).sort_by_file_name());
        all.flatten().map(walkdir::DirEntry::into_path).collect()
    }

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

    /// The options that are on here and not in `other`, in order, as in `CONFIG_NET=y`.
    pub fn beyond(&self, other: &Self) -> Vec<String> {
        let added = self
            .0
            .iter()
            .filter(|(name, value)| other.get(name).is_none() && ["y", "m"].contains(&&value[..]));
        let mut lines: Vec<_> = added.map(|(name, value)| format!("CONFIG_{name}={value}")).collect();
        lines.sort();
        lines
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn line_ends_and_spaces_do_not_change_a_value(name in "[A-Z_]{1,8}", value in "y|m|[0-9]{1,4}", pad in "[ \t]{0,2}") {
            let config = KernelConfig::parse(&format!("{pad}CONFIG_{name}={value}{pad}\r\n\r\n"));
            prop_assert_eq!(config.get(&format!("CONFIG_{name}")), Some(&value[..]));
        }
    }
}
