//! `kernbed report`: stored results, merged and shown as one.

use std::path::PathBuf;

use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::gate::{absent, judge_plainly, merge};
use kernbed_results::text::one_line;
use kernbed_results::{Reports, Run, Selection, conclude, read};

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
            [only] => read(only).ok().and_then(|results| results.validation),
            _ => None,
        };
        let reports = Reports::begin_beside(&self.results, self.report_dir.clone())?;
        let runs = self.merged().inspect_err(|error| reports.record_failure(error))?;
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
        conclude(runs, &Selection::default(), &Reports { validation, ..reports })
    }

    fn merged(&self) -> Result<Vec<Run>> {
        let mut parts = Vec::new();
        for path in &self.results {
            parts.extend(read(path)?.runs.into_iter().map(|run| (path.display().to_string(), run)));
        }
        // A gate that was killed has not said yet, and its error shows.
        let says_something = |(_, run): &(String, Run)| run.gate.is_some() || run.error.is_some();
        if self.complete && !parts.iter().any(says_something) {
            return Err(Error::usage("these results do not say what their gate was to run")
                .help("--complete needs the results of `kernbed gate`, of this release or a later one"));
        }
        // Each shard that was killed, or could not start, has left one of these. They are not parts of one run.
        let mut stand_ins: Vec<_> =
            parts.extract_if(.., |(_, run)| run.whole_command).map(|(_, run)| run).collect();
        stand_ins.sort_by(|a, b| a.error.cmp(&b.error));
        stand_ins.dedup_by(|a, b| a.error == b.error);
        let mut runs = merge(parts).map_err(|problem| {
            Error::usage("cannot merge the results")
                .detail(problem)
                .help("give the results of each shard once")
        })?;
        runs.extend(stand_ins);
        Ok(runs)
    }
}
