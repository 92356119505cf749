//! `kernbed gate`: the suites on each kernel, judged against its expectations and its baseline.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr};
use std::path::Path;
use std::time::Duration;

use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::gate::{Baseline, ExpectationFiles, suite_of};
use kernbed_results::text::one_line;
use kernbed_results::{Recorded, Reports, Run, Scope, Screen, conclude};
use kernbed_runner::flags::MinCoverage;
use kernbed_runner::kernel::NamedKernel;
use kernbed_runner::kinds::command;
use kernbed_runner::last_failures::{Failure, LastFailures};
use kernbed_runner::settings::Settings;
use kernbed_runner::settings::units::parse_shard;
use kernbed_runner::{Invocation, JudgingFlags, Request};

/// It often runs all the tests of a project, so the limit of one test would be too short.
const LIMIT_OF_A_COMMAND: Duration = Duration::from_secs(3600);

const NOTES: &str = "\
kernbed.toml names the kernels and the suites. For each kernel, the folder of expectations may have
NAME.expect, which a person edits, NAME.baseline, NAME.costs and NAME.times. all.expect holds for every kernel.

Exit status: 0 nothing got worse; 1 something did; 2 usage or configuration; 3 not everything could run.

Examples:
  kernbed gate
  kernbed gate -k apt:6.1 --suite prog_tests -a perf_skip
  kernbed gate -k apt:6.1 -k apt:6.12 -- ./test.sh
  kernbed gate --coverage --report-dir out     which lines of BPF the tests run
  kernbed gate --failed --shell-on-failure     look around where a test has failed
  kernbed gate --bless                         accept what happens now
  kernbed gate --shard 2/3 --report-dir out/2  then `kernbed report out/*`";

/// Run the suites on each kernel, and say whether anything got worse
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.help("Run on this kernel, or on several: a name from kernbed.toml, or any kernel [env: KERNBED_KERNEL]")))]
pub struct Gate {
    /// Run one of N even parts of the work, counting from 1
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<(u32, u32)>,
    /// Write each kernel's baseline and costs, and add its failures to its expectations
    #[arg(long, conflicts_with_all = ["shard", "list"])]
    bless: bool,
    /// A command to run on each kernel in the place of the suites, which passes if it exits with 0
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["suite", "bless", "failed"])]
    command: Vec<String>,
    #[command(flatten)]
    minimum: MinCoverage,
    #[command(flatten)]
    flags: JudgingFlags,
}

impl Gate {
    pub fn run(mut self, invocation: &Invocation) -> Result<u8> {
        if self.flags.investigation.list {
            return self.list(invocation);
        }
        self.minimum.imply_coverage(&mut self.flags.vm);
        let mut reports =
            Reports { min_coverage: self.minimum.min_coverage, ..self.flags.reports() }.begin()?;
        let runs =
            self.judged_runs(invocation, &mut reports).inspect_err(|error| reports.record_failure(error))?;
        let status = conclude(runs, &self.flags.selection()?, &reports)?;
        if status == 1
            && self.command.is_empty()
            && !self.flags.investigation.failed
            && stderr().is_terminal()
        {
            say(
                "`kernbed gate --failed` runs the failures again, with -v, --shell-on-failure or --pcap if you like",
            );
        }
        Ok(status)
    }

    fn list(&mut self, invocation: &Invocation) -> Result<u8> {
        let last = invocation.last_failures("gate", &mut self.flags)?;
        let (request, _) = self.request(invocation, &last)?;
        request.list()
    }

    fn judged_runs(&mut self, invocation: &Invocation, reports: &mut Reports) -> Result<Vec<Run>> {
        let last = invocation.last_failures("gate", &mut self.flags)?;
        let ((request, scope), mut judged) = (self.request(invocation, &last)?, Vec::new());
        for (kernel, runs) in
            request.kernels.iter().zip(request.run(&mut [reports, &mut Screen::on_stdout()])?)
        {
            judged.extend(self.judge(&request, kernel, runs, &scope)?);
        }
        if self.command.is_empty() {
            let kernel = |name: &str| request.kernels.iter().find(|kernel| kernel.name == name);
            let is_whole = self.flags.are_for_everything() && self.shard.is_none();
            last.update(&judged, is_whole, |name| kernel(name)?.word_for_rerun().map(Into::into));
        }
        Ok(judged)
    }

    fn request(&self, invocation: &Invocation, last: &LastFailures) -> Result<(Request, Scope)> {
        let mut request = invocation.request(&self.flags)?;
        request.policy.shard = self.shard;
        let failures = self.flags.investigation.failed.then(|| last.at_least_one()).transpose()?;
        request.suite_names.extend(failures.into_iter().flatten().map(|failure| failure.suite.clone()));
        request.kernels = self.kernels(&request.settings, failures)?;
        let mut suites = invocation.suites(&request.settings)?;
        let mut left_out = Vec::new();
        if let Some(mut suite) = command::typed(&self.command)? {
            suite.flags.run.policy.timeout = request.settings.tests.timeout.or(Some(LIMIT_OF_A_COMMAND));
            // As with --suite, the tests of the other suites have then not vanished.
            request.suite_names = vec![suite.name.clone()];
            left_out.extend(suites.iter().map(|suite| suite.name.clone()).filter(|name| !name.is_empty()));
            (request.rerun, suites) = (invocation.rerun_by_gate(self.command.clone()), vec![suite]);
        }
        // What the whole gate is, of which `-k` and `--suite` may have chosen a part.
        let configured = NamedKernel::configured(&request.settings);
        let kernels = if configured.is_empty() { &request.kernels } else { &configured };
        let scope = Scope {
            kernels: kernels.iter().map(|kernel| kernel.name.clone()).collect(),
            suites: suites.iter().map(|suite| suite.name.clone()).chain(left_out).collect(),
            narrowed: self.flags.narrow(),
        };
        request.add_suites_that_build(suites).map(|()| (request, scope))
    }

    /// Each with its expectations. All are read now, so that a mistake in one is named before any boot.
    fn kernels(&self, settings: &Settings, failures: Option<&BTreeSet<Failure>>) -> Result<Vec<NamedKernel>> {
        let mut kernels = NamedKernel::all(settings)?;
        if let Some(failures) = failures.filter(|_| self.flags.vm.kernel.is_empty()) {
            kernels.retain(|kernel| failures.iter().any(|failure| failure.kernel == kernel.name));
            for Failure { kernel: name, kernel_word, .. } in failures {
                let is_missing = kernels.iter().all(|kernel| kernel.name != *name);
                let word = kernel_word.as_ref().unwrap_or(name);
                kernels.extend(is_missing.then(|| NamedKernel::typed(word.as_ref(), settings)).transpose()?);
            }
        }
        let dir = settings.place(settings.gate.expectations.as_deref().unwrap_or("expectations"));
        // A folder that is misspelt would let every test vanish unseen.
        if settings.gate.expectations.is_some() && !dir.is_dir() && !self.bless {
            return Err(Error::usage(format_args!("there is no folder of expectations {}", dir.display()))
                .help("correct gate.expectations, or make it with --bless"));
        }
        for kernel in &mut kernels {
            let has_baseline = |name: &str| dir.join(format!("{name}.baseline")).exists();
            if kernel.is_the_default(settings) && has_baseline("default") && !has_baseline(&kernel.name) {
                kernel.name = "default".into();
            }
            kernel.expected = ExpectationFiles::read(&dir, &kernel.name)?.into();
            if !self.bless {
                kernel.expected.refuse_empty_baseline()?;
            }
        }
        if self.flags.vm.kernel.is_empty() && self.flags.vm.keys.arch.is_none() && failures.is_none() {
            warn_of_unused_kernels(&dir, &kernels, &NamedKernel::configured(settings));
        }
        Ok(kernels)
    }

    fn judge(
        &self,
        request: &Request,
        kernel: &NamedKernel,
        mut runs: Vec<Recorded>,
        scope: &Scope,
    ) -> Result<Vec<Run>> {
        let (name, files) = (&kernel.name, &kernel.expected);
        let Some(identity) = runs.first().map(|it| it.run.kernel.clone()) else { return Ok(Vec::new()) };
        if let Some(blessed) =
            files.baseline.as_ref().map(Baseline::arch).filter(|arch| *arch != identity.arch)
        {
            say(format_args!(
                "warning: the baseline of {name} was written on {}, and the kernel is now for {}; give each architecture a name of its own",
                one_line(blessed),
                identity.arch
            ));
        }
        let mut for_no_suite = Vec::new();
        let is_whole = request.suite_names.is_empty() && self.flags.allow.is_empty();
        if runs.iter().all(|it| it.run.error.is_none()) {
            if is_whole {
                let ran = Vec::from_iter(runs.iter().map(|it| it.run.suite.clone()));
                for_no_suite = files.expectations.for_other_suites(&ran);
            }
            let is_wanted = |part: &String| {
                let is_named = |name| name == part || Some(name) == suite_of(part, &scope.suites);
                request.suite_names.is_empty() || request.suite_names.iter().any(is_named)
            };
            for gone in files.suites_beyond(&runs, &request.selection).into_iter().filter(is_wanted) {
                let run = Run { kernel: identity.clone(), ..request.blank_run(kernel, &gone) };
                runs.push(Recorded { selection: request.selection.clone(), ..run.into() });
            }
        }
        runs.iter_mut().for_each(|it| it.run.gate = Some(scope.clone()));
        if files.baseline.is_none() && !self.bless {
            say(format_args!(
                "{name} has no baseline, so a test that vanishes or skips goes unseen; --bless writes one"
            ));
        }
        let has_programs = runs
            .iter()
            .flat_map(|it| &it.run.tests)
            .flat_map(|test| &test.subtests)
            .any(|case| case.program.is_some());
        if has_programs && files.costs.is_none() && files.baseline.is_some() && !self.bless {
            say(format_args!(
                "{name} has no costs, so a program that gets costlier goes unseen; --bless writes them"
            ));
        }
        let mut judged = if self.bless { files.bless(&runs)? } else { files.judge(&runs) };
        judged[0].unmatched.extend(for_no_suite);
        Ok(judged)
    }
}

/// Names what a green gate would be taken to cover, and does not.
fn warn_of_unused_kernels(dir: &Path, run: &[NamedKernel], configured: &[NamedKernel]) {
    let is_among = |kernels: &[NamedKernel], name: &str| kernels.iter().any(|kernel| kernel.name == name);
    for kernel in configured.iter().filter(|kernel| !is_among(run, &kernel.name)) {
        say(format_args!("warning: {} is left out, as KERNBED_KERNEL is set", kernel.name));
    }
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let file = entry.file_name().display().to_string();
        let name =
            [".expect", ".baseline", ".costs", ".times"].iter().find_map(|ending| file.strip_suffix(ending));
        if name.is_some_and(|name| name != "all" && !is_among(run, name) && !is_among(configured, name)) {
            say(format_args!("warning: {} is for no kernel of this gate", entry.path().display()));
        }
    }
}
