//! Which runs of the compiler have read a file, as the `.NAME.cmd` files in a build folder tell.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kernbed_kernels::content::{is_kernel_code, name_of};
use kernbed_kernels::files::entries_of;
use memchr::memmem::Finder;

#[derive(Clone)]
pub struct Compilation {
    /// What it has made, from the top of the build folder.
    pub output: String,
    /// The `.NAME.cmd` file.
    pub record: PathBuf,
}

/// For each of `paths`, which are files of `tree`, the compilations in `dir` that have read it.
pub fn readers<'a>(dir: &Path, tree: &Path, paths: &[&'a str]) -> BTreeMap<&'a str, Vec<Compilation>> {
    let finders: Vec<_> = paths.iter().map(|path| (*path, Finder::new(name_of(path)))).collect();
    let (mut found, mut folders) = (BTreeMap::<_, Vec<_>>::new(), vec![dir.to_owned()]);
    while let Some(folder) = folders.pop() {
        for record in entries_of(&folder) {
            let name = record.file_name().unwrap_or_default().to_string_lossy();
            if let Some(made) = name.strip_prefix('.').and_then(|name| name.strip_suffix(".cmd")) {
                let output = folder.strip_prefix(dir).unwrap_or(&folder).join(made).display().to_string();
                let text = fs::read(&record).unwrap_or_default();
                for (path, finder) in &finders {
                    let is_it = |at| path_in_tree(&word_at(&text, at), tree).as_deref() == Some(*path);
                    if finder.find_iter(&text).any(is_it) {
                        found
                            .entry(*path)
                            .or_default()
                            .push(Compilation { output: output.clone(), record: record.clone() });
                    }
                }
            } else if record.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
                folders.push(record);
            }
        }
    }
    found.values_mut().for_each(|all| all.sort_by(|a, b| a.output.cmp(&b.output)));
    found
}

/// Whether the build in `dir` has read one of the source files among `paths`, or there is none.
pub fn builds_any_of(dir: &Path, tree: &Path, paths: &[String]) -> bool {
    let code: Vec<_> =
        paths.iter().map(String::as_str).filter(|it| is_kernel_code(it) && tree.join(it).exists()).collect();
    code.is_empty() || code.chunks(100).any(|some| !readers(dir, tree, some).is_empty())
}

fn word_at(text: &[u8], at: usize) -> String {
    let start = text[..at].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let word = text[start..].split(u8::is_ascii_whitespace).next().unwrap_or_default();
    String::from_utf8_lossy(word).into_owned()
}

/// `path` from the top of `tree`, with no `..` in it. `None` if it lies elsewhere.
pub fn path_in_tree(path: &str, tree: &Path) -> Option<String> {
    let mut names = Vec::new();
    for name in Path::new(path).strip_prefix(tree).ok()?.to_str()?.split('/') {
        match name {
            ".." => _ = names.pop()?,
            "." | "" => {}
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}

pub fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|meta| meta.modified()).ok()
}

impl Compilation {
    /// The compiler and its arguments, unless it has no preprocessor.
    pub fn command(&self) -> Option<Vec<String>> {
        let text = fs::read_to_string(&self.record).ok()?;
        let (_, line) = text.lines().next()?.split_once(" := ")?;
        let words = shlex::split(&line.replace("$(pound)", "#").replace("$$", "$"))?;
        let own: Vec<_> =
            words.into_iter().skip_while(|it| it == "ccache").take_while(|it| it != ";").collect();
        own.iter().any(|word| word.starts_with("-Wp,-M")).then_some(own)
    }
}
