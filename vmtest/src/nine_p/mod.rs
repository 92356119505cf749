//! Holds QEMU's server of 9p to the rules that our own server of virtiofs keeps: it opens no secret, and makes no
//! set-id file.
//!
//! QEMU has no option for either, and CI machines grant no namespace to hide files in. So the host's kernel asks a
//! thread of ours before each of QEMU's calls that opens or changes a file by its name.

mod seccomp;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::process::Command;

use nix::errno::Errno;

use self::seccomp::{Answer, Call};
use crate::secrets::HiddenEntry;
use crate::share::SET_ID;

#[cfg(target_arch = "x86_64")]
const RENAMEAT: i64 = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: i64 = 38;
#[cfg(target_arch = "x86_64")]
const CHMOD: Option<i64> = Some(libc::SYS_chmod);
#[cfg(not(target_arch = "x86_64"))]
const CHMOD: Option<i64> = None;
const FCHMODAT2: i64 = 452;

/// They start with a folder and a name. The server follows no link, and takes a path one name at a time. It may still
/// ask for a secret's size and mode, since it cannot list a folder unless it gets those of every entry.
const WITH_A_NAME: [i64; 5] =
    [libc::SYS_openat, libc::SYS_unlinkat, libc::SYS_mknodat, libc::SYS_fchownat, libc::SYS_utimensat];
const WITH_TWO_NAMES: [i64; 3] = [RENAMEAT, libc::SYS_renameat2, libc::SYS_linkat];

/// Has the process that `qemu` starts watched for as long as it lives.
pub fn guard(qemu: &mut Command, hidden: Vec<HiddenEntry>) -> io::Result<()> {
    let with_a_mode: Vec<_> =
        [libc::SYS_fchmod, libc::SYS_fchmodat, FCHMODAT2].into_iter().chain(CHMOD).collect();
    let with_a_folder = [&WITH_A_NAME[..], &WITH_TWO_NAMES].concat();
    seccomp::watch(qemu, &with_a_mode, &with_a_folder, move |call| {
        // What cannot be checked does not happen.
        judge(call, &hidden).unwrap_or(Answer::Fail(Errno::EACCES))
    })
}

fn judge(call: &Call, hidden: &[HiddenEntry]) -> io::Result<Answer> {
    let (number, args) = (call.number, call.args);
    let has_set_id = |mode: u64| mode as u32 & SET_ID != 0;
    let (mode, file) = match number {
        libc::SYS_fchmodat | FCHMODAT2 => (args[2], args[1]),
        _ if Some(number) == CHMOD => (args[1], args[0]),
        libc::SYS_fchmod if has_set_id(args[1]) => return Ok(Answer::Fail(Errno::EPERM)),
        libc::SYS_fchmod => return Ok(Answer::Go),
        _ if names_a_secret(call, args[0], args[1], hidden)? => return Ok(Answer::Fail(Errno::ENOENT)),
        _ if WITH_TWO_NAMES.contains(&number) && names_a_secret(call, args[2], args[3], hidden)? => {
            return Ok(Answer::Fail(Errno::EACCES));
        }
        libc::SYS_openat if args[2] as i32 & libc::O_CREAT != 0 && has_set_id(args[3]) => {
            return Ok(Answer::Fail(Errno::EPERM));
        }
        libc::SYS_mknodat if has_set_id(args[2]) => return Ok(Answer::Fail(Errno::EPERM)),
        _ => return Ok(Answer::Go),
    };
    if has_set_id(mode) { set_the_other_bits(call, file, mode as u32) } else { Ok(Answer::Go) }
}

fn names_a_secret(call: &Call, folder: u64, name: u64, hidden: &[HiddenEntry]) -> io::Result<bool> {
    let folder = fs::metadata(format!("/proc/{}/fd/{}", call.thread, folder as i32))?;
    let mut entries =
        hidden.iter().filter(|it| (it.device, it.folder) == (folder.dev(), folder.ino())).peekable();
    if entries.peek().is_none() {
        return Ok(false);
    }
    let name = text_at(call, name)?;
    Ok(entries.any(|entry| entry.is_called(&name)))
}

/// QEMU changes a mode through `/proc/self/fd`. On a folder the bits give nobody any right.
fn set_the_other_bits(call: &Call, path: u64, mode: u32) -> io::Result<Answer> {
    let path = String::from_utf8_lossy(&text_at(call, path)?).into_owned();
    let Some(fd) = path.strip_prefix("/proc/self/fd/").and_then(|fd| fd.parse::<u32>().ok()) else {
        return Ok(Answer::Fail(Errno::EPERM));
    };
    let file = format!("/proc/{}/fd/{fd}", call.thread);
    if fs::metadata(&file)?.is_dir() {
        return Ok(Answer::Go);
    }
    fs::set_permissions(file, Permissions::from_mode(mode & !SET_ID)).map(|()| Answer::Done)
}

/// The C string at `address` in the caller, as far as a file's name can go.
fn text_at(call: &Call, address: u64) -> io::Result<Vec<u8>> {
    let mut bytes = [0; 256];
    File::open(format!("/proc/{}/mem", call.thread))?.read_at(&mut bytes, address)?;
    Ok(bytes.into_iter().take_while(|byte| *byte != 0).collect())
}
