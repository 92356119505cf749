//! Finds the arguments of the kernel that have not taken effect, of which it only logs a line.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use crate::error::{Context, Result};
use crate::sys;

pub fn open_log() -> Result<File> {
    File::options().read(true).custom_flags(sys::O_NONBLOCK).open("/dev/kmsg").cannot("read the log")
}

/// The priority of a warning. Worse messages have lower ones.
const WARNING: u32 = 4;

pub struct Message {
    priority: u32,
    pub text: String,
}

/// The messages of `log` from where it stands.
pub fn messages(log: &mut File) -> Vec<Message> {
    let parse = |record: &str| {
        let (fields, text) = record.split_once(';')?;
        Some(Message { priority: fields.split(',').next()?.parse().ok()?, text: text.trim().to_owned() })
    };
    let (mut record, mut messages) = ([0; 8192], Vec::new());
    while let Ok(len @ 1..) = log.read(&mut record) {
        messages.extend(parse(&String::from_utf8_lossy(&record[..len])));
    }
    messages
}

/// The names of the arguments with a value that the kernel has left to user space. It does so with those that it does
/// not know, and with those whose value their own code has refused.
fn passed_on(messages: &[Message]) -> Vec<&str> {
    let lists =
        messages.iter().filter_map(|it| it.text.strip_prefix("Unknown kernel command line parameters"));
    lists.flat_map(|list| list.split([' ', '"'])).filter_map(|word| Some(word.split_once('=')?.0)).collect()
}

/// The kernel goes on after it has rejected one.
pub fn check() -> Result<()> {
    let complaints = [
        "to set sysctl parameter",
        "Malformed early option",
        "' invalid for parameter `",
        "' too large for parameter `",
    ];
    let messages = messages(&mut open_log()?);
    let names = passed_on(&messages);
    let is_a_complaint = |Message { priority, text }: &&Message| {
        let names_one = |word: &str| names.iter().any(|name| name.eq_ignore_ascii_case(word));
        complaints.iter().any(|it| text.contains(it))
            || *priority <= WARNING && text.split([' ', ':', '=']).any(names_one)
    };
    match messages.iter().find(is_a_complaint) {
        Some(Message { text, .. }) => {
            Err(format!("the kernel says: {text}\ncorrect that argument, or take it out"))
        }
        None => Ok(()),
    }
}
