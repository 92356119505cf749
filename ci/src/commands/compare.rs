//! `kernbed compare`: the gate's verdicts, with another kernel's results in the place of expectations.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use kernbed_messages::{Error, Result};
use kernbed_results::gate::{compare, is_part_of, merge, note_suites_that_only_fail};
use kernbed_results::{Reports, Run, Screen, Test, conclude};
use kernbed_runner::kernel::NamedKernel;
use kernbed_runner::settings::units::parse_percent;
use kernbed_runner::{Invocation, JudgingFlags, Request};

const NOTES: &str = "\
What fails on both sides is no regression. A change in how many instructions the verifier goes through
for a program is shown too, and fails by the gate's rule unless --max-growth is given.

Exit status: 0 nothing got worse; 1 something did; 2 usage or configuration; 3 not everything could run.

Examples:
  kernbed compare apt:6.1 apt:6.12
  kernbed compare last-week/results.json ~/linux --max-growth 10";

/// Say what got worse or better from one kernel to another
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.hide(true).conflicts_with("base")))]
pub struct Compare {
    /// A kernel, or a results.json
    base: OsString,
    /// A kernel, or a results.json
    new: OsString,
    /// Fail if a case takes the verifier this many percent more instructions
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_growth: Option<f64>,
    #[command(flatten)]
    flags: JudgingFlags,
}

fn is_results(text: &OsStr) -> bool {
    Path::new(text).extension().is_some_and(|ending| ending == "json")
        || Path::new(text).join("results.json").is_file()
}

impl Compare {
    pub fn run(mut self, invocation: &Invocation) -> Result<u8> {
        if self.flags.investigation.list {
            return self.list(invocation);
        }
        let inputs = [&self.base, &self.new].map(Into::into);
        let mut reports = Reports::begin_beside(&inputs, self.flags.report_dir.clone())?;
        let runs = self
            .compared_runs(invocation, &mut reports)
            .inspect_err(|error| reports.record_failure(error))?;
        conclude(runs, &self.flags.selection()?, &reports)
    }

    fn list(&mut self, invocation: &Invocation) -> Result<u8> {
        invocation.last_failures("compare", &mut self.flags)?;
        let mut request = self.request(invocation)?;
        for kernel in [&self.base, &self.new].into_iter().filter(|side| !is_results(side)) {
            request.kernels.push(NamedKernel::typed(kernel, &request.settings)?);
        }
        request.list()
    }

    fn compared_runs(&mut self, invocation: &Invocation, reports: &mut Reports) -> Result<Vec<Run>> {
        let runs_a_side = !is_results(&self.base) || !is_results(&self.new);
        let last = runs_a_side.then(|| invocation.last_failures("compare", &mut self.flags)).transpose()?;
        let [base, new] = [&self.base, &self.new]
            .map(|text| is_results(text).then(|| stored(text.as_ref(), &self.flags)).transpose());
        let (base, new) = (base?, new?);
        let request = (base.is_none() || new.is_none()).then(|| self.request(invocation)).transpose()?;
        let is_for_a_run =
            |id: &str| !["base", "new", "max_growth", "suite", "allow", "deny", "report_dir"].contains(&id);
        if let Some(flag) = invocation.typed.words_if(is_for_a_run).first().filter(|_| request.is_none()) {
            return Err(Error::usage(format_args!("{flag} has no effect, as both sides have run already"))
                .help("leave it out"));
        }
        let mut runs_of = |stored: Option<Vec<Run>>, name| match (stored, &request) {
            (None, Some(request)) => run_on(name, request, reports),
            (stored, _) => Ok(stored.unwrap_or_default()),
        };
        let (mut base, mut new) = (runs_of(base, &self.base)?, runs_of(new, &self.new)?);
        let is_unknown = |name: &&String| !base.iter().chain(&new).any(|run| is_part_of(&run.suite, name));
        if let Some(name) = self.flags.suite.iter().find(is_unknown).filter(|_| request.is_none()) {
            return Err(Error::usage(format_args!(
                "neither side has selected results of a suite called {name}"
            ))
            .help("`kernbed report` shows the suites of each"));
        }
        compare(&mut base, &mut new, self.max_growth)?;
        // Each side needs columns of its own.
        if base.iter().any(|old| new.iter().any(|run| run.kernel.label() == old.kernel.label())) {
            base.iter_mut().for_each(|run| run.kernel.name = format!("{} (base)", run.kernel.label()));
        }
        let mut runs = [base, new].concat();
        note_suites_that_only_fail(&mut runs);
        last.into_iter().for_each(|last| last.update(&runs, self.flags.are_for_everything(), |_| None));
        Ok(runs)
    }

    fn request(&self, invocation: &Invocation) -> Result<Request> {
        let mut request = invocation.request(&self.flags)?;
        request.add_suites_that_build(invocation.suites(&request.settings)?).map(|()| request)
    }
}

fn run_on(kernel: &OsStr, request: &Request, reports: &mut Reports) -> Result<Vec<Run>> {
    let request =
        Request { kernels: vec![NamedKernel::typed(kernel, &request.settings)?], ..request.clone() };
    Ok(request
        .run(&mut [reports, &mut Screen::on_stdout()])?
        .into_iter()
        .flatten()
        .map(|it| it.run)
        .collect())
}

/// What the flags select of a file's runs.
fn stored(path: &Path, flags: &JudgingFlags) -> Result<Vec<Run>> {
    let runs = merge(
        kernbed_results::read(path)?.runs.into_iter().map(|run| (path.display().to_string(), run)).collect(),
    );
    let mut runs = runs.map_err(|problem| {
        Error::usage(format_args!("{} is not a whole run", path.display()))
            .detail(problem)
            .help("`kernbed report` merges shards")
    })?;
    runs.retain(|run| flags.suite.is_empty() || flags.suite.iter().any(|name| is_part_of(&run.suite, name)));
    let selection = flags.selection()?;
    let subtests = |test: &Test| Vec::from_iter(test.subtests.iter().map(|it| (it.name.clone(), it.number)));
    let tests: Vec<_> = runs.iter().flat_map(|run| &run.tests).map(|test| (test, subtests(test))).collect();
    let stale = selection
        .stale(tests.iter().map(|(test, subtests)| (&test.name[..], test.number, Some(&subtests[..]))));
    for run in &mut runs {
        run.unmatched = stale.iter().map(ToString::to_string).collect();
        run.tests.retain(|test| selection.includes(&test.name, None));
        // What is selected whole now, and was left out then, is missing.
        run.left_out
            .retain(|test| selection.select(&test.name, test.number).is_none_or(|part| part.only.is_some()));
        run.tests.iter_mut().for_each(|test| {
            test.subtests.retain(|subtest| selection.includes(&test.name, Some(&subtest.name)))
        });
    }
    runs.retain(|run| !run.tests.is_empty() || run.error.is_some() || !flags.narrow());
    Ok(runs)
}
