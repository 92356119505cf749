//! One state of a source tree, which is read from git with no checkout.

use std::sync::Arc;

use kernbed_messages::Result;

use super::{Files, Source};

#[derive(Clone)]
pub struct Content {
    pub source: Arc<Source>,
    /// That of its tree in git.
    pub id: String,
}

impl Content {
    pub fn new(source: &Arc<Source>, id: String) -> Self {
        Self { source: source.clone(), id }
    }

    pub fn files(&self) -> Result<Arc<Files>> {
        self.source.git().files(&self.id)
    }

    pub fn has(&self, path: &str) -> Result<bool> {
        Ok(self.files()?.contains_key(path))
    }

    /// Whether it has the loader of annotated BPF cases, which trees before 6.2 lack.
    pub fn has_bpf_cases(&self) -> Result<bool> {
        self.has("tools/testing/selftests/bpf/test_loader.c")
    }

    /// A file that is not there reads as empty.
    pub fn read(&self, path: &str) -> Result<String> {
        if !self.has(path)? {
            return Ok(String::new());
        }
        self.source.git().run(&["cat-file", "blob", &format!("{}:{path}", self.id)])
    }

    /// The file and the text of each line that `git grep` shows with `args`, among the files that `globs` match.
    pub fn grep(&self, args: &[&str], globs: &[&str]) -> Vec<(String, String)> {
        let words = [&["grep", "-zIE"], args, &[&self.id, "--"], globs].concat();
        // It fails if nothing matches.
        let found = self.source.git().run(&words).unwrap_or_default();
        let lines = found.lines().filter_map(|line| line.split_once(':')?.1.split_once('\0'));
        lines.map(|(path, text)| (path.into(), text.into())).collect()
    }

    /// This content, but with each of `paths` as `other` has it.
    pub fn with_files_of(&self, other: &Self, paths: &[&str]) -> Result<Self> {
        let (git, theirs) = (self.source.git(), other.files()?);
        git.run(&["read-tree", &self.id])?;
        for path in paths {
            if let Some(blob) = theirs.get(*path) {
                git.run(&["update-index", "--add", "--cacheinfo", &blob.mode, &blob.id, path])?;
            }
        }
        Ok(Self::new(&self.source, git.run(&["write-tree"])?))
    }
}

/// The folder that `path` lies in. That of the top of the tree is empty.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The name of a file, up to its first dot.
pub fn stem_of(path: &str) -> &str {
    name_of(path).split('.').next().unwrap_or_default()
}

pub fn lies_in(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

/// Whether `path` is compiled into a kernel, in some configuration.
pub fn is_kernel_code(path: &str) -> bool {
    [".c", ".h", ".S", ".rs"].iter().any(|ending| path.ends_with(ending)) && is_in_the_kernel(path)
}

/// Whether `path` lies outside the tools and the documents.
pub fn is_in_the_kernel(path: &str) -> bool {
    !["tools", "scripts", "Documentation"].iter().any(|folder| lies_in(path, folder))
}
