//! Passes a guest's requests to the library's file system, and has `inode_numbers`, `owners` and `unnamed` amend them.
//! It keeps secrets from the guest, and set-id bits from the host.

use std::ffi::{CStr, CString};
use std::io::Result;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use virtiofsd::filesystem::{
    Context, DirEntry, DirectoryIterator, Entry, Extensions, FileSystem, FsOptions, OpenOptions,
    SetattrValid, ZeroCopyReader, ZeroCopyWriter,
};
use virtiofsd::fuse::{ATTR_SUBMOUNT, Attr, SetattrIn};

use super::SET_ID;
use super::inode_numbers::Tags;
use super::owners::Owners;
use super::unnamed::{HiddenName, NO_NAME, Unnamed};
use crate::secrets::HiddenEntry;

/// The server's name for a file that the guest knows, and for one that it has open.
type Node = u64;
type Handle = u64;

pub struct Amended<F> {
    files: F,
    hidden: Vec<HiddenEntry>,
    tags: Mutex<Tags>,
    owners: Mutex<Owners>,
    unnamed: Mutex<Unnamed>,
}

impl<F: FileSystem<Inode = Node, Handle = Handle>> Amended<F> {
    /// `files` must be set to announce submounts.
    pub fn new(files: F, hidden: Vec<HiddenEntry>) -> Self {
        Self { files, hidden, tags: Mutex::default(), owners: Mutex::default(), unnamed: Mutex::default() }
    }

    fn tags(&self) -> MutexGuard<'_, Tags> {
        self.tags.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn owners(&self) -> MutexGuard<'_, Owners> {
        self.owners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unnamed(&self) -> MutexGuard<'_, Unnamed> {
        self.unnamed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The library tells no folder's device, and its number alone is all but unique beside the name.
    fn hidden_in(&self, context: Context, folder: Node) -> Result<Vec<HiddenEntry>> {
        let number = self.files.getattr(context, folder, None)?.0.ino;
        Ok(self.hidden.iter().filter(|entry| entry.folder == number).cloned().collect())
    }

    /// Refuses what is hidden. Only a kernel that is out to find that would send more than one name.
    fn check(&self, context: Context, folder: Node, name: &CStr) -> Result<()> {
        let is_it = |entry: &HiddenEntry| entry.is_called(name.to_bytes());
        let is_hidden = self.hidden.iter().any(is_it) && self.hidden_in(context, folder)?.iter().any(is_it);
        if is_hidden || name.to_bytes().contains(&b'/') { Err(Errno::ENOENT.into()) } else { Ok(()) }
    }

    /// For an entry that the guest has just made in the folder `parent`.
    fn adopt(&self, context: Context, parent: Node, entry: Entry) -> Entry {
        let mut entry = self.tag_like(parent, entry);
        self.owners().set(&entry.attr, context.uid, context.gid);
        (entry.attr.uid, entry.attr.gid) = (context.uid, context.gid);
        entry
    }

    fn tag_attributes(&self, node: Node, (attributes, valid_for): (Attr, Duration)) -> (Attr, Duration) {
        let ino = attributes.ino ^ self.tags().of_node(node);
        (self.owners().show(Attr { ino, ..attributes }), valid_for)
    }

    /// For an entry that lies on the same mount as the folder `parent`.
    fn tag_like(&self, parent: Node, entry: Entry) -> Entry {
        let tag = self.tags().of_node(parent);
        self.tag_entry(tag, entry)
    }

    fn tag_entry(&self, tag: u64, mut entry: Entry) -> Entry {
        entry.attr.ino ^= self.tags().hand_out(entry.inode, tag);
        Entry { attr: self.owners().show(entry.attr), ..entry }
    }
}

pub struct TaggedListing<L> {
    listing: L,
    tag: u64,
    hidden: Vec<HiddenEntry>,
    /// Of the entry that was last given.
    name: CString,
}

impl<L: DirectoryIterator> DirectoryIterator for TaggedListing<L> {
    fn next(&mut self) -> Option<DirEntry<'_>> {
        loop {
            let DirEntry { ino, offset, type_, name } = self.listing.next()?;
            if !self.hidden.iter().any(|entry| entry.is_called(name.to_bytes())) {
                self.name = name.into();
                return Some(DirEntry { ino: ino ^ self.tag, offset, type_, name: &self.name });
            }
        }
    }
}

/// Defines the requests whose answers hold no inode number.
macro_rules! unchanged {
    ($($name:ident $(<$generic:ident: $bound:ident>)? ($($parameter:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        fn $name $(<$generic: $bound>)? (&self, context: Context, $($parameter: $type),*) -> Result<$answer> {
            self.files.$name(context, $($parameter),*)
        }
    )*};
}

/// Extended attributes are left out, as the server is not set to pass them on.
impl<F: FileSystem<Inode = Node, Handle = Handle>> FileSystem for Amended<F> {
    type Inode = Node;
    type Handle = Handle;
    type DirIter = TaggedListing<F::DirIter>;

    fn init(&self, capable: FsOptions) -> Result<FsOptions> {
        self.files.init(capable | FsOptions::SUBMOUNTS)
    }

    fn destroy(&self) {
        self.tags().forget_nodes();
        self.files.destroy();
    }

    fn lookup(&self, context: Context, parent: Node, name: &CStr) -> Result<Entry> {
        self.check(context, parent, name)?;
        let mut entry = self.files.lookup(context, parent, name)?;
        if entry.attr.flags & ATTR_SUBMOUNT == 0 {
            return Ok(self.tag_like(parent, entry));
        }
        entry.attr.flags &= !ATTR_SUBMOUNT;
        let folder = self.getattr(context, parent, None)?.0.ino;
        let tag = self.tags().of_mount(folder, name);
        Ok(self.tag_entry(tag, entry))
    }

    fn forget(&self, context: Context, node: Node, count: u64) {
        self.tags().forget(node, count);
        self.files.forget(context, node, count);
    }

    fn getattr(&self, context: Context, node: Node, handle: Option<Handle>) -> Result<(Attr, Duration)> {
        Ok(self.tag_attributes(node, self.files.getattr(context, node, handle)?))
    }

    fn setattr(
        &self,
        context: Context,
        node: Node,
        mut new: SetattrIn,
        handle: Option<Handle>,
        which: SetattrValid,
    ) -> Result<(Attr, Duration)> {
        // On a folder the bits give nobody any right.
        if new.mode & SET_ID != 0
            && self.files.getattr(context, node, None)?.0.mode & libc::S_IFMT != libc::S_IFDIR
        {
            new.mode &= !SET_ID;
        }
        let (file, valid_for) =
            self.tag_attributes(node, self.files.setattr(context, node, new, handle, which)?);
        if which.intersects(SetattrValid::UID | SetattrValid::GID) {
            let uid = if which.contains(SetattrValid::UID) { new.uid } else { file.uid };
            let gid = if which.contains(SetattrValid::GID) { new.gid } else { file.gid };
            self.owners().set(&file, uid, gid);
            return Ok((Attr { uid, gid, ..file }, valid_for));
        }
        Ok((file, valid_for))
    }

    fn readdir(
        &self,
        context: Context,
        node: Node,
        handle: Handle,
        size: u32,
        offset: u64,
    ) -> Result<Self::DirIter> {
        let listing = self.files.readdir(context, node, handle, size, offset)?;
        let (tag, hidden) = (self.tags().of_node(node), self.hidden_in(context, node)?);
        Ok(TaggedListing { listing, tag, hidden, name: CString::default() })
    }

    fn symlink(
        &self,
        context: Context,
        target: &CStr,
        parent: Node,
        name: &CStr,
        more: Extensions,
    ) -> Result<Entry> {
        Ok(self.adopt(context, parent, self.files.symlink(context, target, parent, name, more)?))
    }

    fn mknod(
        &self,
        context: Context,
        parent: Node,
        name: &CStr,
        mode: u32,
        device: u32,
        umask: u32,
        more: Extensions,
    ) -> Result<Entry> {
        let made = self.files.mknod(context, parent, name, mode & !SET_ID, device, umask, more)?;
        Ok(self.adopt(context, parent, made))
    }

    fn mkdir(
        &self,
        context: Context,
        parent: Node,
        name: &CStr,
        mode: u32,
        umask: u32,
        more: Extensions,
    ) -> Result<Entry> {
        Ok(self.adopt(context, parent, self.files.mkdir(context, parent, name, mode, umask, more)?))
    }

    fn link(&self, context: Context, node: Node, parent: Node, name: &CStr) -> Result<Entry> {
        let mut entry = self.files.link(context, node, parent, name)?;
        entry.attr.nlink -= u32::from(self.unnamed().remove_name(&self.files, context, node));
        Ok(self.tag_like(parent, entry))
    }

    fn release(
        &self,
        context: Context,
        node: Node,
        flags: u32,
        handle: Handle,
        flushes: bool,
        unlocks: bool,
        owner: Option<u64>,
    ) -> Result<()> {
        self.unnamed().release(&self.files, context, node, handle);
        self.files.release(context, node, flags, handle, flushes, unlocks, owner)
    }

    fn create(
        &self,
        context: Context,
        parent: Node,
        name: &CStr,
        mode: u32,
        drops_set_id: bool,
        flags: u32,
        umask: u32,
        more: Extensions,
    ) -> Result<(Entry, Option<Handle>, OpenOptions)> {
        if name != NO_NAME {
            self.check(context, parent, name)?;
            let (entry, handle, options) =
                self.files.create(context, parent, name, mode & !SET_ID, drops_set_id, flags, umask, more)?;
            return Ok((self.adopt(context, parent, entry), handle, options));
        }
        let (name, as_named) =
            (self.unnamed().next_name(), flags & !(libc::O_TMPFILE as u32) | libc::O_EXCL as u32);
        let (entry, handle, options) =
            self.create(context, parent, &name, mode, drops_set_id, as_named, umask, more)?;
        self.unnamed().note(entry.inode, HiddenName { folder: parent, name, handle });
        if flags & libc::O_EXCL as u32 != 0 {
            self.unnamed().remove_name(&self.files, context, entry.inode);
        }
        Ok((entry, handle, options))
    }

    fn rename(
        &self,
        context: Context,
        parent: Node,
        name: &CStr,
        new_parent: Node,
        new_name: &CStr,
        flags: u32,
    ) -> Result<()> {
        self.check(context, parent, name).and_then(|()| self.check(context, new_parent, new_name))?;
        self.files.rename(context, parent, name, new_parent, new_name, flags)
    }

    fn unlink(&self, context: Context, parent: Node, name: &CStr) -> Result<()> {
        self.check(context, parent, name).and_then(|()| self.files.unlink(context, parent, name))
    }

    unchanged! {
        access(node: Node, mask: u32) -> ();
        copyfilerange(from: Node, input: Handle, at: u64, to: Node, output: Handle, to_at: u64, len: u64, flags: u64) -> usize;
        fallocate(node: Node, handle: Handle, mode: u32, offset: u64, len: u64) -> ();
        flush(node: Node, handle: Handle, owner: u64) -> ();
        fsync(node: Node, only_data: bool, handle: Handle) -> ();
        fsyncdir(node: Node, only_data: bool, handle: Handle) -> ();
        lseek(node: Node, handle: Handle, offset: u64, whence: u32) -> u64;
        open(node: Node, drops_set_id: bool, flags: u32) -> (Option<Handle>, OpenOptions);
        opendir(node: Node, flags: u32) -> (Option<Handle>, OpenOptions);
        read<W: ZeroCopyWriter>(
            node: Node, handle: Handle, into: W, size: u32, offset: u64, owner: Option<u64>, flags: u32
        ) -> usize;
        readlink(node: Node) -> Vec<u8>;
        releasedir(node: Node, flags: u32, handle: Handle) -> ();
        rmdir(parent: Node, name: &CStr) -> ();
        statfs(node: Node) -> libc::statvfs64;
        syncfs(node: Node) -> ();
        write<R: ZeroCopyReader>(
            node: Node, handle: Handle, from: R, size: u32, offset: u64, owner: Option<u64>,
            is_delayed: bool, drops_set_id: bool, flags: u32
        ) -> usize;
    }
}
