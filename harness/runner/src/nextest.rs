//! What changes when nextest runs us, one test to a process.

use std::path::PathBuf;
use std::{env, fs};

use kernbed_messages::{Error, Result};
use kernbed_results::Run;

/// The same in all the processes of one `cargo nextest run`, and absent outside it.
pub fn run_id() -> Option<String> {
    env::var("NEXTEST_RUN_ID").ok().filter(|_| is_active())
}

pub fn is_active() -> bool {
    env::var_os("NEXTEST").is_some_and(|value| value == "1")
}

/// Where one attempt at a test tells the next of a kernel fault, and whether there may be a next.
fn note(suite: &Run, test: &str) -> Option<(PathBuf, bool)> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let is_last = number("NEXTEST_ATTEMPT")
        .zip(number("NEXTEST_TOTAL_ATTEMPTS"))
        .is_some_and(|(this, all)| this >= all);
    let name = format!("kernbed-{}-{}-{}-{test:.100}", run_id()?, suite.package, suite.suite);
    Some((env::temp_dir().join(name), !is_last))
}

/// Keeps nextest's retries from excusing a kernel fault, as ours do not.
pub fn refuse_retry_after_fault(run: &Run, test: &str) -> Result<()> {
    let Some((note, more_follow)) = note(run, test) else { return Ok(()) };
    let Ok(fault) = fs::read_to_string(&note) else { return Ok(()) };
    if !more_follow {
        let _ = fs::remove_file(note);
    }
    Err(Error::infrastructure("an earlier attempt had a kernel fault, which no retry excuses").detail(fault))
}

pub fn note_fault(run: &Run) {
    let note = run.tests.first().and_then(|test| note(run, &test.name));
    if let Some(((note, true), fault)) = note.zip(run.faults.first()) {
        let _ = fs::write(note, format!("{}\n{}", fault.title, fault.report));
    }
}
