//! Files that are made with `O_TMPFILE`.
//!
//! The library can make only files that have a name. So such a file gets a hidden one, which it loses at once if it
//! is never to be linked, and else when it has been linked or closed.

use std::collections::HashMap;
use std::ffi::{CStr, CString};

use virtiofsd::filesystem::{Context, FileSystem};

/// What the guest's kernel calls such a file as it makes it.
pub const NO_NAME: &CStr = c"/";

#[derive(Default)]
pub struct Unnamed {
    made: u64,
    /// By each file's node.
    hidden: HashMap<u64, HiddenName>,
}

pub struct HiddenName {
    /// Its node.
    pub folder: u64,
    pub name: CString,
    /// That of the open file which made it.
    pub handle: Option<u64>,
}

impl Unnamed {
    pub fn next_name(&mut self) -> CString {
        self.made += 1;
        CString::new(format!(".kernbed-{}-{}", std::process::id(), self.made)).expect("it has no NUL")
    }

    pub fn note(&mut self, node: u64, hidden: HiddenName) {
        self.hidden.insert(node, hidden);
    }

    /// The guest may open and close it again by way of `/proc`, and still link it afterwards.
    pub fn release(
        &mut self,
        files: &impl FileSystem<Inode = u64>,
        context: Context,
        node: u64,
        handle: u64,
    ) {
        if self.hidden.get(&node).is_some_and(|hidden| hidden.handle == Some(handle)) {
            self.remove_name(files, context, node);
        }
    }

    /// Returns whether `node` had a hidden name.
    pub fn remove_name(&mut self, files: &impl FileSystem<Inode = u64>, context: Context, node: u64) -> bool {
        self.hidden
            .remove(&node)
            .is_some_and(|hidden| files.unlink(context, hidden.folder, &hidden.name).is_ok())
    }
}
