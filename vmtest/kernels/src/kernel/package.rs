//! Unpacks kernel packages: `.deb`, `.rpm`, and tar archives such as `.pkg.tar.zst`.
//!
//! Only plain files are made, never links, so no entry can lead a later one out of the folder.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use super::rpm;
use crate::compression;

const MAX_TOTAL: u64 = 16 << 30;
const MAX_FILES: u32 = 200_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Deb,
    Rpm,
    Tar,
}

/// What kind of package `path` is, going by its content.
pub fn format(path: &Path) -> Option<Format> {
    let head = compression::head(path, 512).ok()?;
    if head.starts_with(b"!<arch>\ndebian-binary") {
        Some(Format::Deb)
    } else if head.starts_with(&[0xed, 0xab, 0xee, 0xdb]) {
        Some(Format::Rpm)
    } else {
        head.get(257..262).filter(|magic| magic == b"ustar").map(|_| Format::Tar)
    }
}

pub fn unpack(package: &Path, into: &Path) -> io::Result<()> {
    let mut target = Target { root: into, bytes: 0, files: 0 };
    let file = BufReader::new(File::open(package)?);
    match format(package) {
        Some(Format::Deb) => with_data_of_deb(file, |data| unpack_tar(data, &mut target)),
        Some(Format::Rpm) => rpm::read(file, &mut |name, len, content| target.add(name, len, content)),
        Some(Format::Tar) => unpack_tar(file, &mut target),
        None => Err(io::Error::other("it is no .deb, .rpm or tar archive")),
    }
}

struct Target<'a> {
    root: &'a Path,
    bytes: u64,
    files: u32,
}

impl Target<'_> {
    fn place(&self, name: &Path) -> io::Result<PathBuf> {
        let mut path = self.root.to_owned();
        for component in name.components() {
            match component {
                Component::Normal(part) => path.push(part),
                Component::ParentDir => {
                    return Err(io::Error::other(format!("its entry {name:?} leads out of the package")));
                }
                _ => {}
            }
        }
        Ok(path)
    }

    fn add(&mut self, name: &Path, len: u64, content: impl Read) -> io::Result<()> {
        let path = self.place(name)?;
        if ["usr/share", "usr/src", "usr/include", "usr/lib/debug"]
            .iter()
            .any(|dir| path.starts_with(self.root.join(dir)))
        {
            return Ok(());
        }
        self.bytes = self.bytes.saturating_add(len);
        self.files += 1;
        if self.bytes > MAX_TOTAL || self.files > MAX_FILES {
            return Err(io::Error::other("it holds more than the limit of 16 GiB or 200,000 files"));
        }
        match compression::save(content, &path)? {
            saved if saved == len => Ok(()),
            _ => Err(io::Error::other(format!("it ends in the middle of {name:?}"))),
        }
    }
}

/// Hands the tar archive that holds the files of a `.deb` to `unpack`.
pub fn with_data_of_deb(
    file: impl Read,
    unpack: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut archive = ar::Archive::new(file);
    while let Some(mut member) = archive.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            return unpack(&mut member);
        }
    }
    Err(io::Error::other("it has no data.tar"))
}

fn unpack_tar(file: impl Read, target: &mut Target) -> io::Result<()> {
    let mut archive = tar::Archive::new(compression::decode(file)?);
    for entry in archive.entries()? {
        let entry = entry?;
        let name = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        if kind.is_file() || kind.is_gnu_sparse() {
            target.add(&name, entry.size(), entry)?;
        } else if kind.is_hard_link()
            && let Some(original) = entry.link_name()?
            && let Ok(file) = File::open(target.place(&original)?)
        {
            target.add(&name, file.metadata()?.len(), file)?;
        }
    }
    // Reading on to the end makes the decoder check its checksum.
    io::copy(&mut archive.into_inner().take(compression::MAX_UNPACKED), &mut io::sink()).map(drop)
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
        assert!(result.unwrap_err().to_string().contains("leads out of the package"));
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
