//! Makes the programs of a newer release of Debian run here, unpacked as they are.
//!
//! They need that release's C library, which works only with its own loader. So each program is moved aside,
//! and a script takes its place that starts it through that loader.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ReadCache};

use crate::files::entries_of;

/// Those of `usr` in which a compiler has programs.
const FOLDERS: [&str; 5] = ["bin", "libexec/gcc", "libexec/gcc-cross", "lib/gcc", "lib/gcc-cross"];

/// `root` holds the unpacked packages, the C library among them.
pub fn run_on_its_own_libraries(root: &Path) -> io::Result<()> {
    let mut folders = Vec::from(FOLDERS.map(|folder| root.join("usr").join(folder)));
    let is_kbuild = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"linux-kbuild-"))
    };
    folders.extend(entries_of(&root.join("usr/lib")).into_iter().filter(is_kbuild));
    while let Some(folder) = folders.pop() {
        for path in entries_of(&folder) {
            let kind = path.symlink_metadata()?.file_type();
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file()
                && let Some(loader) = loader_of(&path, root)
            {
                wrap(&path, &loader)?;
            }
        }
    }
    Ok(())
}

/// The loader that `program` asks for, as a path from `root`. A release that has none under `usr/lib` is older
/// than any that we run on, and its programs need no help.
fn loader_of(program: &Path, root: &Path) -> Option<PathBuf> {
    let mut magic = [0; 4];
    File::open(program).ok()?.read_exact(&mut magic).ok().filter(|()| magic == *b"\x7fELF")?;
    let content = ReadCache::new(File::open(program).ok()?);
    let elf = object::File::parse(&content).ok()?;
    let named = str::from_utf8(elf.section_by_name(".interp")?.data().ok()?).ok()?.trim_end_matches('\0');
    let name = Path::new(named).file_name()?;
    let loader = entries_of(&root.join("usr/lib"))
        .into_iter()
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())?;
    loader.strip_prefix(root).ok().map(Into::into)
}

fn wrap(program: &Path, loader: &Path) -> io::Result<()> {
    let (libraries, loader) = (loader.with_file_name(""), loader.display());
    let libraries = libraries.display();
    // Some find their parts by the name that they were started under.
    let script = format!(
        "#!/bin/sh\nown=$(readlink -f \"$0\")\nroot=${{own%/usr/*}}\n\
         exec \"$root/{loader}\" --library-path \"$root/{libraries}\" --argv0 \"$own\" \"$own.elf\" \"$@\"\n"
    );
    fs::rename(program, program.with_added_extension("elf"))?;
    fs::write(program, script)?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o755))
}
