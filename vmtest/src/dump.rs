//! Writes the memory and the registers of a guest that has died, as an ELF core.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kernbed_kernels::Symbols;
use kernbed_messages::{Context, Error, Result, notice};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::debugger::for_shell;
use crate::qmp::Qmp;

/// Where a dump is to go.
pub struct DumpFile {
    path: PathBuf,
    /// Held open, since a guest may put a link at its path.
    folder: File,
    name: OsString,
}

impl DumpFile {
    /// Refuses a dump that could not be written, before there is a crash to lose. `images` are the guest's disks.
    pub fn check(path: &Path, images: &[&Path]) -> Result<Self> {
        let refuse = |why: &dyn Display, help| {
            Error::usage(format_args!("cannot write a dump to {}", path.display())).detail(why).help(help)
        };
        let is_taken = path.canonicalize().is_ok_and(|real| !real.is_file() || images.contains(&&*real));
        let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !is_taken) else {
            return Err(refuse(
                &"it is not a plain file, or is one of the guest's disks",
                "name another file",
            ));
        };
        let folder = NamedTempFile::new_in(folder).and_then(|_| File::open(folder));
        let folder =
            folder.map_err(|cause| refuse(&cause, "name a file in a folder that you can write to"))?;
        Ok(Self { path: path.into(), folder, name: name.into() })
    }

    /// Also says how to open it.
    pub fn write(&self, qmp: &mut Qmp, symbols: &Symbols) -> Result<()> {
        let folder = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        let mut write = || {
            let temporary = NamedTempFile::new_in(&folder)?;
            copy_memory(qmp, temporary.as_file())?;
            temporary.persist(folder.join(&self.name)).map_err(io::Error::from)
        };
        let path = &self.path;
        write().cannot_write(format_args!("the dump {}", path.display()))?;
        notice::say(match &symbols.vmlinux {
            Some(vmlinux) => {
                format!("open the dump with: drgn -c {} -s {}", for_shell(path), for_shell(vmlinux))
            }
            None => format!(
                "the dump is {}; drgn needs the kernel's vmlinux for it, which --symbols fetches",
                path.display()
            ),
        });
        Ok(())
    }
}

fn copy_memory(qmp: &mut Qmp, file: &File) -> io::Result<()> {
    qmp.execute("stop", json!({}))?;
    qmp.pass("dump", file)?;
    // A large memory takes longer than QEMU may take to answer.
    qmp.execute("dump-guest-memory", json!({ "paging": false, "protocol": "fd:dump", "detach": true }))?;
    loop {
        match qmp.execute("query-dump", json!({}))?["status"].as_str() {
            Some("active") => std::thread::sleep(Duration::from_millis(50)),
            Some("completed") => return Ok(()),
            _ => return Err(io::Error::other("QEMU could not write all of it; is the disk full?")),
        }
    }
}
