//! Finds the arguments of the kernel that have not taken effect, of which it only logs a line.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use crate::error::{Context, Result};
use crate::sys;

pub fn open_log() -> Result<File> {
    File::options().read(true).custom_flags(sys::O_NONBLOCK).open("/dev/kmsg").cannot("read the log")
}

/// The messages of `log` from where it stands.
pub fn messages(log: &mut File) -> Vec<String> {
    let (mut record, mut messages) = ([0; 8192], Vec::new());
    while let Ok(len @ 1..) = log.read(&mut record) {
        messages.extend(
            String::from_utf8_lossy(&record[..len]).split_once(';').map(|(_, text)| text.trim().to_owned()),
        );
    }
    messages
}

pub fn check_sysctls() -> Result<()> {
    if !fs::read_to_string("/proc/cmdline").unwrap_or_default().contains("sysctl.") {
        return Ok(());
    }
    match messages(&mut open_log()?).iter().find(|text| text.contains("to set sysctl parameter")) {
        Some(text) => Err(format!("the kernel says: {text}\ncorrect that argument, or take it out")),
        None => Ok(()),
    }
}
