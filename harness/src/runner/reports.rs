//! The files that a run leaves.

use std::path::PathBuf;

use kernbed_results::{Merge, Run, test_progs, write_atomically, write_reports};
use kernbed_vm::Result;
use kernbed_vm::internal::Context;

use super::plan::{self, Plan};
use crate::settings::cargo_process;

const UNFINISHED: &str = "the run did not finish";

pub struct Reports {
    dir: Option<PathBuf>,
    summary: Option<PathBuf>,
    invocation: Option<String>,
    merge: Merge,
}

impl Reports {
    pub fn new(plan: &Plan) -> Self {
        // A process's id and its start time, the 22nd field, tell it from every other.
        let cargo = || {
            let stat = std::fs::read_to_string(cargo_process()?.join("stat")).ok()?;
            Some(format!("{}-{}", stat.split(' ').next()?, stat.split(' ').nth(21)?))
        };
        let nextest = std::env::var("NEXTEST_RUN_ID").ok().filter(|_| plan::under_nextest());
        Self {
            dir: plan.args.report_dir.clone(),
            summary: plan.args.json_summary.clone(),
            merge: if nextest.is_some() { Merge::Part } else { Merge::Replace },
            invocation: nextest.or_else(cargo),
        }
    }

    /// Replaces any older reports before anything runs. So a folder that cannot be written is
    /// found at once, and a run that is killed does not leave the last one's green behind.
    pub fn begin(&self, blank: &Run) -> Result<()> {
        let mut run = blank.clone();
        match self.merge {
            Merge::Replace => run.error = Some(UNFINISHED.into()),
            // nextest tells no process what the others run, so the first lists the whole suite.
            Merge::Part => {
                run.tests = plan::all_tests()?
                    .iter()
                    .filter(|job| job.ignored.is_none())
                    .map(plan::Job::blank)
                    .collect()
            }
        }
        run.tests
            .iter_mut()
            .for_each(|test| test.reason = test.reason.take().or(Some("it was not started".into())));
        self.write(&run)
    }

    pub fn write(&self, run: &Run) -> Result<()> {
        if let Some(dir) = &self.dir {
            let run = Run { invocation: self.invocation.clone(), ..run.clone() };
            write_reports(dir, &run, self.merge)
                .cannot(format_args!("write reports to {}", dir.display()))?;
        }
        match &self.summary {
            // A stream cannot be written twice, and would show the placeholder.
            Some(file)
                if run.error.as_deref() == Some(UNFINISHED)
                    && file.metadata().is_ok_and(|meta| !meta.is_file()) =>
            {
                Ok(())
            }
            Some(file) => write_atomically(file, &test_progs::json(run))
                .cannot(format_args!("write {}", file.display())),
            None => Ok(()),
        }
    }
}
