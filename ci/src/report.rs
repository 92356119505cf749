//! `kernbed report`, and the way that every judged run is shown and written.

use std::fs;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use kernbed_kernels::Context;
use kernbed_kernels::notice::say;
use kernbed_results::gate::{absent, judge_plainly, merge};
use kernbed_results::overview::{Conclusion, Overview, github, markdown, terminal};
use kernbed_results::text::one_line;
use kernbed_results::validation::Validation;
use kernbed_results::{Run, UNFINISHED, write_all_reports};
use kernbed_vm::{Error, Result};

use crate::output::{is_under_github_actions, print};

const NOTES: &str = "\
The verdicts are in the files, so this needs no kernbed.toml. In results that no gate has judged,
every failure counts. The exit status is the gate's.

Examples:
  kernbed report out/1 out/2 out/3 --report-dir out/all
  kernbed report results.json --report-dir html";

/// Merge results, as of shards, and show them as one
#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Report {
    /// results.json files, or the folders that hold them
    #[arg(value_name = "RESULTS", required = true)]
    results: Vec<PathBuf>,
    /// Write results.json, junit.xml, results.ktap, report.html and summary.md here
    #[arg(long, value_name = "DIR")]
    report_dir: Option<PathBuf>,
    /// End with status 3 unless every suite of the gate has results on every kernel of it
    #[arg(long)]
    complete: bool,
}

impl Report {
    pub fn run(self) -> Result<u8> {
        // A validation has no shards, so it is shown only by itself.
        let validation = match &self.results[..] {
            [only] => kernbed_results::read(&file_of(only)).ok().and_then(|results| results.validation),
            _ => None,
        };
        let (runs, mut reporter) =
            Reporter::begin_after(self.merged(), &self.results, self.report_dir.clone())?;
        reporter.validation = validation;
        let mut runs: Vec<_> = runs.into_iter().map(judge_plainly).collect();
        let absent = absent(&runs);
        if self.complete {
            runs.extend(absent);
        } else {
            for run in absent {
                let place = one_line(&format!("{} on {}", run.suite, run.kernel.name));
                say(format_args!(
                    "warning: the results of {place} are absent or narrowed; --complete makes that an error"
                ));
            }
        }
        reporter.finish(&runs)
    }

    fn merged(&self) -> Result<Vec<Run>> {
        let mut parts = Vec::new();
        for path in &self.results {
            parts.extend(read(path)?.into_iter().map(|run| (path.display().to_string(), run)));
        }
        // A gate that was killed has not said yet, and its error shows.
        let says_something = |(_, run): &(String, Run)| run.gate.is_some() || run.error.is_some();
        if self.complete && !parts.iter().any(says_something) {
            return Err(Error::usage("these results do not say what their gate was to run")
                .help("--complete needs the results of `kernbed gate`, of this release or a later one"));
        }
        merge(parts).map_err(|problem| {
            Error::usage("cannot merge the results")
                .detail(problem)
                .help("give the results of each shard once")
        })
    }
}

fn file_of(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("results.json") } else { path.into() }
}

/// The runs in a `results.json`, or in that of a folder.
pub fn read(path: &Path) -> Result<Vec<Run>> {
    let file = file_of(path);
    let runs = kernbed_results::read(&file)
        .map(|results| results.runs)
        .and_then(|runs| if runs.is_empty() { Err("it holds no run".into()) } else { Ok(runs) });
    runs.map_err(|cause| Error::usage(format_args!("cannot read {}", file.display())).detail(cause))
}

/// What stands in the reports for the runs that a command has yet to finish.
pub fn unfinished_run() -> Run {
    Run { suite: "kernbed".into(), error: Some(UNFINISHED.into()), ..Run::default() }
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
        if let Some(file) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|file| !file.is_empty()) {
            let summary = fs::File::options().create(true).append(true).open(file);
            summary
                .and_then(|mut file| writeln!(file, "{}", markdown::render(&overview)))
                .cannot_write("GitHub's step summary")?;
        }
        written?;
        kernbed_runner::interrupts::die_if_caught();
        Ok(match overview.conclusion() {
            Conclusion::Good => 0,
            Conclusion::Worse => 1,
            Conclusion::Incomplete => 3,
        })
    }
}
