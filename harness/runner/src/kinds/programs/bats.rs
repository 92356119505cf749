//! Tells the checks of a bats file apart. Most are `[ "$status" -eq 0 ]`, and are about the `run` before them.

use std::path::PathBuf;

use kernbed_results::text;

use crate::kinds::failure_lines::is_a_hint;
use crate::suite::Parsed;

pub struct Checks {
    file: PathBuf,
    /// The one before the place that bats has just named.
    last_run: Option<String>,
    /// bats has said what has failed, so the test's own output follows.
    has_named_the_check: bool,
}

impl Checks {
    pub fn of(file: PathBuf) -> Self {
        Self { file, last_run: None, has_named_the_check: false }
    }

    /// bats first says where a test has failed, and on a later `line` what has. That reason gets the `run`.
    /// What the test has printed becomes a detail, if it hints at a cause.
    pub fn explain(&mut self, line: &str, parsed: &mut Parsed) {
        self.has_named_the_check &= !matches!(parsed, Parsed::Result(_));
        let Parsed::Addition { reason } = parsed else { return };
        if let Some(number) = number_of_the_line_in(line) {
            self.last_run = text::read(&self.file).ok().and_then(|source| run_before(&source, number));
        } else if let Some(reason) = reason {
            if !std::mem::replace(&mut self.has_named_the_check, true) {
                reason.extend(self.last_run.take().map(|run| format!(", after `{run:.100}`")));
            } else if is_a_hint(reason) {
                reason.insert_str(0, "output: ");
            }
        }
    }
}

/// Reads `# (in test file a.bats, line 3)`.
fn number_of_the_line_in(remark: &str) -> Option<usize> {
    remark.split_once("in test file ")?.1.rsplit_once(", line ")?.1.strip_suffix(')')?.parse().ok()
}

fn run_before(source: &str, number: usize) -> Option<String> {
    let lines = Vec::from_iter(source.lines().take(number).map(str::trim));
    let mut of_its_test = lines.into_iter().rev().take_while(|line| !line.starts_with("@test"));
    of_its_test.find(|line| line.starts_with("run ")).map(Into::into)
}
