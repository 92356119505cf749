//! Unpacks tar archives on top of each other into one folder: an image's layers, a root's packages, or a kernel's.
//!
//! Symbolic links are made as they are, so no path here is left to the host's kernel to follow. Each is followed
//! as it would be in a guest whose root is the folder.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::arch::ImageHeader;
use crate::compression;
use crate::files::entries_of;

const MAX_KEPT_BYTES: u64 = 16 << 30;
const MAX_READ_BYTES: u64 = 64 << 30;
const MAX_ENTRIES: u32 = 1_000_000;
/// As many as Linux follows in one path.
const MAX_LINKS: u32 = 40;
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

/// Says from a file's name and its first bytes whether it is wanted.
pub type Filter = fn(&Path, &[u8]) -> bool;

#[derive(Clone, Copy, PartialEq)]
pub enum Archive {
    /// It may have whiteouts, and its folders replace links.
    Layer,
    /// Its folders leave links such as `/bin` alone, as under dpkg.
    Package,
    /// Only its plain files are made, so that the host can read the folder and never be led out of it.
    PlainFiles,
}

pub struct Tree {
    root: PathBuf,
    is_wanted: Filter,
    kept_bytes: u64,
    entries: u32,
    /// What the present archive has made, with the folders above it. Its whiteouts spare those.
    fresh: HashSet<PathBuf>,
}

fn leads_out(name: &Path) -> io::Error {
    io::Error::other(format!("its entry {name:?} leads out of its folder"))
}

/// Where `path` lies on the host, for a guest whose root is the folder `root`. It need not exist.
pub fn locate(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut place = root.to_owned();
    walk(root, &mut place, path, &mut 0).map_err(|_| leads_out(path))?;
    Ok(place)
}

fn walk(root: &Path, place: &mut PathBuf, path: &Path, links: &mut u32) -> Result<(), ()> {
    for component in path.components() {
        match component {
            Component::RootDir => *place = root.to_owned(),
            Component::ParentDir if place == root => return Err(()),
            Component::ParentDir => _ = place.pop(),
            Component::Normal(name) => match fs::read_link(place.join(name)) {
                Ok(_) if *links == MAX_LINKS => return Err(()),
                Ok(target) => {
                    *links += 1;
                    walk(root, place, &target, links)?;
                }
                Err(_) => place.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

impl Tree {
    pub fn new(root: &Path, is_wanted: Filter) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        Ok(Self { root: root.into(), is_wanted, kept_bytes: 0, entries: 0, fresh: HashSet::new() })
    }

    /// Unpacks `file`, which may be compressed.
    pub fn add(&mut self, file: impl Read, kind: Archive) -> io::Result<()> {
        self.fresh.clear();
        // Some tools, such as umoci, end an archive with its last file's last byte. Docker takes that.
        let padding = io::repeat(0).take(1024);
        let mut archive = tar::Archive::new(compression::decode(file)?.take(MAX_READ_BYTES).chain(padding));
        let mut end_of_last_file = 0;
        for entry in archive.entries()? {
            self.count_entry()?;
            let entry = entry?;
            end_of_last_file = entry.raw_file_position().saturating_add(entry.header().entry_size()?);
            self.add_entry(entry, kind)?;
        }
        // Reading on to the end makes the decoder check its checksum.
        let (mut rest, _) = archive.into_inner().into_inner();
        io::copy(&mut rest, &mut io::sink())?;
        if rest.limit() == 0 {
            Err(io::Error::other("unpacked, it is larger than the limit of 64 GiB"))
        } else if MAX_READ_BYTES - rest.limit() < end_of_last_file {
            Err(io::Error::other("it ends in the middle of a file"))
        } else {
            Ok(())
        }
    }

    /// Adds one plain file of an archive that is no tar.
    pub fn add_plain_file(&mut self, name: &Path, len: u64, content: impl Read) -> io::Result<()> {
        self.count_entry()?;
        let place = self.place(name)?.ok_or_else(|| leads_out(name))?;
        self.save_if_wanted(name, len, content, &place).map(drop)
    }

    fn count_entry(&mut self) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(io::Error::other("it holds more than the limit of 1,000,000 files"));
        }
        Ok(())
    }

    /// Where the entry `name` lies. A link that it ends in is not followed. `None` is the root itself.
    fn place(&self, name: &Path) -> io::Result<Option<PathBuf>> {
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(leads_out(name));
        }
        let Some((parent, last)) = name.parent().zip(name.file_name()) else { return Ok(None) };
        let folder = locate(&self.root, parent).map_err(|_| leads_out(name))?;
        // Anywhere but here, such a link would lead to the host's files.
        let is_through_a_link = folder != self.root.join(parent.strip_prefix("/").unwrap_or(parent));
        if is_through_a_link && !folder.ancestors().take(2).any(|dir| dir != self.root && dir.is_dir()) {
            return Err(leads_out(name));
        }
        Ok(Some(folder.join(last)))
    }

    fn add_entry(&mut self, entry: tar::Entry<impl Read>, archive: Archive) -> io::Result<()> {
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        if archive == Archive::PlainFiles && (kind.is_dir() || kind.is_symlink()) {
            return Ok(());
        }
        let Some(place) = self.place(&name)? else { return Ok(()) };
        let folder = place.parent().unwrap_or(&self.root).to_owned();
        match name.file_name().and_then(|last| last.to_str()).filter(|_| archive == Archive::Layer) {
            Some(OPAQUE) => return entries_of(&folder).iter().try_for_each(|older| self.white_out(older)),
            Some(".wh." | ".wh.." | ".wh...") => return Err(leads_out(&name)),
            Some(last) if last.starts_with(WHITEOUT) => {
                return self.white_out(&folder.join(&last[WHITEOUT.len()..]));
            }
            _ => {}
        }
        fs::create_dir_all(&folder)?;
        self.fresh.extend(place.ancestors().take_while(|path| *path != self.root).map(Into::into));

        let mode = entry.header().mode().unwrap_or(0o644);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        if kind.is_dir() {
            return self.add_folder(&place, mode, archive);
        }
        if kind.is_hard_link() {
            return self.add_hard_link(&name, &place, &target);
        }
        remove(&place)?;
        if kind.is_symlink() {
            let depth = folder.strip_prefix(&self.root).map_or(0, |inside| inside.iter().count());
            let climbs = target.components().skip_while(|part| *part == Component::CurDir);
            if climbs.take_while(|part| *part == Component::ParentDir).count() > depth {
                return Err(leads_out(&name));
            }
            symlink(target, place)
        } else if kind.is_file() || kind.is_gnu_sparse() || kind.is_contiguous() {
            let (len, seconds) = (entry.size(), entry.header().mtime().unwrap_or(0));
            if self.save_if_wanted(&name, len, entry, &place)? {
                set_time_and_mode(&place, seconds, mode)?;
            }
            Ok(())
        } else {
            // A guest has its own devices.
            Ok(())
        }
    }

    /// Removes what earlier layers have put at `place`.
    fn white_out(&self, place: &Path) -> io::Result<()> {
        if !self.fresh.contains(place) {
            remove(place)
        } else if place.is_symlink() {
            Ok(())
        } else {
            entries_of(place).iter().try_for_each(|inner| self.white_out(inner))
        }
    }

    fn add_folder(&self, place: &Path, mode: u32, archive: Archive) -> io::Result<()> {
        if archive == Archive::Package && place.is_symlink() {
            return Ok(());
        }
        if place.is_symlink() || !place.is_dir() {
            remove(place).and_then(|()| fs::create_dir(place))?;
        }
        // Its owner must be able to fill it, and to empty it again.
        fs::set_permissions(place, Permissions::from_mode(mode | 0o700))
    }

    fn add_hard_link(&self, name: &Path, place: &Path, target: &Path) -> io::Result<()> {
        let original = self.place(target).ok().flatten().ok_or_else(|| leads_out(name))?;
        if original == place {
            return Ok(());
        }
        remove(place)?;
        match original.symlink_metadata() {
            Ok(_) => fs::hard_link(original, place),
            Err(_) if target.is_absolute() => Err(leads_out(name)),
            // It is a file that was not wanted, or a device.
            Err(_) => Ok(()),
        }
    }

    /// Says whether it was wanted.
    fn save_if_wanted(
        &mut self,
        name: &Path,
        len: u64,
        mut content: impl Read,
        place: &Path,
    ) -> io::Result<bool> {
        let mut head = Vec::new();
        content.by_ref().take(ImageHeader::SPAN as u64).read_to_end(&mut head)?;
        if !(self.is_wanted)(name, &head) {
            return Ok(false);
        }
        self.kept_bytes = self.kept_bytes.saturating_add(len);
        if self.kept_bytes > MAX_KEPT_BYTES {
            return Err(io::Error::other("it holds more than the limit of 16 GiB"));
        }
        if compression::save(head.chain(content), place)? != len {
            return Err(io::Error::other(format!("it ends in the middle of {name:?}")));
        }
        Ok(true)
    }
}

fn set_time_and_mode(place: &Path, seconds: u64, mode: u32) -> io::Result<()> {
    let file = File::open(place)?;
    // Python, for one, trusts its compiled files by their times.
    file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds.min(u32::MAX.into())))?;
    // The file is the user's, so a set-id bit would take a guest's root away from its program.
    file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o600))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tar::EntryType::{self, Directory, Link, Regular, Symlink};

    use super::*;
    use crate::testing::{archive, seeded};

    type Layer<'a> = &'a [(EntryType, &'a str, &'a str)];

    /// The files and links that the layers leave. Nothing may appear or change beside their folder.
    fn unpack(layers: &[Layer]) -> io::Result<String> {
        fn below(dir: &Path) -> Vec<PathBuf> {
            let inner =
                |path: PathBuf| if path.is_dir() && !path.is_symlink() { below(&path) } else { vec![path] };
            entries_of(dir).into_iter().flat_map(inner).collect()
        }
        let dir = tempfile::tempdir().unwrap();
        let (root, neighbour) = (dir.path().join("root"), dir.path().join("b"));
        fs::write(&neighbour, "untouched").unwrap();
        let mut tree = Tree::new(&root, |_, _| true).unwrap();
        let result = layers.iter().try_for_each(|layer| {
            let outside = |text: &str| text.replace("OUTSIDE", dir.path().to_str().unwrap());
            let links: Vec<_> = layer.iter().map(|(.., link)| outside(link)).collect();
            let entries = layer.iter().zip(&links).map(|((kind, name, _), link)| (*kind, *name, &link[..]));
            tree.add(&archive(&entries.collect::<Vec<_>>())[..], Archive::Layer)
        });
        assert_eq!(entries_of(dir.path()), [neighbour.clone(), root.clone()]);
        assert_eq!(fs::read_to_string(&neighbour).unwrap(), "untouched");
        assert_eq!(std::os::unix::fs::MetadataExt::nlink(&neighbour.metadata().unwrap()), 1);
        let names =
            below(&root).into_iter().map(|path| path.strip_prefix(&root).unwrap().display().to_string());
        result.map(|()| names.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn whiteouts_remove_only_what_earlier_layers_have_made() {
        let first: Layer = &[
            (Regular, "a/old", ""),
            (Regular, "a/d/old", ""),
            (Regular, "gone/x", ""),
            (Regular, "kept", ""),
        ];
        let second: Layer =
            &[(Regular, "a/d/new", ""), (Regular, "a/.wh..wh..opq", ""), (Regular, "./.wh.gone", "")];
        assert_eq!(unpack(&[first, second]).unwrap(), "a/d/new kept");
    }

    #[test]
    fn links_are_followed_as_in_a_guest() {
        let first: Layer =
            &[(Directory, "usr/lib", ""), (Symlink, "lib", "/usr/lib"), (Regular, "lib/modules/a", "")];
        let second: Layer = &[(Link, "b", "lib/modules/a"), (Regular, "lib/modules/.wh.a", "")];
        assert_eq!(unpack(&[first, second]).unwrap(), "b lib");
    }

    #[test]
    fn an_archive_may_lack_its_padding_but_no_byte_of_a_file() {
        let (dir, whole) = (tempfile::tempdir().unwrap(), archive(&[(Regular, "a", "")]));
        let add = |len| Tree::new(dir.path(), |_, _| true)?.add(&whole[..len], Archive::Layer);
        assert_eq!(add(512 + "conten".len()).unwrap_err().to_string(), "it ends in the middle of a file");
        add(512 + "content".len()).unwrap();
        assert_eq!(fs::read_to_string(dir.path().join("a")).unwrap(), "content");
    }

    #[test]
    fn whatever_leads_out_is_refused() {
        for layer in [
            &[(Regular, "a/../../b", "")][..],
            &[(Symlink, "a/up", "../..")],
            &[(Symlink, "out", "OUTSIDE"), (Regular, "out/b", "")],
            &[(Symlink, "out", "OUTSIDE"), (Regular, "out/.wh.b", "")],
            &[(Symlink, "here", "."), (Symlink, "up", "here/.."), (Regular, "up/b", "")],
            &[(Symlink, "loop", "loop"), (Regular, "loop/b", "")],
            &[(Link, "a", "../b")],
            &[(Link, "a", "OUTSIDE/b")],
            &[(Regular, ".wh...", "")],
        ] {
            assert!(
                unpack(&[layer]).unwrap_err().to_string().contains("leads out of its folder"),
                "{layer:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_layers_touch_what_lies_outside(
            entries in prop::collection::vec((0..4usize, "(/|a/|b/){0,2}(\\.wh\\.)?(a|b|\\.wh\\.\\.opq)", "(OUTSIDE/|/|a/|\\.\\./){0,2}(\\.\\.|\\.|b)"), 0..6),
            cut: prop::sample::Index,
        ) {
            let kinds = [Regular, Symlink, Link, Directory];
            let entries: Vec<_> = entries.iter().map(|(kind, name, link)| (kinds[*kind], &name[..], &link[..])).collect();
            let (first, second) = entries.split_at(cut.index(entries.len() + 1));
            let _ = unpack(&[first, second]);
        }
    }
}
