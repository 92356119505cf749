//! `kernbed compare`: the gate's verdicts, with another kernel's results in the place of expectations.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use kernbed_messages::{Error, Result};
use kernbed_results::gate::{Standard, judge, merge};
use kernbed_results::{Kernel, Run};

use crate::kernel_names::NamedKernel;
use crate::report;
use crate::reporter::Reporter;
use crate::suites::{Flags, Pass, Screen, Suites};

const NOTES: &str = "\
What fails on both sides is no regression. A change in how many instructions the verifier goes through
for an annotated case is shown too.

Exit status: 0 nothing got worse; 1 something did; 2 usage or configuration; 3 not everything could run.

Examples:
  kernbed compare apt:6.1 apt:6.12
  kernbed compare last-week/results.json ~/linux --max-growth 10";

/// Say what got worse or better from one kernel to another
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.hide(true).conflicts_with("base")), mut_arg("gdb", |arg| arg.hide(true)))]
pub struct Compare {
    /// A kernel, or a results.json
    base: OsString,
    /// A kernel, or a results.json
    new: OsString,
    #[command(flatten)]
    growth: Growth,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub struct Growth {
    /// Fail if a case takes the verifier this many percent more instructions
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub max_growth: Option<f64>,
}

pub fn percent(text: &str) -> Result<f64, String> {
    text.trim()
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("write a number from 0 up, as in 10".into())
}

fn is_results(text: &OsStr) -> bool {
    Path::new(text).extension().is_some_and(|ending| ending == "json")
        || Path::new(text).join("results.json").is_file()
}

impl Compare {
    pub fn run(self) -> Result<u8> {
        let [base, new] = [&self.base, &self.new]
            .map(|text| is_results(text).then(|| stored(text.as_ref(), &self.flags)).transpose());
        let (read, inputs) =
            (base.and_then(|base| Ok((base, new?))), [&self.base, &self.new].map(Into::into));
        let ((base, new), reporter) = Reporter::begin_after(read, &inputs, self.flags.report_dir.clone())?;
        let mut suites = None;
        if base.is_none() || new.is_none() {
            suites = Some(Suites::prepare(
                crate::settings::load(&self.flags.vm)?,
                self.flags.clone(),
                Screen::Stdout,
            )?);
        }
        let mut runs_of = |stored: Option<Vec<Run>>, name| match (stored, &mut suites) {
            (None, Some(suites)) => run_on(name, suites),
            (stored, _) => Ok(stored.unwrap_or_default()),
        };
        let (mut base, mut new) = (runs_of(base, &self.base)?, runs_of(new, &self.new)?);
        against(&mut base, &mut new, self.growth.max_growth)?;
        // Each side needs columns of its own.
        if base.iter().any(|old| new.iter().any(|run| run.kernel.label() == old.kernel.label())) {
            base.iter_mut().for_each(|run| run.kernel.name = format!("{} (base)", run.kernel.label()));
        }
        reporter.finish(&[base, new].concat())
    }
}

fn run_on(name: &OsStr, suites: &mut Suites) -> Result<Vec<Run>> {
    let (named, vm) = (NamedKernel::typed(name, &suites.settings)?, suites.settings.vm.clone());
    let runs = named.with_kernel(&vm, suites.needs(), |kernel| suites.run_all(kernel, Pass::default()))?;
    Ok(runs.into_iter().map(|it| it.run).collect())
}

/// What the flags select of a file's runs.
fn stored(path: &Path, flags: &Flags) -> Result<Vec<Run>> {
    let runs = merge(report::read(path)?.into_iter().map(|run| (path.display().to_string(), run)).collect());
    let mut runs = runs.map_err(|problem| {
        Error::usage(format_args!("{} is not a whole run", path.display()))
            .detail(problem)
            .help("`kernbed report` merges shards")
    })?;
    runs.retain(|run| {
        flags.suite.is_empty()
            || flags.suite.iter().any(|name| run.suite == *name || run.suite.starts_with(&format!("{name}.")))
    });
    let selection = flags.selection()?;
    for run in &mut runs {
        run.tests.retain(|test| selection.includes(&test.name, None));
        run.tests.iter_mut().for_each(|test| {
            test.subtests.retain(|subtest| selection.includes(&test.name, Some(&subtest.name)))
        });
        run.unmatched.clear();
    }
    runs.retain(|run| !run.tests.is_empty() || run.error.is_some() || !flags.narrow());
    Ok(runs)
}

/// Judges each new run against the base's run of the same suite, and on several kernels, of the same kernel.
pub fn against(base: &mut [Run], new: &mut Vec<Run>, most_growth: Option<f64>) -> Result<()> {
    let is_single = |runs: &[Run]| runs.iter().all(|run| run.kernel.label() == runs[0].kernel.label());
    let by_kernel = !is_single(base) || !is_single(new);
    let is_pair = |old: &Run, run: &Run| {
        old.suite == run.suite && (!by_kernel || old.kernel.label() == run.kernel.label())
    };
    if by_kernel
        && (is_single(base) || is_single(new))
        && !base.iter().any(|old| new.iter().any(|run| is_pair(old, run)))
    {
        return Err(Error::usage(
            "one side has results of several kernels, and none has the other side's name",
        )
        .help("compare one kernel's results, as `kernbed gate -k K --report-dir DIR` writes them"));
    }
    // A suite that only the base has, has vanished, unless it could not be prepared.
    for old in base.iter().filter(|_| new.iter().all(|run| run.error.is_none())).collect::<Vec<_>>() {
        let kernel: Option<Kernel> = new
            .iter()
            .find(|run| !by_kernel || run.kernel.label() == old.kernel.label())
            .map(|run| run.kernel.clone());
        let kernel = kernel.or((!is_single(new) || new.is_empty())
            .then(|| Kernel { name: old.kernel.label().into(), ..Kernel::default() }));
        if let Some(kernel) = kernel.filter(|_| !new.iter().any(|run| is_pair(old, run))) {
            new.push(Run { suite: old.suite.clone(), kernel, ..Run::default() });
        }
    }
    for run in new {
        match base.iter().find(|old| is_pair(old, run)) {
            // With nothing to compare it to, nothing can be said, and the base's error shows.
            Some(old) if old.error.is_some() => run.findings = Some(Vec::new()),
            old => {
                let absent = Run::default();
                *run =
                    judge(std::mem::take(run), Standard::Base { base: old.unwrap_or(&absent), most_growth });
            }
        }
    }
    base.iter_mut().for_each(|run| run.findings = Some(Vec::new()));
    Ok(())
}
