//! Finds the arguments of the kernel that have not taken effect, of which it only logs a line.

use std::fs::File;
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

/// The kernel goes on after it has rejected one.
pub fn check() -> Result<()> {
    let complaints = [
        "to set sysctl parameter",
        "Malformed early option",
        "' invalid for parameter `",
        "' too large for parameter `",
    ];
    match messages(&mut open_log()?).iter().find(|text| complaints.iter().any(|it| text.contains(it))) {
        Some(text) => Err(format!("the kernel says: {text}\ncorrect that argument, or take it out")),
        None => Ok(()),
    }
}
