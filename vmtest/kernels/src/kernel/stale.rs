//! Notices that a tree has been edited since the user built it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use kernbed_messages::{Context, Error, Result};

use super::layout;
use crate::child;

/// Kbuild notes, for each object, which of these it was made from.
const SOURCES: [&str; 3] = ["*.[chS]", "*.rs", "*.lds"];
/// For these it does not.
const RULES: [&str; 7] = ["Makefile", "Kbuild", "Kconfig*", ".config", "*.tbl", "cpucaps", "sysreg"];
const FOLDERS_THAT_DO_NOT_COUNT: [&str; 4] = [".git", "Documentation", "selftests", "usr"];
/// It has a file for each option, which counts among the sources. Every `make` also changes the folder itself.
const OPTIONS: &str = "include/config";

/// Refuses the folder of a `build` that is older than its source, which is in it too, or behind its link `source`.
pub(super) fn refuse_if_edited(build: &Path) -> Result<()> {
    let Some(image) = layout::image_built_in(build) else { return Ok(()) };
    let source =
        build.join("source").canonicalize().ok().filter(|source| source.is_dir()).unwrap_or(build.into());
    let tree = Tree { build, source, image };
    match tree.edited_file().cannot(format_args!("look for edits in {}", build.display()))? {
        None => Ok(()),
        Some(file) => Err(Error::usage(format_args!(
            "{} is newer than the kernel that was built from it",
            file.display()
        ))
        .help(format_args!("run make, or name {} to test the kernel as it is", tree.image.display()))),
    }
}

struct Tree<'a> {
    build: &'a Path,
    source: PathBuf,
    image: PathBuf,
}

fn changed_at(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|status| status.modified()).ok()
}

impl Tree<'_> {
    /// After an edit to a module, or to a file that is not built, `make` leaves the image as it is.
    fn edited_file(&self) -> std::io::Result<Option<PathBuf>> {
        let (rules, sources): (Vec<_>, Vec<_>) = self.newer_than_the_image()?.into_iter().partition(|file| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            RULES.iter().any(|rule| name.contains(rule.trim_matches('*')))
        });
        let last_make = changed_at(&self.build.join(OPTIONS));
        let unseen_rule = rules.into_iter().find(|rule| changed_at(rule) > last_make);
        if unseen_rule.is_some() || sources.is_empty() || last_make.is_none() {
            return Ok(unseen_rule.or(sources.into_iter().next()));
        }
        let names = sources.iter().flat_map(|file| file.file_name()).map(|name| name.to_string_lossy());
        let mut grep = Command::new("sh");
        // With status 1 it has found none.
        grep.args(["-c", r#"grep -rlF --include='.*.cmd' -f - "$0"; [ $? -lt 2 ]"#]).arg(self.build);
        let notes = child::run_on(grep, &Vec::from_iter(names).join("\n"), || {})?;
        Ok(notes.lines().find_map(|note| self.outdated_by(note.as_ref(), &sources)))
    }

    fn newer_than_the_image(&self) -> std::io::Result<Vec<PathBuf>> {
        let any_of = |names: &[&str]| format!("( -name {} )", names.join(" -o -name "));
        let (folders, files) = (any_of(&FOLDERS_THAT_DO_NOT_COUNT), any_of(&[&SOURCES[..], &RULES].concat()));
        let mut find = Command::new("find");
        // With the dot, a tree that is itself called `usr` is searched all the same.
        find.arg("-H").arg(self.source.join("."));
        find.args([".config", OPTIONS].map(|name| self.build.join(name)).iter().filter(|path| path.exists()));
        find.args(
            format!("{folders} -prune -o ( {files} -o -path */{OPTIONS}/[A-Z0-9]* ) ! -name *.mod.c -newer")
                .split(' '),
        );
        find.arg(&self.image).arg("-print");
        Ok(child::run(find, || {})?.lines().map(|file| Path::new(file).components().collect()).collect())
    }

    /// The one of `sources` that the object of this `note` has not caught up with, in the image or as a module.
    fn outdated_by(&self, note: &Path, sources: &[PathBuf]) -> Option<PathBuf> {
        let text = fs::read_to_string(note).ok()?;
        let command = text.lines().next().filter(|command| command.contains(" -D__KERNEL__ "))?;
        let module = command.split_once("-DKBUILD_MODFILE='\"").and_then(|(_, rest)| rest.split('"').next());
        let module = module
            .filter(|_| command.contains(" -DMODULE "))
            .map(|name| self.build.join(format!("{name}.ko")));
        let built_at = changed_at(module.as_ref().unwrap_or(&self.image));
        let words = text.split_whitespace().map(|word| word.trim_end_matches(')'));
        let is_named =
            |word: &&str| sources.iter().any(|file| file.file_name() == Path::new(word).file_name());
        let mut inputs = words.filter(is_named).flat_map(|word| self.build.join(word).canonicalize());
        inputs.find(|file| sources.contains(file) && changed_at(file) > built_at)
    }
}
