//! A test binary's part of the reports, which it shares with the other binaries of one Cargo command.

use kernbed_messages::{Error, Result};
use kernbed_results::{Merge, Reports, Run, Sharing, Status, Test, UNFINISHED};
use kernbed_vm::Vm;

use crate::flags::RunFlags;
use crate::nextest;
use crate::plan::{self, Job};
use crate::settings::cargo_process;
use crate::suite::Suite;

pub fn of(flags: &RunFlags) -> Result<Reports> {
    // A process's id and its start time, the 22nd field, tell it from every other.
    let cargo = || {
        let stat = std::fs::read_to_string(cargo_process()?.join("stat")).ok()?;
        Some(format!("{}-{}", stat.split(' ').next()?, stat.split(' ').nth(21)?))
    };
    let (nextest, summary) = (nextest::run_id(), flags.output.json_summary.clone());
    if nextest.is_some() && summary.is_some() {
        return Err(Error::usage("under nextest, each test's process would overwrite the file of -J")
            .help("use --report-dir"));
    }
    let merge = if nextest.is_some() { Merge::Part } else { Merge::Replace };
    let sharing = Some(Sharing { invocation: nextest.or_else(cargo), merge });
    Ok(Reports { dir: flags.output.report_dir.clone(), summary, sharing, ..Reports::default() })
}

/// What the reports have until `jobs` have their verdicts.
pub fn unfinished(blank: &Run, suite: &Suite, jobs: &[Job]) -> Result<Run> {
    if nextest::run_id().is_none() {
        return Ok(Run { error: Some(UNFINISHED.into()), ..blank.clone() });
    }
    // nextest tells no process what the others run, so the first lists the whole suite.
    let entry = |job: Job| {
        let running = jobs.iter().any(|ours| ours.number == job.number);
        let (status, reason) =
            if running { (Status::Fail, UNFINISHED) } else { (Status::NotRun, "no verdict was written") };
        let (name, number, reason) = (job.test.name.clone(), job.number, Some(reason.into()));
        (running || job.ignored.is_none()).then(|| Test {
            name,
            number,
            status,
            reason,
            running,
            ..Test::default()
        })
    };
    Ok(Run { tests: plan::list(suite, &Vm::new())?.into_iter().filter_map(entry).collect(), ..blank.clone() })
}
