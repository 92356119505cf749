//! Finds the clang to compile with.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::error::Result;

/// A clang that runs.
pub struct Clang {
    /// Where it is.
    pub program: PathBuf,
    /// What `--version` prints, so that an upgrade rebuilds.
    pub version: String,
    major: u32,
}

impl Clang {
    /// The one that `KERNBED_CLANG` names, else `preferred`, else the newest in `PATH`.
    pub fn choose(preferred: Option<&Path>) -> Result<Self> {
        let named = env::var_os("KERNBED_CLANG").filter(|name| !name.is_empty()).map(PathBuf::from);
        Self::find(named.as_deref().or(preferred), &env::var_os("PATH").unwrap_or_default())
    }

    /// The one that is `named`, else the newest in `search_path`.
    fn find(named: Option<&Path>, search_path: &OsStr) -> Result<Self> {
        if let Some(named) = named {
            return Self::probe(named).ok_or_else(|| {
                format!("cannot run the clang {}\n  help: correct or unset KERNBED_CLANG", named.display())
            });
        }
        let entries = env::split_paths(search_path).flat_map(fs::read_dir).flatten().flatten();
        let is_clang = |name: &str| {
            name == "clang" || name.strip_prefix("clang-").is_some_and(|n| n.parse::<u32>().is_ok())
        };
        let found = entries.filter(|entry| is_clang(&entry.file_name().to_string_lossy()));
        // The first of the newest, as a shell would pick it.
        let newest = found
            .filter_map(|entry| Self::probe(&entry.path()))
            .min_by_key(|clang| std::cmp::Reverse(clang.major));
        newest.ok_or_else(|| {
            "clang is not installed, and BPF programs are compiled with it\n  \
             help: sudo apt-get install clang, or name one with KERNBED_CLANG"
                .to_owned()
        })
    }

    fn probe(program: &Path) -> Option<Self> {
        let output =
            Command::new(program).arg("--version").output().ok().filter(|output| output.status.success())?;
        let version = String::from_utf8_lossy(&output.stdout).into_owned();
        let major = version.split_once("clang version ")?.1.split('.').next()?.parse().ok()?;
        Some(Self { program: program.to_owned(), version, major })
    }

    /// The folders that it searches for headers, when it compiles an ordinary program with `args`.
    pub fn system_includes(&self, args: &[OsString]) -> Vec<String> {
        let output = Command::new(&self.program).args(args).args(["-v", "-E", "-xc", "/dev/null"]).output();
        let said =
            output.map(|output| String::from_utf8_lossy(&output.stderr).into_owned()).unwrap_or_default();
        let list = said.lines().skip_while(|line| !line.starts_with("#include <...>")).skip(1);
        list.map_while(|line| line.strip_prefix(' ')).map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_newest_is_found_unless_one_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let find = |named: Option<&Path>| Clang::find(named, dir.path().as_os_str()).map(|clang| clang.major);
        assert!(find(None).unwrap_err().starts_with("clang is not installed"));
        for (name, major) in [("clang", 14), ("clang-9", 9), ("clang-19", 19), ("clang-format-21", 21)] {
            fs::write(dir.path().join("draft"), format!("#!/bin/sh\necho Some clang version {major}.0.1\n"))
                .unwrap();
            fs::set_permissions(dir.path().join("draft"), fs::Permissions::from_mode(0o755)).unwrap();
            // By another process, as a file that any of our threads' children has open for writing cannot be run.
            assert!(Command::new("cp").current_dir(&dir).args(["draft", name]).status().unwrap().success());
        }
        assert_eq!(find(None), Ok(19));
        assert_eq!(find(Some(&dir.path().join("clang-9"))), Ok(9));
        assert!(find(Some(Path::new("/absent"))).unwrap_err().contains("KERNBED_CLANG"));
    }
}
