//! Makes every file in a folder a module of the test binary.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::cargo::{rerun_if_changed, run};
use crate::error::{Result, cannot};
use crate::files::{find, module_name, write_if_changed};
use crate::lost_tests;

/// Writes `$OUT_DIR/tests.rs`, which declares a module for each `*.rs` in `dir`. A subfolder with
/// a `mod.rs` is one module; any other subfolder is a module of the files in it.
pub fn tests(dir: impl AsRef<Path>) {
    run(|out_dir| {
        let dir = dir.as_ref().canonicalize().map_err(cannot("find the folder of tests", dir.as_ref()))?;
        rerun_if_changed(&dir);
        let mut declared = Vec::new();
        let code = modules(&dir, &mut declared)?;
        lost_tests::check_folder(&dir, declared)?;
        // Build scripts run in their package's folder.
        for near in dir.parent().into_iter().chain([".", "tests"].map(Path::new)) {
            lost_tests::check_main_files(near)?.iter().for_each(|file| rerun_if_changed(file));
        }
        write_if_changed(&out_dir.join("tests.rs"), &code)
    });
}

/// Adds the files that it names to `declared`.
fn modules(dir: &Path, declared: &mut Vec<PathBuf>) -> Result<String> {
    let files = find(dir, ".rs")?;
    let mut entries: Vec<_> =
        files.iter().filter_map(|file| Some(dir.join(file.strip_prefix(dir).ok()?.iter().next()?))).collect();
    entries.dedup();
    let mut code = String::new();
    for entry in entries {
        let name = module_name(&entry, ".rs")?;
        let file = if entry.is_dir() { entry.join("mod.rs") } else { entry.clone() };
        if file.is_file() {
            let _ = writeln!(code, "#[path = {:?}]\npub(crate) mod r#{name};", file.to_string_lossy());
            declared.push(file);
        } else {
            let _ = writeln!(code, "pub(crate) mod r#{name} {{\n{}}}", modules(&entry, declared)?);
        }
    }
    Ok(code)
}

#[cfg(test)]
mod unit_tests {
    use std::fs;

    #[test]
    fn files_and_folders_become_modules_and_stray_files_do_not() {
        let dir = tempfile::tempdir().unwrap();
        for file in [
            "loop.rs",
            ".#loop.rs",
            "notes.md",
            "net/xdp-drop.rs",
            "own/mod.rs",
            "own/part.rs",
            "snapshots/a.snap",
        ] {
            fs::create_dir_all(dir.path().join(file).parent().unwrap()).unwrap();
            fs::write(dir.path().join(file), "").unwrap();
        }
        let code = super::modules(dir.path(), &mut Vec::new()).unwrap();
        let names: Vec<_> = code.lines().filter_map(|line| line.strip_prefix("pub(crate) mod r#")).collect();
        assert_eq!(names, ["loop;", "net {", "xdp_drop;", "own;"]);
        fs::write(dir.path().join("1st try.rs"), "").unwrap();
        assert!(
            super::modules(dir.path(), &mut Vec::new())
                .unwrap_err()
                .contains("1st try.rs cannot be a Rust module")
        );
    }
}
