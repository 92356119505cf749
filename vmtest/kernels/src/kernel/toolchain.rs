//! Makes the programs of a newer release of Debian run here, unpacked as they are.
//!
//! They need that release's C library, which works only with its own loader. So each program is moved aside,
//! and a script takes its place that starts it through that loader.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ReadCache};

use crate::files::{entries_of, files_below, name_of};

/// Those of `usr` in which a compiler has programs.
const FOLDERS: [&str; 5] = ["bin", "libexec/gcc", "libexec/gcc-cross", "lib/gcc", "lib/gcc-cross"];

/// `root` holds the unpacked packages, the C library among them.
pub fn run_on_its_own_libraries(root: &Path) -> io::Result<()> {
    let mut folders = entries_of(&root.join("usr/lib"));
    folders.retain(|folder| name_of(folder).starts_with("linux-kbuild-"));
    folders.extend(FOLDERS.map(|folder| root.join("usr").join(folder)));
    // They are listed first, since wrapping one adds another.
    let files: Vec<_> = folders.iter().flat_map(|folder| files_below(folder)).collect();
    for file in files.iter().filter(|file| file.file_type().is_file()) {
        if let Some(loader) = loader_of(file.path(), root) {
            wrap(file.path(), &loader)?;
        }
    }
    Ok(())
}

/// The loader that `program` asks for, as a path from `root`. A release that has none under `usr/lib` is older
/// than any that we run on, and its programs need no help.
fn loader_of(program: &Path, root: &Path) -> Option<PathBuf> {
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
    let (libraries, loader) = (loader.parent().unwrap_or(loader).display(), loader.display());
    // Some find their parts by the name that they were started under.
    let script = format!(
        "#!/bin/sh\nown=$(readlink -f \"$0\")\nroot=${{own%/usr/*}}\n\
         exec \"$root/{loader}\" --library-path \"$root/{libraries}\" --argv0 \"$own\" \"$own.elf\" \"$@\"\n"
    );
    fs::rename(program, program.with_added_extension("elf"))?;
    fs::write(program, script)?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o755))
}
