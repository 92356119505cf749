//! The files that a run leaves.

use std::path::PathBuf;

use kernbed_messages::{Context, Error, Result};
use kernbed_results::{
    Merge, Recorder, Run, Status, Test, UNFINISHED, test_progs, write_atomically, write_reports,
    write_results_so_far,
};

use crate::args::Args;
use crate::nextest;
use crate::plan::{Job, Plan};
use crate::settings::cargo_process;

pub struct Reports {
    dir: Option<PathBuf>,
    summary: Option<PathBuf>,
    invocation: Option<String>,
    merge: Merge,
}

impl Reports {
    pub fn new(args: &Args) -> Result<Self> {
        // A process's id and its start time, the 22nd field, tell it from every other.
        let cargo = || {
            let stat = std::fs::read_to_string(cargo_process()?.join("stat")).ok()?;
            Some(format!("{}-{}", stat.split(' ').next()?, stat.split(' ').nth(21)?))
        };
        let nextest = nextest::run_id();
        if nextest.is_some() && args.json_summary.is_some() {
            return Err(Error::usage("under nextest, each test's process would overwrite the file of -J")
                .help("use --report-dir"));
        }
        Ok(Self {
            dir: args.report_dir.clone(),
            summary: args.json_summary.clone(),
            merge: if nextest.is_some() { Merge::Part } else { Merge::Replace },
            invocation: nextest.or_else(cargo),
        })
    }

    /// Replaces any older reports before anything runs. So a folder that cannot be written is
    /// found at once, and a run that is killed does not leave the last one's green behind.
    pub fn begin(&self, plan: &Plan) -> Result<()> {
        let mut run = plan.blank_run();
        if self.merge == Merge::Replace {
            run.error = Some(UNFINISHED.into());
        } else {
            // nextest tells no process what the others run, so the first lists the whole suite.
            let entry = |job: &Job| match plan.jobs.iter().any(|ours| ours.number == job.number) {
                true => {
                    Some(Test { status: Status::Fail, reason: Some(UNFINISHED.into()), ..job.blank_test() })
                }
                false => job.ignored.is_none().then(|| job.blank_test()),
            };
            run.tests = plan.all.iter().filter_map(entry).collect();
        }
        for test in &mut run.tests {
            test.reason.get_or_insert_with(|| "no verdict was written".into());
        }
        // A stream cannot be written twice.
        let is_stream = self.summary.iter().any(|file| file.metadata().is_ok_and(|meta| !meta.is_file()));
        self.write_dir(&mut run).and_then(|()| if is_stream { Ok(()) } else { self.write_summary(&run) })
    }

    /// Keeps the tests that have ended, in case the run is killed. Each of nextest's processes has only one.
    pub fn write_so_far(&self, recorder: &Recorder) -> Result<()> {
        let Some(dir) = self.dir.as_ref().filter(|_| self.merge == Merge::Replace) else { return Ok(()) };
        let run = Run { invocation: self.invocation.clone(), ..recorder.to_run() };
        write_results_so_far(dir, &run).cannot_write(format_args!("reports to {}", dir.display()))
    }

    pub fn write(&self, run: &mut Run) -> Result<()> {
        nextest::note_fault(run);
        self.write_dir(run).and_then(|()| self.write_summary(run))
    }

    fn write_dir(&self, run: &mut Run) -> Result<()> {
        let Some(dir) = &self.dir else { return Ok(()) };
        run.invocation.clone_from(&self.invocation);
        write_reports(dir, run, self.merge).cannot_write(format_args!("reports to {}", dir.display()))
    }

    fn write_summary(&self, run: &Run) -> Result<()> {
        let Some(file) = &self.summary else { return Ok(()) };
        write_atomically(file, &test_progs::json(run)).cannot_write(file.display())
    }
}
