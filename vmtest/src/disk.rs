//! The disks of a guest, and the files on the host that stand behind them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use kernbed_kernels::cache::Cache;
use kernbed_kernels::child;
use kernbed_kernels::search::find_program;
use kernbed_messages::{Context, Error, Result};

/// They take the slots of the bus that the network and the shares leave.
const MAX_DISKS: usize = 14;
const SIZES_MIB: std::ops::RangeInclusive<u64> = 1..=1 << 20;

/// What a guest finds as `/dev/vda`, `/dev/vdb` and so on.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "it is for kernbed's other crates alone")]
pub enum Disk {
    /// With a `place`, it has ext4 and is mounted there.
    Blank {
        mib: u64,
        place: Option<PathBuf>,
    },
    Image(PathBuf),
}

impl Disk {
    /// Whether it is an image that a guest's writes reach. The `writable` folders have no links in their paths.
    pub(crate) fn keeps_writes(&self, writable: &[PathBuf]) -> bool {
        let Self::Image(path) = self else { return false };
        matches!(checked_image(path, writable), Ok(CheckedDisk::Image { drive, .. }) if !drive.is_protected)
    }
}

/// As a user writes it.
impl Display for Disk {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Blank { mib, place: None } => write!(out, "{mib}M"),
            Self::Blank { mib, place: Some(place) } => write!(out, "{mib}M:{}", place.display()),
            Self::Image(file) => write!(out, "{}", file.display()),
        }
    }
}

/// A disk as QEMU is given it.
pub struct Drive {
    pub file: File,
    pub format: &'static str,
    /// Its writes go to a temporary file of QEMU's.
    pub is_protected: bool,
}

/// A disk that has been checked. An image is held open, since a guest may put something else at its path.
pub enum CheckedDisk {
    Blank { mib: u64, place: Option<PathBuf> },
    Image { path: PathBuf, drive: Drive },
}

pub fn checked(disks: &[Disk], writable: &[PathBuf]) -> Result<Vec<CheckedDisk>> {
    if disks.len() > MAX_DISKS {
        return Err(
            Error::usage(format_args!("a guest can have at most {MAX_DISKS} disks")).help("use partitions")
        );
    }
    let mut all: Vec<CheckedDisk> = Vec::new();
    for disk in disks {
        let checked = match disk {
            Disk::Blank { mib, place } => checked_blank(*mib, place.as_deref(), writable)?,
            Disk::Image(path) => checked_image(path, writable)?,
        };
        if all.iter().any(|earlier| earlier.clashes_with(&checked)) {
            return Err(Error::usage(format_args!("the disk {disk} clashes with an earlier one"))
                .help("give each disk its own folder or image; those of kernbed.toml count too"));
        }
        all.push(checked);
    }
    Ok(all)
}

fn checked_blank(mib: u64, place: Option<&Path>, writable: &[PathBuf]) -> Result<CheckedDisk> {
    if !SIZES_MIB.contains(&mib) {
        return Err(Error::usage(format_args!("a disk cannot have {mib} MiB")).help("give it 1M to 1T"));
    }
    if let Some(place) = place {
        check_place(place, writable)?;
        if mke2fs().is_none() {
            return Err(Error::infrastructure(
                "mke2fs is not installed, and a disk's file system is made with it",
            )
            .help("install the package e2fsprogs"));
        }
    }
    Ok(CheckedDisk::Blank { mib, place: place.map(Into::into) })
}

fn check_place(place: &Path, writable: &[PathBuf]) -> Result<()> {
    let refuse = |help: &dyn Display| {
        Err(Error::usage(format_args!("cannot mount a disk on {}", place.display())).help(help))
    };
    if !place.is_absolute() || place.components().any(|part| part == Component::ParentDir) {
        return refuse(&"name a folder by its whole path, as in 2G:/mnt/x");
    }
    let real = place.canonicalize().unwrap_or(place.into());
    let is_taken = ["/", "/dev"].iter().any(|own| real == Path::new(own))
        || ["/proc", "/sys"].iter().any(|own| real.starts_with(own));
    if is_taken || real.is_file() {
        return refuse(&"the guest needs what is there; name another folder, such as /mnt/x");
    }
    match writable.iter().find(|dir| dir.starts_with(&real)) {
        Some(dir) => {
            refuse(&format_args!("it would hide the writable {}; name another folder", dir.display()))
        }
        None => Ok(()),
    }
}

fn checked_image(path: &Path, writable: &[PathBuf]) -> Result<CheckedDisk> {
    let refuse = |why: &dyn Display, help| {
        Error::usage(format_args!("cannot use {} as a disk", path.display())).detail(why).help(help)
    };
    let usage = "give a size such as 2G, a size and a folder such as 2G:/mnt/x, or an image alone";
    // QEMU opens it again, for writing if that is due. A pipe must not keep us waiting.
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = opened.map_err(|cause| refuse(&cause, usage))?;
    if !file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
        return Err(refuse(&"it is not a plain file, or is empty", usage));
    }
    let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).cannot("find a disk's image")?;
    let is_kept = writable.iter().any(|dir| real.starts_with(dir));
    let mut magic = [0; 4];
    let is_qcow2 = file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"QFI\xfb";
    // Such an image can name any other file for its data, and the guest could rewrite that name.
    if is_qcow2 && is_kept {
        let help = "move it out of the writable folders, or make a raw one with `qemu-img convert -O raw`";
        return Err(refuse(&"only a raw image can keep a guest's writes, and this is qcow2", help));
    }
    let drive = Drive { file, format: if is_qcow2 { "qcow2" } else { "raw" }, is_protected: !is_kept };
    Ok(CheckedDisk::Image { path: real, drive })
}

impl CheckedDisk {
    pub fn place(&self) -> Option<PathBuf> {
        match self {
            Self::Blank { place, .. } => place.clone(),
            Self::Image { .. } => None,
        }
    }

    pub fn image(&self) -> Option<&Path> {
        match self {
            Self::Blank { .. } => None,
            Self::Image { path, .. } => Some(path),
        }
    }

    fn clashes_with(&self, other: &Self) -> bool {
        match self {
            Self::Blank { place, .. } => place.is_some() && *place == other.place(),
            Self::Image { path, drive } => !drive.is_protected && other.image() == Some(path),
        }
    }

    /// A blank one is new for each guest, and has no name, so that nothing is left of it.
    pub fn drive(&self, cache: &Cache) -> Result<Drive> {
        match self {
            Self::Image { drive, .. } => {
                Ok(Drive { file: drive.file.try_clone().cannot("open a disk")?, ..*drive })
            }
            Self::Blank { mib, place } => {
                let staging = cache.stage()?;
                let file =
                    make_blank(&staging.path().join("disk"), *mib, place.is_some()).cannot("make a disk")?;
                Ok(Drive { file, format: "raw", is_protected: false })
            }
        }
    }
}

fn mke2fs() -> Option<PathBuf> {
    ["mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"].into_iter().find_map(find_program)
}

fn make_blank(path: &Path, mib: u64, has_file_system: bool) -> io::Result<File> {
    let file = File::options().read(true).write(true).create_new(true).open(path)?;
    file.set_len(mib << 20)?;
    if has_file_system {
        let mut format = Command::new(mke2fs().ok_or(io::ErrorKind::NotFound)?);
        // The file reads as zeros, so nothing needs clearing. Newer tools turn on what older kernels lack.
        format.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-O", "none,has_journal,extent,ext_attr,dir_index,filetype,sparse_super,large_file,huge_file,flex_bg,uninit_bg,dir_nlink,extra_isize"]);
        format.args(["-E", "lazy_itable_init,lazy_journal_init,root_owner=0:0"]).arg(path);
        child::run(format, || {})?;
    }
    Ok(file)
}
