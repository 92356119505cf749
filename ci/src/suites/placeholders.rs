//! `{kernel}`, `{arch}`, `{tree}` and `{build}` in the settings of a suite.

use kernbed_messages::{Error, Result};
use kernbed_runner::settings::SuiteSettings;

use crate::kernels::KernelUnderTest;

const KERNEL: &str = "{kernel}";
const ARCH: &str = "{arch}";
const SHELLS_ARCH: &str = "${arch}";
const OF_A_TREE: [&str; 2] = ["{tree}", "{build}"];

/// Whether what the suite builds or runs differs from kernel to kernel.
pub fn depends_on_the_kernel(suite: &SuiteSettings) -> bool {
    suite.clone().texts_mut().any(|text| is_for_one_kernel(text) || names_the_tree(text))
}

/// Whether it uses the source or the build folder of the kernel that it runs on.
pub fn uses_the_tree(suite: &SuiteSettings) -> bool {
    suite.clone().texts_mut().any(|text| names_the_tree(text))
        || suite.allow.iter().chain(&suite.deny).any(|list| names_the_tree(list))
}

fn names_the_tree(text: &str) -> bool {
    OF_A_TREE.iter().any(|placeholder| text.contains(placeholder))
}

/// Whether a file of this name is for some kernels alone, so that others may have none.
pub fn is_for_one_kernel(name: &str) -> bool {
    name.contains(KERNEL) || name.contains(ARCH)
}

pub fn fill_in(text: &str, kernel: &KernelUnderTest) -> Result<String> {
    // Settings that are older than this placeholder may have a shell's `${arch}`.
    let parts: Vec<_> = text.split(SHELLS_ARCH).map(|part| part.replace(ARCH, kernel.arch.name)).collect();
    let mut text = parts.join(SHELLS_ARCH).replace(KERNEL, &kernel.name);
    for (placeholder, folder) in OF_A_TREE.into_iter().zip([&kernel.tree, &kernel.build]) {
        match folder {
            Some(folder) => text = text.replace(placeholder, &folder.display().to_string()),
            None if text.contains(placeholder) => {
                return Err(Error::usage(format_args!(
                    "a suite has {placeholder} in its settings, and this kernel is not built from a source tree"
                ))
                .help("name a source tree as the kernel, or leave the suite out with --suite"));
            }
            None => {}
        }
    }
    Ok(text)
}

pub fn fill_in_suite(suite: &SuiteSettings, kernel: &KernelUnderTest) -> Result<SuiteSettings> {
    let mut suite = suite.clone();
    for text in suite.texts_mut() {
        *text = fill_in(text, kernel)?;
    }
    Ok(suite)
}
