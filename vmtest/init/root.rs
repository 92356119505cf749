//! Builds the guest's root: the host's files, or another userland, under a throwaway layer.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chroot, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cover;
use crate::error::{Context, Result};
use crate::folders::{make_dirs, make_folder, mount};
use crate::shares::HOST;
use crate::sys::{self, MS_BIND, MS_MOVE};
use crate::wire::{self, HOST_FILES, Link, OwnFile, Setup};

const ROOT: &str = "/root";
/// Where another userland is bound, since its own path may not be fit for overlayfs's options.
const OTHER: &str = "/other";
/// The layer over the root, and that over the host's files where those are not the root.
const LAYERS: [&str; 2] = ["/layer/root", "/layer/host"];
const OURS: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

/// Makes the mount points, and the memory that takes the guest's writes.
pub fn prepare() -> Result<()> {
    mount("tmpfs", "/layer", "mode=755").cannot("mount the throwaway layer (is CONFIG_TMPFS set?)")?;
    let layers = LAYERS.iter().flat_map(|layer| [format!("{layer}/upper"), format!("{layer}/work")]);
    // The host hides its own `/proc`, and a mount point in the layer costs no trip to it.
    let ours = OURS.map(|place| format!("{}/upper{place}", LAYERS[0]));
    layers
        .chain(ours)
        .chain([HOST, ROOT, OTHER].map(Into::into))
        .try_for_each(make_dirs)
        .cannot("make a mount point")
}

/// Makes the files of `setup` this machine's root. Returns whether they have a throwaway layer.
pub fn enter(setup: &Setup) -> Result<bool> {
    symlink(&setup.modules_dir, Path::new(wire::GUEST_MARKER).join("modules")).cannot("link the modules")?;
    let lower = match &setup.root {
        Some(dir) => {
            cover::bind(&inside(HOST, dir), OTHER.as_ref()).map(|()| OTHER).cannot("find the root")?
        }
        None => HOST,
    };
    for Link { path, target } in &setup.links {
        add_to_the_layer(path, |place| symlink(target, place))?;
    }
    for OwnFile { path, mode, content } in &setup.files {
        add_to_the_layer(path, |place| {
            File::options().write(true).create_new(true).mode(*mode).open(place)?.write_all(&content.0)
        })?;
    }
    let mut root = Root { lower, has_layer: mount_layer(lower, LAYERS[0], ROOT)?, covered: Vec::new() };
    if setup.root.is_some() || !root.has_layer {
        make_dirs(HOST_FILES).cannot("make a mount point")?;
        mount_layer(HOST, LAYERS[1], HOST_FILES)?;
        root.fit_out(setup)?;
    }
    if let Some(dir) = &setup.runtime_dir {
        make_folder(dir, 0o700).cannot(format_args!("make {}", dir.display()))?;
    }
    for path in setup.needed.iter().filter(|path| is_in_our_own(path)) {
        let host_files = if setup.root.is_some() { HOST_FILES } else { ROOT };
        show_in_our_own(path, host_files).cannot(format_args!("show the host's {}", path.display()))?;
    }
    for place in OURS {
        sys::mount(place, inside(ROOT, place), "", MS_MOVE, "").cannot(format_args!("move {place}"))?;
    }
    env::set_current_dir(ROOT)
        .and_then(|()| sys::mount(".", "/", "", MS_MOVE, ""))
        .and_then(|()| chroot("."))
        .cannot("change the root")?;
    for OwnFile { path, content, .. } in &setup.stand_ins {
        // Over 9p the hidden file has its name, and cannot be opened.
        let _ = fs::remove_file(path);
        let _ = fs::write(path, &content.0);
    }
    Ok(root.has_layer)
}

fn inside(root: impl AsRef<Path>, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    root.as_ref().join(path.strip_prefix("/").unwrap_or(path))
}

fn in_the_layer(path: &Path) -> PathBuf {
    inside(format!("{}/upper", LAYERS[0]), path)
}

/// What is made in the upper layer before that is mounted costs no trip to the host.
fn add_to_the_layer(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let place = in_the_layer(path);
    make_dirs(place.with_file_name(""))
        .and_then(|()| make(&place))
        .cannot(format_args!("make {}", path.display()))
}

/// Mounts `lower` at `place`, under the throwaway `layer` if the kernel has overlayfs. Returns whether it has.
fn mount_layer(lower: &str, layer: &str, place: &str) -> Result<bool> {
    // Without redirect_dir, renaming one of the host's folders fails with EXDEV.
    let options = format!("lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,redirect_dir=on");
    match sys::mount("overlay", place, "overlay", 0, &options) {
        Err(error) if error.raw_os_error() == Some(sys::ENODEV) => {
            sys::mount(lower, place, "", MS_BIND, "").map(|()| false).cannot("bind the host's files")
        }
        result => result.map(|()| true).cannot("mount the throwaway layer"),
    }
}

fn is_in_our_own(path: &Path) -> bool {
    path.starts_with("/dev/shm") || path.starts_with("/run")
}

/// Binds the host's `path` in `/run`, or its entry of `/dev/shm` that holds `path`.
fn show_in_our_own(path: &Path, host_files: &str) -> io::Result<()> {
    let is_in_run = path.starts_with("/run");
    let entry: PathBuf = path.components().take(if is_in_run { usize::MAX } else { 4 }).collect();
    let source = inside(host_files, &entry);
    if let Ok(target) = fs::read_link(&source) {
        return if entry.is_symlink() {
            Ok(())
        } else {
            make_dirs(entry.with_file_name("")).and_then(|()| symlink(target, entry))
        };
    }
    if ["/dev/shm", "/run"].iter().any(|own| entry == Path::new(own)) || !source.exists() {
        return Ok(());
    }
    make_dirs(entry.with_file_name("")).and_then(|()| cover::bind(&source, &entry))
}

/// A root that does not show all of the host's files by itself, or cannot be written.
struct Root {
    lower: &'static str,
    has_layer: bool,
    /// The folders that have been given room for new entries.
    covered: Vec<PathBuf>,
}

impl Root {
    fn fit_out(&mut self, setup: &Setup) -> Result<()> {
        let has_tmp = inside(ROOT, "/tmp").exists();
        for place in OURS.into_iter().chain(["/tmp"]) {
            self.make_folder(place.as_ref()).cannot(format_args!("make {place}"))?;
        }
        if !has_tmp {
            fs::set_permissions(inside(ROOT, "/tmp"), Permissions::from_mode(0o1777))
                .cannot("open /tmp to all")?;
        }
        if !self.has_layer {
            self.open_tmp(setup).cannot("make /tmp writable")?;
            for link in &setup.links {
                self.add_link(link).cannot(format_args!("make {}", link.path.display()))?;
            }
            for file in &setup.files {
                // It can be shown only over a file that is there.
                let _ = sys::mount(in_the_layer(&file.path), inside(ROOT, &file.path), "", MS_BIND, "");
            }
            for place in setup.disks.iter().flatten() {
                self.make_folder(place).cannot(format_args!("make {}", place.display()))?;
            }
        }
        for path in setup.needed.iter().filter(|path| !is_in_our_own(path)) {
            // The host's own root hides only what lies in /tmp.
            let path = if setup.root.is_some() { path.clone() } else { path.components().take(3).collect() };
            let source = inside(HOST_FILES, &path);
            if source.exists() && path != Path::new("/tmp") {
                path.parent()
                    .map_or(Ok(()), |parent| self.make_folder(parent))
                    .and_then(|()| self.make_room_for(&path))
                    .and_then(|()| cover::bind(&source, &inside(ROOT, &path)))
                    .cannot(format_args!("show the host's {}", path.display()))?;
            }
        }
        if self.has_layer && setup.needed.iter().any(|path| path == Path::new("/tmp")) {
            // That hides what has been bound below it, and shows the same files.
            cover::bind(&inside(HOST_FILES, "/tmp"), &inside(ROOT, "/tmp")).cannot("show the host's /tmp")?;
        }
        Ok(())
    }

    fn open_tmp(&mut self, setup: &Setup) -> io::Result<()> {
        let (tmp, of_host) = (inside(ROOT, "/tmp"), inside(HOST_FILES, "/tmp"));
        self.covered.push("/tmp".into());
        if setup.root.is_none() || setup.needed.iter().any(|path| path == Path::new("/tmp")) {
            cover::with_links(&tmp, &of_host, &of_host)
        } else {
            sys::mount("tmpfs", tmp, "tmpfs", 0, "mode=1777")
        }
    }

    /// A link whose folder is missing is left out, since covering one such as `/usr/lib` would cost too much.
    fn add_link(&mut self, link: &Link) -> io::Result<()> {
        let place = inside(ROOT, &link.path);
        let is_of_headers =
            place.ancestors().nth(2).is_some_and(|dir| dir.ends_with("modules") && dir.is_dir());
        if !place.parent().is_some_and(Path::is_dir) && !is_of_headers {
            return Ok(());
        }
        self.make_folder(link.path.parent().unwrap_or(&link.path))?;
        self.cover(link.path.parent().unwrap_or(&link.path))?;
        // What is there has just been bound.
        let _ = sys::unmount(&place);
        let _ = fs::remove_file(&place).or_else(|_| fs::remove_dir(&place));
        symlink(&link.target, place)
    }

    fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        let mut above: Vec<_> = path.ancestors().collect();
        while let Some(dir) = above.pop() {
            let place = inside(ROOT, dir);
            // Here, a link in the root would be followed to the init's own files.
            if place.is_symlink() || !place.exists() {
                self.make_room_for(dir)?;
                let _ = fs::remove_file(&place);
                make_dirs(place)?;
            }
        }
        Ok(())
    }

    /// Sees to it that `path` can be made, if it is missing.
    fn make_room_for(&mut self, path: &Path) -> io::Result<()> {
        let place = inside(ROOT, path);
        let is_there = place.exists() && !place.is_symlink();
        if self.has_layer || is_there { Ok(()) } else { self.cover(path.parent().unwrap_or(path)) }
    }

    fn cover(&mut self, dir: &Path) -> io::Result<()> {
        if self.covered.iter().any(|done| done == dir) {
            return Ok(());
        }
        self.covered.push(dir.into());
        if !inside(self.lower, dir).exists() {
            // It is one that we have made.
            return Ok(());
        }
        // What has been mounted below it by now must stay in sight.
        let (place, as_it_was) =
            (inside(ROOT, dir), PathBuf::from(format!("/covered-{}", self.covered.len())));
        cover::bind(&place, &as_it_was)?;
        cover::with_mounts(&place, &as_it_was)
    }
}
