//! `{kernel}`, `{arch}`, `{tree}` and `{build}` in the settings of a suite.

use kernbed_kernels::arch::Arch;
use kernbed_messages::{Error, Result};

use crate::kernel::ReadyKernel;

const KERNEL: &str = "{kernel}";
const ARCH: &str = "{arch}";
const SHELLS_ARCH: &str = "${arch}";
const OF_A_TREE: [&str; 2] = ["{tree}", "{build}"];

pub fn names_the_tree(text: &str) -> bool {
    OF_A_TREE.iter().any(|placeholder| text.contains(placeholder))
}

/// Whether a file of this name is for some kernels alone, so that others may have none.
pub fn is_for_one_kernel(name: &str) -> bool {
    name.contains(KERNEL) || name.contains(ARCH)
}

/// `text`, for the `kernel` of this `name`. `None` is the machine's own.
pub fn fill_in(text: &str, name: &str, kernel: Option<&ReadyKernel>) -> Result<String> {
    let arch = kernel.map_or(Arch::HOST, |ready| ready.kernel.arch());
    let folders = kernel.map_or([&None, &None], |ready| [&ready.tree, &ready.build]);
    // Settings that are older than this placeholder may have a shell's `${arch}`.
    let parts: Vec<_> = text.split(SHELLS_ARCH).map(|part| part.replace(ARCH, arch.name)).collect();
    let mut text = parts.join(SHELLS_ARCH).replace(KERNEL, name);
    for (placeholder, folder) in OF_A_TREE.into_iter().zip(folders) {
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
