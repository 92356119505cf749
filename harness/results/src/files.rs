//! The folder of reports, which several processes may be filling at once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Deserialize;

use crate::model::FORMAT;
use crate::{Results, Run, Status, junit, ktap};

/// How a run relates to one of the same suite and invocation that is already in the folder.
#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    /// It is the whole suite.
    Replace,
    /// It is a part, as each of nextest's processes has.
    Part,
}

/// Reads a `results.json`.
pub fn read(path: &Path) -> Result<Results, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let not_ours = |error: serde_json::Error| match error.is_eof() {
        true => "it is truncated".to_owned(),
        false => format!("it is not a kernbed results file: {error}"),
    };
    match serde_json::from_slice::<Header>(&bytes).map_err(not_ours)?.format {
        FORMAT => serde_json::from_slice(&bytes).map_err(not_ours),
        other => {
            Err(format!("it has format {other}, and this kernbed reads format {FORMAT}; upgrade kernbed"))
        }
    }
}

/// Writes `results.json`, `junit.xml` and `results.ktap`. Runs of earlier invocations are dropped.
pub fn write_reports(dir: &Path, run: &Run, merge: Merge) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let lock = File::open(dir)?;
    lock.lock()?;
    let mut runs = read(&dir.join("results.json")).map(|results| results.runs).unwrap_or_default();
    runs.retain(|other| other.invocation.is_some() && other.invocation == run.invocation);
    match runs.iter_mut().find(|other| other.suite == run.suite) {
        Some(whole) if merge == Merge::Part => add_part(whole, run),
        Some(whole) => *whole = run.clone(),
        None => runs.push(run.clone()),
    }
    let results = Results { format: FORMAT, runs };
    write_atomically(&dir.join("results.json"), &(serde_json::to_string_pretty(&results)? + "\n"))?;
    write_atomically(&dir.join("junit.xml"), &junit::render(&results).map_err(io::Error::other)?)?;
    write_atomically(&dir.join("results.ktap"), &ktap::render(&results))
}

fn add_part(whole: &mut Run, part: &Run) {
    if part.accelerator.is_some() {
        (whole.kernel, whole.accelerator) = (part.kernel.clone(), part.accelerator.clone());
    }
    whole.error = whole.error.take().or_else(|| part.error.clone());
    for fault in &part.faults {
        if fault.owner.is_some() || whole.unowned_faults().all(|known| known.title != fault.title) {
            whole.faults.push(fault.clone());
        }
    }
    for test in part.tests.iter().filter(|test| test.status != Status::NotRun) {
        let mut test = test.clone();
        match whole.tests.iter_mut().rfind(|known| known.name == test.name) {
            Some(known) if known.status == Status::NotRun => *known = test,
            // nextest has retried it. That excuses a failure, but not a kernel fault.
            Some(known)
                if known.status.is_failure() && known.faults.is_empty() && test.status != Status::Skip =>
            {
                test.supersede(std::mem::take(known));
                *known = test;
            }
            _ => whole.tests.push(test),
        }
    }
}

/// Replaces `path`, so that a reader finds the old content or the new, and never a part.
pub fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    if path.metadata().is_ok_and(|meta| !meta.is_file()) {
        // Such as /dev/stdout, which must be written to, not replaced.
        return fs::write(path, content);
    }
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir)?;
    draft.write_all(content.as_bytes())?;
    draft.persist(path).map(drop).map_err(Into::into)
}
