//! The ways in which a test binary is run on the host: by itself, or by the `kernbed` command on its behalf.

mod command_line;
mod reports;
mod rerun;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::RUNNER_FLAG;
use kernbed_results::Run;

use self::command_line::CommandLine;
use crate::agent_file::AgentFile;
use crate::flags::Typed;
use crate::kernel::NamedKernel;
use crate::kind::{Keys, Preparation, SuiteSettings};
use crate::kinds::selftests::{Selftests, workspace_root};
use crate::options::Purpose;
use crate::request::Request;
use crate::settings::{Settings, VmFlags};
use crate::suite::Suite;
use crate::{console, interrupts, nextest};

/// What libtest exits with for a failure of any kind.
const FAILED: u8 = 101;

/// The `main` of a test binary on the host.
pub fn test_binary_main() -> ExitCode {
    run_own_tests(AgentFile::of_this_process, std::env::args_os())
}

/// If a test binary that has no runner has handed itself over to this process, does what its `main` would.
pub fn run_if_handed_a_test_binary() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    words.next().filter(|first| first == RUNNER_FLAG)?;
    let binary = words.next()?;
    Some(run_own_tests(|| AgentFile::of(binary.as_ref()), words))
}

fn run_own_tests(
    open: impl FnOnce() -> Result<AgentFile>,
    words: impl IntoIterator<Item = OsString>,
) -> ExitCode {
    run_as_libtest(words, |line| TestBinary::new(open()?, &Settings::enter_callers_folder()?, None).run(line))
        .into()
}

/// Does the same for a test binary of another architecture, which cannot be its own runner here. Its tests run in
/// `dir`, and the flags among its `words` beat those of the `runner`.
pub fn run_foreign_test_binary(
    agent: AgentFile,
    words: Vec<OsString>,
    runner: (&VmFlags, &Typed),
    dir: &Path,
) -> u8 {
    run_as_libtest(words, |line| TestBinary::new(agent, dir, Some(runner)).run(line))
}

/// `run` returns whether all has passed.
fn run_as_libtest(
    words: impl IntoIterator<Item = OsString>,
    run: impl FnOnce(CommandLine) -> Result<bool>,
) -> u8 {
    let passed = match CommandLine::read(words) {
        Ok(line) => run(line).inspect_err(|error| eprintln!("error: {error}")).unwrap_or(false),
        // It may be the help.
        Err(error) => error.print().is_ok() && !error.use_stderr(),
    };
    interrupts::die_if_caught();
    if passed { 0 } else { FAILED }
}

struct TestBinary<'a> {
    agent: Arc<AgentFile>,
    suite: Suite,
    /// The flags of the `kernbed run` that has been given it, if it is of another architecture.
    runner: Option<(&'a VmFlags, &'a Typed)>,
}

/// A suite that Cargo has built already.
struct Built(Suite);

impl Keys for Built {
    fn prepare(&self, _preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        Ok(vec![self.0.clone()])
    }
}

impl<'a> TestBinary<'a> {
    fn new(agent: AgentFile, dir: &Path, runner: Option<(&'a VmFlags, &'a Typed)>) -> Self {
        let (root, agent) = (workspace_root(&agent), Arc::new(agent));
        let suite = Suite {
            package: agent.info.package.clone(),
            inputs: runner.map(|_| root.clone()).into_iter().collect(),
            root,
            ..Suite::new(&agent.info.suite, dir, Selftests(agent.clone()))
        };
        Self { agent, suite, runner }
    }

    fn run(&self, line: CommandLine) -> Result<bool> {
        let CommandLine { flags, filters, .. } = &line;
        if flags.listing.is_wanted() {
            return console::list(&self.suite, flags, filters).map(|()| true);
        }
        let reports = reports::of(flags)?;
        if line.minimum.min_coverage.is_some() && nextest::run_id().is_some() && reports.dir.is_none() {
            return Err(Error::usage("under nextest, --min-coverage has no effect without reports")
                .help("add --report-dir DIR, and run `kernbed report DIR` afterwards"));
        }
        let blank =
            Run { suite: self.suite.name.clone(), package: self.suite.package.clone(), ..Run::default() };
        let (request, unfinished) = self.request(&line, &blank).inspect_err(|error| {
            // Even a run that cannot begin must not leave the last one's reports standing.
            let _ = reports.write(&[Run { error: Some(error.to_string()), ..blank.clone() }]);
        })?;
        let (runs, reports) = console::show(&request, flags, reports.begin_with(unfinished)?)?;
        let mut runs: Vec<_> = runs.into_iter().map(|recorder| recorder.run).collect();
        runs.iter().for_each(nextest::note_fault);
        let mut shortfall = None;
        if let Some(minimum) =
            line.minimum.min_coverage.filter(|_| runs.iter().any(|run| !run.tests.is_empty()))
        {
            let coverage = runs[0].coverage.get_or_insert_default();
            coverage.minimum = Some(minimum);
            // Each of nextest's processes has only one test, so there `kernbed report` judges.
            shortfall =
                coverage.shortfall().filter(|_| nextest::run_id().is_none() && runs[0].shard.is_none());
            runs[0].error = runs[0].error.take().or(shortfall.clone());
        }
        reports.write(&runs)?;
        shortfall.map_or(Ok(!runs.iter().any(Run::failed)), |why| Err(Error::infrastructure(why)))
    }

    /// The request, and what the reports have until it has been carried out.
    fn request(&self, line: &CommandLine, blank: &Run) -> Result<(Request, Run)> {
        line.flags.refuse_a_vm_without_one(&line.typed)?;
        let mut settings = self.settings(&line.flags.vm)?;
        let jobs = console::select(&self.suite, &line.flags, &line.filters)?;
        jobs.iter().take(1).try_for_each(|job| nextest::refuse_retry_after_fault(blank, &job.test.name))?;

        let mut policy = line.flags.policy.clone();
        let mut kernel = NamedKernel::unnamed(line.flags.vm.kernel.last().map(AsRef::as_ref), &settings)?;
        if jobs.iter().all(|job| job.ignored.is_some()) {
            // No test will run, so no kernel is fetched.
            (policy.no_vm, kernel, settings) = (true, NamedKernel::default(), Settings::default());
        }
        let rerun = rerun::of(&self.agent, self.runner.map(|(_, typed)| typed), line.typed.clone());
        let no_agent = |_: &_, _| Err(Error::infrastructure("a test binary is its own agent"));
        let mut request = Request::new(settings, Purpose::Show, no_agent, rerun);
        (request.kernels, request.policy) = (vec![kernel], policy);
        request.selection = line.flags.lists.read(Path::new(""))?;
        let mut suite = SuiteSettings::new(&self.suite.name, Built(self.suite.clone()));
        suite.flags.filters = line.filters.clone();
        request.add_suites(vec![suite])?;
        Ok((request, reports::unfinished(blank, &self.suite, &jobs)?))
    }

    fn settings(&self, flags: &VmFlags) -> Result<Settings> {
        let Some((of_runner, _)) = self.runner else { return Settings::load(flags, &self.suite.dir) };
        let config = flags.config.clone().or(of_runner.config.clone());
        let mut settings = Settings::load(&VmFlags { config, ..of_runner.clone() }, &self.suite.dir)?;
        settings.flags = VmFlags { gdb: flags.gdb || of_runner.gdb, ..flags.clone() };
        settings.vm_before_flags = settings.vm;
        settings.vm_before_flags.kernel.arch = of_runner.keys.arch.or(self.agent.arch);
        settings.vm = settings.flags.apply(settings.vm_before_flags.clone());
        Ok(settings)
    }
}
