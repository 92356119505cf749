//! Finds a kernel in a container image, by what the files are and not by where they lie.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result};
use walkdir::DirEntry;

use super::image;
use super::layout::{self, Parts};
use crate::files::{files_below, name_of};
use crate::oci::Image;

/// Unpacks what a run needs of `image` into `scratch`.
pub fn unpack(image: &Image, scratch: &Path) -> Result<Parts> {
    let layers = image.open(scratch)?;
    // A `vmlinux` can take a gigabyte, and is wanted only where there is no other image.
    let filters = [needs_without_vmlinux, |name: &Path, head: &[u8]| {
        needs_without_vmlinux(name, head) || is_vmlinux(name, head)
    }];
    for (number, is_wanted) in filters.into_iter().enumerate() {
        let root = scratch.join(format!("files-{number}"));
        layers.unpack(&root, is_wanted)?;
        let files = drop_links(&root).cannot("write to the cache")?;
        let is_image = |file: &PathBuf| !is_module_or_config(file) && image::release(file).is_ok();
        if let Some(file) = layout::only_image(files.into_iter().filter(is_image).collect(), &root)? {
            let release = image::release(&file)?;
            return Ok(Parts { digest: Some(layers.digest), ..layout::parts(file, release, &root) });
        }
    }
    Err(Error::usage("the image holds no kernel")
        .help("name one that has a vmlinuz; --root takes an image with a userland"))
}

fn is_module_or_config(path: &Path) -> bool {
    let name = name_of(path);
    let is_debugging_file = path.to_string_lossy().contains("usr/lib/debug/");
    let is_config = name.trim_start_matches('.') == "config" || name.starts_with("config-");
    is_config || name.starts_with("modules.") || layout::module_stem(&name).is_some() && !is_debugging_file
}

fn needs_without_vmlinux(path: &Path, head: &[u8]) -> bool {
    // An image may be compressed as a whole, and then only its name tells.
    let has_an_images_name = ["vmlinuz", "Image."].iter().any(|start| name_of(path).starts_with(start));
    is_module_or_config(path) || image::is_image(head) || has_an_images_name
}

fn is_vmlinux(path: &Path, _head: &[u8]) -> bool {
    name_of(path).starts_with("vmlinux")
}

/// Removes the symbolic links below `dir`, which would lead to the host's files. Returns the files that are left.
fn drop_links(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    let (links, files): (Vec<_>, _) =
        files_below(dir).map(DirEntry::into_path).partition(|path| path.is_symlink());
    links.iter().try_for_each(fs::remove_file).map(|()| files)
}
