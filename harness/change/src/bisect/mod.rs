//! Finds the commit that broke a test.

mod runs;
mod search;
mod symptom;

use std::fs;
use std::path::PathBuf;

use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint::{key, of_path};
use kernbed_messages::notice::say;
use kernbed_messages::{Error, ErrorKind, Result};
use kernbed_results::{List, Mode, Run};
use kernbed_runner::kinds::command;
use kernbed_runner::{Request, interrupts};

use self::runs::{Runs, content_of};
pub use self::search::Culprit;
use self::search::Search;
use crate::pick::Tests;
use crate::tree_suites::suites_of;
use crate::workbench::Workbench;

#[derive(clap::Args)]
pub struct Bisection {
    /// A commit at which the test passes
    #[arg(long, value_name = "REV")]
    good: String,
    /// A later one at which it does not
    #[arg(long, value_name = "REV")]
    bad: String,
    /// TEST or TEST/SUBTEST, of one of the suites
    #[arg(required_unless_present_any = ["command", "kselftest", "kunit"], conflicts_with = "command")]
    test: Option<String>,
    /// A command to run in each kernel instead, which passes if it exits with 0 and the kernel has no fault
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["kselftest", "kunit"])]
    command: Vec<String>,
    /// A commit is good only if it passes at least this many times [default: as the rate of the failure calls for]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: Option<u32>,
    /// Forget what an interrupted run has found
    #[arg(long)]
    restart: bool,
}

impl Bisection {
    /// `last_failure` gets the runs of the commit that last failed, however the search ends.
    pub fn search(&self, bench: &mut Workbench, last_failure: &mut Vec<Run>) -> Result<Culprit> {
        let git = bench.source.git();
        let (good, bad) = (git.commit(&self.good)?, git.commit(&self.bad)?);
        if git.run(&["merge-base", "--is-ancestor", &bad, &good]).is_ok() {
            return Err(Error::usage(format_args!(
                "the bad commit, {}, does not come after the good one, {}",
                self.bad, self.good
            ))
            .help("swap them if they are the wrong way round"));
        }
        self.choose_the_test(bench)?;
        let bad_end = content_of(bench, &bad)?;
        bench.plan_builds(&bad_end, &bad_end)?;
        let file = self.file_of_findings(bench, [&good, &bad])?;
        let kept = fs::read(&file).ok().filter(|_| !self.restart);
        let known = kept.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();

        let runs =
            Runs { bench, bad_end, known, file: file.clone(), spent: Default::default(), last_failure };
        let result = Search { runs, least_passes: self.repeat.unwrap_or(1) }.run(&good, &bad);
        if interrupts::caught().is_some() {
            say("the same command will go on from here");
        } else if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Infrastructure) {
            let _ = fs::remove_file(file);
        }
        result
    }

    fn choose_the_test(&self, bench: &mut Workbench) -> Result<()> {
        let Workbench { flags, request, configured, .. } = bench;
        if flags.judging.retries.is_some() {
            return Err(Error::usage("a search retries nothing, as one failure makes a commit bad")
                .help("leave it out; a flaky test is repeated as often as it needs"));
        }
        (request.policy.retries, request.policy.repeats_in_fresh_kernels) = (Some(0), true);
        if let Some(test) = &self.test {
            request.selection.add(List::Allow, Mode::Glob, test, "".as_ref())?;
        }
        request.add_suites(match (command::typed(&self.command)?, &flags.targets.tests()[..]) {
            (Some(suite), _) => vec![suite],
            (None, []) => configured.take().unwrap_or_else(|| suites_of(&[Tests::BpfCases])),
            (None, tests) => suites_of(tests),
        })
    }

    /// What was found with another reproducer, or other settings, says nothing now.
    fn file_of_findings(&self, bench: &Workbench, ends: [&str; 2]) -> Result<PathBuf> {
        let Workbench { flags, source, recipe, request, .. } = bench;
        let Request { settings, suites, suite_names, selection, .. } = request;
        let what = (ends, &self.command, &flags.targets, suite_names, &settings.vm, recipe);
        let mut inputs = vec![format!("{what:?} {}", source.arch()), selection.fingerprint()];
        let root = settings.vm.resolve_root(&Cache::open(&settings.vm.cache)?, false)?;
        inputs.extend(root.map(|root| of_path(root.dir())));
        let of_suites = suites.iter().flat_map(|suite| suite.parts()).flat_map(|part| &part.inputs);
        let files = of_suites.chain(&settings.file).chain(&recipe.config).chain(&recipe.fragments);
        inputs.extend(files.filter(|file| file.is_file()).map(|file| of_path(file)));
        Ok(source.notes().join(format!("bisect-{}.json", key(inputs))))
    }
}
