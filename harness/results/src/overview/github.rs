//! GitHub Actions' workflow commands, which put a failure beside its line.

use std::fmt::Write;
use std::fs::File;
use std::io::Write as _;
use std::path::Path;

use kernbed_messages::{Context, Result};

use super::{Overview, markdown, place, test_of, words};
use crate::text::one_line;

/// GitHub shows ten errors of a step, and fifty of a job.
const MOST: usize = 50;

/// Whether this process runs under GitHub Actions.
pub fn is_the_host() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// That of `folder`, as annotations need it. Empty anywhere else.
pub fn path_in_the_repository(folder: &Path) -> String {
    let path = || {
        let workspace = Path::new(&std::env::var_os("GITHUB_WORKSPACE").filter(|_| is_the_host())?)
            .canonicalize()
            .ok()?;
        let folder = folder.canonicalize().ok()?;
        // A checkout may lie below the workspace. That of a submodule has a file for its `.git`.
        let checkouts =
            folder.ancestors().filter(|dir| dir.starts_with(&workspace) && dir.join(".git").is_dir());
        Some(folder.strip_prefix(checkouts.last().unwrap_or(&workspace)).ok()?.display().to_string())
    };
    path().unwrap_or_default()
}

pub fn add_to_step_summary(overview: &Overview) -> Result<()> {
    let Some(file) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|file| !file.is_empty()) else {
        return Ok(());
    };
    let summary = File::options().create(true).append(true).open(file);
    summary
        .and_then(|mut file| writeln!(file, "{}", markdown::render(overview)))
        .cannot_write("GitHub's step summary")
}

fn message(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    message(text).replace(':', "%3A").replace(',', "%2C")
}

pub fn annotations(overview: &Overview) -> String {
    let mut text = String::new();
    for (places, error) in overview.errors() {
        let _ =
            writeln!(text, "::error title={}::{}", property(&format!("error in {places}")), message(error));
    }
    for (run, finding) in overview.findings.iter().filter(|(_, finding)| finding.blocks).take(MOST) {
        let failures = test_of(run, finding).into_iter().flat_map(|test| &test.failures);
        let mut failures = failures.filter(|failure| {
            !failure.file.is_empty() && failure.subtest.as_deref().map(one_line) == finding.subtest
        });
        let at = failures.next().map(|failure| {
            let file = Path::new(&run.folder).join(&failure.file);
            format!("file={},line={},", property(&file.to_string_lossy()), failure.line)
        });
        let title = format!("{}: {} ({})", words(finding), finding.name(), place(run));
        let note = if finding.note.is_empty() { words(finding) } else { &finding.note };
        let _ =
            writeln!(text, "::error {}title={}::{}", at.unwrap_or_default(), property(&title), message(note));
    }
    text
}
