//! Shows the runs that a command has judged, and writes their reports.

use std::fs;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use kernbed_messages::{Context, Error, Result};
use kernbed_results::overview::{Conclusion, Overview, github, markdown, terminal};
use kernbed_results::validation::Validation;
use kernbed_results::{Run, UNFINISHED, write_all_reports};

use crate::output::{is_under_github_actions, print};

/// What stands in the reports for the runs that a command has yet to finish.
pub fn unfinished_run() -> Run {
    Run { suite: "kernbed".into(), error: Some(UNFINISHED.into()), ..Run::default() }
}

/// Whether `run` is such a stand-in, with whatever error.
pub fn is_unfinished_run(run: &Run) -> bool {
    run.suite == unfinished_run().suite && run.kernel.name.is_empty() && run.error.is_some()
}

pub struct Reporter {
    dir: Option<PathBuf>,
    /// What the runs are the validation of.
    pub validation: Option<Validation>,
}

impl Reporter {
    /// Replaces any older reports at once, so that a run that is killed does not leave the last one's green.
    pub fn begin(dir: Option<PathBuf>) -> Result<Self> {
        Self::begin_with(dir, None)
    }

    pub fn begin_with(dir: Option<PathBuf>, validation: Option<Validation>) -> Result<Self> {
        let this = Self { dir, validation };
        this.write(&[unfinished_run()]).map(|()| this)
    }

    /// Begins once `inputs` have been `read`, as the reports may be about to replace one. If that failed,
    /// older reports go all the same, unless they are among the inputs.
    pub fn begin_after<T>(read: Result<T>, inputs: &[PathBuf], dir: Option<PathBuf>) -> Result<(T, Self)> {
        let real = dir.as_ref().and_then(|dir| dir.canonicalize().ok());
        let is_there = |input: &PathBuf| {
            input.canonicalize().is_ok_and(|input| {
                [Some(&*input), input.parent().filter(|_| input.is_file())].contains(&real.as_deref())
            })
        };
        let reporter =
            Self::begin(dir.filter(|_| read.is_ok() || real.is_some() && !inputs.iter().any(is_there)));
        Ok((read?, reporter?))
    }

    pub fn write(&self, runs: &[Run]) -> Result<()> {
        self.dir.iter().try_for_each(|dir| {
            write_all_reports(dir, &Overview::new(runs, self.validation.as_ref()))
                .cannot_write(format_args!("reports to {}", dir.display()))
        })
    }

    /// Puts into the reports the `error` that keeps all runs from starting. The caller shows it, and any failure to
    /// write it would only hide it.
    pub fn record_failure_to_start(&self, error: &Error) {
        let runs = [Run { error: Some(error.to_string()), ..unfinished_run() }];
        let _ = self.write(&runs);
        let _ = add_to_step_summary(&Overview::new(&runs, None));
    }

    /// Shows and writes judged runs, and gives the exit status.
    pub fn finish(self, runs: &[Run]) -> Result<u8> {
        let is_void = |run: &Run| {
            run.tests.is_empty()
                && !run.failed()
                && run.findings.iter().all(Vec::is_empty)
                && run.shard.iter().all(|shard| shard.elsewhere.is_empty())
        };
        if runs.iter().all(is_void) {
            return Err(Error::usage("the selection leaves no test to run")
                .help("-a takes whole names, with * for any part"));
        }
        let (overview, written) = (Overview::new(runs, self.validation.as_ref()), self.write(runs));
        let colour = std::io::stdout().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let screen = terminal::render(&overview, colour);
        if is_under_github_actions() {
            // What tests have printed must not be taken for a command.
            let token = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
            print(format_args!(
                "::stop-commands::{token:x}\n{screen}\n::{token:x}::\n{}",
                github::annotations(&overview).trim_end()
            ));
        } else {
            print(format_args!("\n{screen}"));
        }
        add_to_step_summary(&overview)?;
        written?;
        kernbed_runner::interrupts::die_if_caught();
        Ok(match overview.conclusion() {
            Conclusion::Good => 0,
            Conclusion::Worse => 1,
            Conclusion::Incomplete => 3,
        })
    }
}

fn add_to_step_summary(overview: &Overview) -> Result<()> {
    let Some(file) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|file| !file.is_empty()) else {
        return Ok(());
    };
    let summary = fs::File::options().create(true).append(true).open(file);
    summary
        .and_then(|mut file| writeln!(file, "{}", markdown::render(overview)))
        .cannot_write("GitHub's step summary")
}
