//! Unpacks kernel packages: `.deb`, `.rpm`, and tar archives such as `.pkg.tar.zst`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use super::rpm;
use crate::compression;
use crate::tree::{Archive, Tree};

/// No run needs what lies in these.
const LEFT_OUT: [&str; 4] = ["/usr/share", "/usr/src", "/usr/include", "/usr/lib/debug"];

enum Format {
    Deb,
    Rpm,
    Tar,
}

pub fn is_package(path: &Path) -> bool {
    format(path).is_some()
}

/// What kind of package `path` is, going by its content.
fn format(path: &Path) -> Option<Format> {
    let head = compression::head(path, 512).ok()?;
    if head.starts_with(b"!<arch>\ndebian-binary") {
        Some(Format::Deb)
    } else if head.starts_with(&[0xed, 0xab, 0xee, 0xdb]) {
        Some(Format::Rpm)
    } else {
        head.get(257..262).filter(|magic| magic == b"ustar").map(|_| Format::Tar)
    }
}

/// Only plain files are made, never links, so no entry can lead a later one out of the folder.
pub fn unpack(package: &Path, into: &Path) -> io::Result<()> {
    let mut tree = Tree::new(into, is_wanted)?;
    let file = BufReader::new(File::open(package)?);
    match format(package) {
        Some(Format::Deb) => add_deb(package, &mut tree, Archive::PlainFiles),
        Some(Format::Rpm) => rpm::read(file, &mut tree),
        Some(Format::Tar) => tree.add(file, Archive::PlainFiles),
        None => Err(io::Error::other("it is no .deb, .rpm or tar archive")),
    }
}

fn is_wanted(name: &Path, _head: &[u8]) -> bool {
    let from_top = Path::new("/").join(name);
    !LEFT_OUT.iter().any(|dir| from_top.starts_with(dir))
}

/// Unpacks the files of a `.deb`.
pub fn add_deb(deb: &Path, tree: &mut Tree, kind: Archive) -> io::Result<()> {
    let mut archive = ar::Archive::new(BufReader::new(File::open(deb)?));
    while let Some(member) = archive.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            return tree.add(member, kind);
        }
    }
    Err(io::Error::other("it has no data.tar"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tar::EntryType;

    use super::*;
    use crate::testing::{archive, seeded};

    /// Unpacks `bytes` into `out/` of a new folder, and checks that nothing appeared beside it.
    fn unpack_bytes(bytes: &[u8]) -> (tempfile::TempDir, io::Result<()>) {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("package"), bytes).unwrap();
        std::fs::create_dir(dir.path().join("out")).unwrap();
        let result = unpack(&dir.path().join("package"), &dir.path().join("out"));
        assert_eq!(crate::files::entries_of(dir.path()).len(), 2);
        (dir, result)
    }

    #[test]
    fn an_entry_that_climbs_out_is_refused() {
        let (_, result) = unpack_bytes(&archive(&[(EntryType::Regular, "a/../../escaped", "")]));
        assert!(result.unwrap_err().to_string().contains("leads out of its folder"));
    }

    #[test]
    fn absolute_names_and_links_stay_inside() {
        let entries = [
            (EntryType::Symlink, "up", ".."),
            (EntryType::Regular, "up/a", ""),
            (EntryType::Regular, "/b", ""),
        ];
        let (dir, result) = unpack_bytes(&archive(&entries));
        result.unwrap();
        assert!(dir.path().join("out/up/a").is_file() && dir.path().join("out/b").is_file());
    }

    #[test]
    fn hard_links_are_kept_and_documents_are_left_out() {
        let entries = [
            (EntryType::Regular, "./boot/vmlinuz", ""),
            (EntryType::Link, "./lib/vmlinuz", "./boot/vmlinuz"),
            (EntryType::Regular, "./usr/share/doc/a", ""),
        ];
        let (dir, result) = unpack_bytes(&archive(&entries));
        result.unwrap();
        assert!(dir.path().join("out/lib/vmlinuz").is_file());
        assert!(!dir.path().join("out/usr/share/doc/a").exists());
    }

    #[test]
    fn a_truncated_archive_is_an_error() {
        let whole = archive(&[(EntryType::Regular, "boot/vmlinuz", "")]);
        assert!(unpack_bytes(&whole[..515]).1.is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_archive_writes_outside_its_folder(
            entries in prop::collection::vec((0..3usize, "(/|a/|\\.\\./){0,3}b", "(/|\\.\\./){0,2}(\\.\\.|b)"), 0..5),
        ) {
            let kinds = [EntryType::Regular, EntryType::Symlink, EntryType::Link];
            let entries: Vec<_> = entries.iter().map(|(kind, name, link)| (kinds[*kind], &name[..], &link[..])).collect();
            let _ = unpack_bytes(&archive(&entries));
        }

        #[test]
        fn noise_behind_a_package_magic_is_an_error(deb: bool, noise in prop::collection::vec(any::<u8>(), 0..400)) {
            let magic = if deb { &b"!<arch>\ndebian-binary"[..] } else { &[0xed, 0xab, 0xee, 0xdb] };
            prop_assert!(unpack_bytes(&[magic, &noise].concat()).1.is_err());
        }
    }
}
