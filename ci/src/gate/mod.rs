//! `kernbed gate`: the suites on each kernel, judged against its expectations and its baseline.

mod expectation_files;
mod lanes;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use kernbed_messages::notice::{self, say};
use kernbed_messages::{Error, Result};
use kernbed_results::gate::Baseline;
use kernbed_results::text::one_line;
use kernbed_results::{Run, Scope, Selection};
use kernbed_runner::guests_that_fit_in_memory;
use kernbed_runner::settings::{Settings, SuiteSettings, parse_shard};

use self::expectation_files::ExpectationFiles;
use crate::kernel_names::NamedKernel;
use crate::kernels::KernelUnderTest;
use crate::reporter::Reporter;
use crate::settings;
use crate::suites::{self, Flags, Pass, Screen, SelectedRun, Suites};

/// It often runs all the tests of a project, so the limit of one test would be too short.
const LIMIT_OF_A_COMMAND: Duration = Duration::from_secs(3600);

const NOTES: &str = "\
kernbed.toml names the kernels and the suites. For each kernel, the folder of expectations may have
NAME.expect, which a person edits, and NAME.baseline. all.expect holds for every kernel.

Exit status: 0 nothing got worse; 1 something did; 2 usage or configuration; 3 not everything could run.

Examples:
  kernbed gate
  kernbed gate -k apt:6.1 --suite prog_tests -a perf_skip
  kernbed gate -k apt:6.1 -k apt:6.12 -- ./test.sh
  kernbed gate --bless                         accept what happens now
  kernbed gate --shard 2/3 --report-dir out/2  then `kernbed report out/*`";

/// Run the suites on each kernel, and say whether anything got worse
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.help("Run on this kernel, or on several: a name from kernbed.toml, or any kernel [env: KERNBED_KERNEL]")))]
#[command(mut_arg("gdb", |arg| arg.hide(true)))]
pub struct Gate {
    /// Run one of N even parts of the work, counting from 1
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<(u32, u32)>,
    /// Write each kernel's baseline, and add its failures to its expectations
    #[arg(long, conflicts_with = "shard")]
    bless: bool,
    /// A command to run on each kernel in the place of the suites, which passes if it exits with 0
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["suite", "bless"])]
    command: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

/// All that is settled before the first guest starts.
struct Ready {
    suites: Suites,
    kernels: Vec<NamedKernel>,
    /// The folder of expectations.
    dir: PathBuf,
    /// Those of each kernel, in their order.
    all_files: Vec<ExpectationFiles>,
    scope: Scope,
}

impl Gate {
    pub fn run(mut self) -> Result<u8> {
        let reporter = Reporter::begin(self.flags.report_dir.clone())?;
        let Ready { suites, kernels, dir, all_files, scope } =
            self.get_ready().inspect_err(|error| reporter.record_failure_to_start(error))?;
        let mut judged = self.on_all_kernels(&suites, kernels, &dir, all_files)?;
        for run in &mut judged {
            run.gate = Some(scope.clone());
        }
        reporter.finish(&judged)
    }

    /// Reads the settings and the expectations, and builds the suites.
    fn get_ready(&mut self) -> Result<Ready> {
        let mut settings = settings::load_for_several_kernels(&self.flags.vm)?;
        if let Some(suite) = suites::typed::suite_of(&self.command)? {
            // As with --suite, the tests of the other suites have then not vanished.
            (self.flags.suite, self.flags.command) = (vec![suite.name.clone()], self.command.clone());
            let timeout = settings.tests.timeout.or(Some(LIMIT_OF_A_COMMAND));
            settings.suites = vec![SuiteSettings { timeout, is_literal: true, ..suite }];
        }
        let kernels = NamedKernel::all(&self.flags.vm.kernel, &settings)?;
        let dir = settings.place(settings.gate.expectations.as_deref().unwrap_or("expectations"));
        // A folder that is misspelt would let every test vanish unseen.
        if settings.gate.expectations.is_some() && !dir.is_dir() && !self.bless {
            return Err(Error::usage(format_args!("there is no folder of expectations {}", dir.display()))
                .help("correct gate.expectations, or make it with --bless"));
        }
        // All are read now, so that a mistake in one is named before any boot.
        let all_files = kernels
            .iter()
            .map(|kernel| ExpectationFiles::read(&dir, &kernel.name))
            .collect::<Result<Vec<_>>>()?;
        if !self.bless {
            all_files.iter().try_for_each(ExpectationFiles::refuse_empty_baseline)?;
        }
        let configured = NamedKernel::configured(&settings);
        if self.flags.vm.kernel.is_empty() && self.flags.vm.arch.is_none() {
            warn_of_unused_kernels(&dir, &kernels, &configured);
        }
        let scope = Scope {
            narrowed: self.flags.narrow(),
            ..scope(if configured.is_empty() { &kernels } else { &configured }, &settings)
        };

        let arch = NamedKernel::first_arch(&kernels, &settings.vm);
        let suites = Suites::prepare_for_arch(arch, settings, self.flags.clone(), Screen::Stdout)?;
        Ok(Ready { suites, kernels, dir, all_files, scope })
    }

    /// The judged runs, in the order of `kernels`. Those that can share the host run side by side, and then the
    /// others one after another.
    fn on_all_kernels(
        &self,
        suites: &Suites,
        mut kernels: Vec<NamedKernel>,
        dir: &Path,
        all_files: Vec<ExpectationFiles>,
    ) -> Result<Vec<Run>> {
        let (vm, needs) = (&suites.settings.vm, suites.needs());
        let jobs = self.flags.jobs.or(suites.settings.tests.jobs).or(thread::available_parallelism().ok());
        // A suite may boot a guest to list its tests, and that takes no seat.
        let lanes = jobs.map_or(1, usize::from).min(guests_that_fit_in_memory(vm)).max(1);
        if lanes > 1 && kernels.len() > 1 {
            kernels.iter_mut().for_each(|kernel| kernel.fetch_ahead(vm));
        }
        let (together, alone): (Vec<_>, Vec<_>) = all_files
            .into_iter()
            .enumerate()
            .partition(|(place, _)| suites.can_share_the_host(&kernels[*place]));
        if together.len() > 1 {
            notice::draw_no_more_bars();
            suites.seats.want_a_spare();
        }
        let run = |(place, files): (usize, ExpectationFiles)| {
            let on_kernel = |kernel: &KernelUnderTest| self.on_kernel(suites, place, kernel, dir, files);
            Ok((place, kernels[place].with_kernel(vm, needs.clone(), on_kernel)?))
        };
        let mut judged = lanes::work_through(together, lanes, run)?;
        judged.extend(lanes::work_through(alone, 1, run)?);
        judged.sort_by_key(|(place, _)| *place);
        Ok(judged.into_iter().flat_map(|(_, runs)| runs).collect())
    }

    /// Runs the suites on the kernel at this `place` of the gate, and judges them by its `files` in `dir`.
    fn on_kernel(
        &self,
        suites: &Suites,
        place: usize,
        kernel: &KernelUnderTest,
        dir: &Path,
        mut files: ExpectationFiles,
    ) -> Result<Vec<Run>> {
        let pass = Pass {
            expectations: Some(&files.expectations),
            baseline: files.baseline.as_ref(),
            shard: self.shard,
            repeat: None,
            turn: (place * suites.all.len()) as u32,
        };
        if let Some(blessed) =
            files.baseline.as_ref().map(Baseline::arch).filter(|arch| *arch != kernel.arch.name)
        {
            say(format_args!(
                "warning: the baseline of {} was written on {}, and the kernel is now for {}; give each architecture a name of its own",
                kernel.name,
                one_line(blessed),
                kernel.arch.name
            ));
        }
        let mut runs = suites.run_all(kernel, pass)?;
        let all_finished = runs.iter().all(|it| it.run.error.is_none());
        let mut for_no_suite = Vec::new();
        if all_finished && self.flags.suite.is_empty() && self.flags.allow.is_empty() {
            let names: Vec<_> = runs.iter().map(|it| it.run.suite.clone()).collect();
            for_no_suite = files.expectations.for_other_suites(&names);
            // The tests of a suite that is gone have vanished too.
            let in_baseline = files.baseline.iter().flat_map(Baseline::suite_names);
            for gone in in_baseline.filter(|name| !names.iter().any(|known| known == name)) {
                let mut run = Run { suite: gone.into(), ..Run::default() };
                suites::label(&mut run, kernel, pass, &self.flags);
                runs.push(SelectedRun { run, selection: Selection::default(), does_not_build: false });
            }
        }

        let name = &kernel.name;
        if self.bless && all_finished {
            files.bless(&runs, self.flags.narrow())?;
            files = ExpectationFiles::read(dir, name)?;
        } else if self.bless {
            say(format_args!("the files of {name} stay as they are, since not everything ran on it"));
        } else if files.baseline.is_none() {
            say(format_args!(
                "{name} has no baseline, so a test that vanishes or skips goes unseen; --bless writes one"
            ));
        }
        let mut judged = files.judge(&runs);
        let has_fault_that_blocks =
            |run: &Run| !run.faults.is_empty() && run.findings.iter().flatten().any(|finding| finding.blocks);
        if self.bless && judged.iter().any(has_fault_that_blocks) {
            let file = dir.join(format!("{name}.expect"));
            say(format_args!(
                "a kernel fault is never blessed. To accept one, add `fault SUITE TITLE` to {}",
                file.display()
            ));
        }
        if let Some(first) = judged.first_mut() {
            first.unmatched.extend(for_no_suite);
        }
        Ok(judged)
    }
}

/// What the whole gate is, of which `-k` and `--suite` may have chosen a part.
fn scope(kernels: &[NamedKernel], settings: &Settings) -> Scope {
    let mut suites: Vec<_> = settings.suites.iter().map(|suite| suite.name.clone()).collect();
    if suites.is_empty() {
        suites.push(String::new());
    }
    Scope { kernels: kernels.iter().map(|kernel| kernel.name.clone()).collect(), suites, narrowed: false }
}

/// Names what a green gate would be taken to cover, and does not.
fn warn_of_unused_kernels(dir: &Path, run: &[NamedKernel], configured: &[NamedKernel]) {
    let is_among = |kernels: &[NamedKernel], name: &str| kernels.iter().any(|kernel| kernel.name == name);
    for kernel in configured.iter().filter(|kernel| !is_among(run, &kernel.name)) {
        say(format_args!("warning: {} is left out, as KERNBED_KERNEL is set", kernel.name));
    }
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let file = entry.file_name().display().to_string();
        let name = file.strip_suffix(".expect").or(file.strip_suffix(".baseline"));
        if name.is_some_and(|name| name != "all" && !is_among(run, name) && !is_among(configured, name)) {
            say(format_args!("warning: {} is for no kernel of this gate", entry.path().display()));
        }
    }
}
