//! The captures of failed tests, which lie in a folder beside the reports.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::atomic_write::replace_with;

const FOLDER: &str = "packets";
const ENDING: &str = "pcapng";

/// Keeps `capture` under a name that is made of these `words`, and that no other has.
pub fn keep(reports: &Path, words: [&str; 3], capture: &[u8]) -> io::Result<PathBuf> {
    let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter);
    let stem = format!("{:.200}", words.join("-").replace(is_odd, "_").trim_start_matches(['.', '-']));
    let folder = reports.join(FOLDER);
    fs::create_dir_all(&folder)?;
    let name = |number: u32| {
        if number == 1 { format!("{stem}.{ENDING}") } else { format!("{stem}.{number}.{ENDING}") }
    };
    let file = (1..).map(|number| folder.join(name(number))).find(|file| !file.exists()).unwrap_or_default();
    replace_with(&file, |out| out.write_all(capture))?;
    Ok(file)
}

/// Those of an earlier run would be taken for this one's.
pub(crate) fn remove_all(reports: &Path) {
    if !reports.join(FOLDER).is_dir() {
        return;
    }
    let old = crate::read(reports).into_iter().flat_map(|results| results.runs).flat_map(|run| run.tests);
    for file in old.filter_map(|test| test.packets) {
        let _ = Path::new(&file).file_name().map(|name| fs::remove_file(reports.join(FOLDER).join(name)));
    }
}
