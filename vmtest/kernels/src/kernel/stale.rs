//! Notices that a tree has been edited since the user built it.

use std::path::Path;
use std::process::Command;

use kernbed_messages::notice;

use super::layout;
use crate::child;

/// Those that go into a kernel. The files that `make` itself writes after the image are left out below.
const SOURCES: [&str; 7] = ["*.[chS]", "*.rs", "*.lds", "Makefile", "Kbuild", "Kconfig*", ".config"];
const FOLDERS_THAT_DO_NOT_COUNT: [&str; 4] = [".git", "tools", "Documentation", "usr"];

/// Such a tree is tested as it was built, which may not be as it is. `named` is the folder of a build or the
/// image in one. The source is in that folder too, or behind its link `source`.
pub(super) fn warn_if_edited(named: &Path) {
    let is_meant =
        |dir: &Path, image: &Path| dir == named || image.canonicalize().ok() == named.canonicalize().ok();
    let built = named.ancestors().find_map(|dir| Some((dir, layout::image_built_in(dir)?)));
    let Some((dir, image)) = built.filter(|(dir, image)| is_meant(dir, image)) else { return };
    let source = dir.join("source").canonicalize().ok().filter(|source| source.is_dir());
    let any_of = |names: &[&str]| format!("( -name {} )", names.join(" -o -name "));
    let (folders, sources) = (any_of(&FOLDERS_THAT_DO_NOT_COUNT), any_of(&SOURCES));
    let mut find = Command::new("find");
    // With the dot, a tree that is itself called `tools` is searched all the same.
    find.arg("-H").arg(source.as_deref().unwrap_or(dir).join("."));
    find.args(Some(dir.join(".config")).filter(|config| config.exists()));
    find.args(format!("{folders} -prune -o {sources} ! -name *.mod.c -newer").split(' '));
    find.arg(image).args(["-print", "-quit"]);
    if let Some(newer) = child::run(find, || {}).ok().filter(|found| !found.is_empty()) {
        notice::say(format_args!(
            "warning: {:?} is newer than the kernel that was built from it; run make to test it",
            newer.trim_end()
        ));
    }
}
