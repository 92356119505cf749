//! A test binary's command line: libtest's flags, those of `test_progs`, and our own.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, Parser, ValueEnum};
use kernbed_messages::{Error, Result};
use kernbed_protocol::GUEST_MARKER;
use kernbed_results::{Mode, Selection};

use crate::options::{Filters, Ignored, Jobs, Options, Place, Skips, add_lists};
use crate::settings::{TestSettings, VmFlags, parse_jobs, parse_seconds, parse_shard};

const EXAMPLES: &str = "\
Examples:
  cargo test perf                             the tests whose names contain perf
  cargo test -- -a 'attach_probe/k*'          some subtests of one test
  cargo test -- -k apt:6.1 --report-dir out   on another kernel, with reports

Where no flags can be passed, as under nextest, put them in KERNBED_ARGS.";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Format {
    Pretty,
    Terse,
    Json,
    TestProgs,
}

/// Runs kernel selftests inside a real kernel, in a VM
#[derive(Parser)]
#[command(name = "cargo test --", bin_name = "cargo test --", args_override_self = true, after_help = EXAMPLES)]
struct TestBinary {
    #[command(flatten)]
    libtest: Libtest,
    #[command(flatten)]
    args: Args,
}

// The flags that only a test binary takes.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Libtest {
    /// Run the tests whose names contain any of these
    #[arg(value_name = "FILTER", help_heading = "Selection")]
    pub filters: Vec<String>,
    /// Match whole names with filters and --skip
    #[arg(long, help_heading = "Selection")]
    pub exact: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER", help_heading = "Selection")]
    pub skip: Vec<String>,
    /// Run only the ignored tests
    #[arg(long, help_heading = "Selection")]
    pub ignored: bool,
    /// Run the ignored tests too
    #[arg(long, help_heading = "Selection")]
    pub include_ignored: bool,
    /// Under nextest, let the tests that match this glob skip
    #[arg(long, value_name = "GLOB", help_heading = "Running")]
    pub allow_skip: Vec<String>,

    /// For the first release's `kernbed` command: print the options and the modules that tests require, as JSON.
    #[arg(long, hide = true)]
    pub list_requirements: bool,
    /// As `cargo bench` passes it: there are no benchmarks, so nothing runs.
    #[arg(long, hide = true)]
    pub bench: bool,
    // libtest's, which IDEs pass and which change nothing here.
    #[arg(short = 'Z', hide = true)]
    _unstable: Vec<String>,
    #[arg(long = "test", aliases = ["report-time", "ensure-time", "exclude-should-panic"], hide = true)]
    _ignored: bool,
}

// The runner's flags, which `kernbed verify` takes too.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[arg(skip)]
    pub(crate) libtest: Libtest,
    /// Allow TEST[/SUBTEST] by substring; a comma list or @FILE
    #[arg(short = 't', long, value_name = "LIST", help_heading = "Selection")]
    name: Vec<String>,
    /// Deny by substring
    #[arg(short = 'b', long, value_name = "LIST", help_heading = "Selection")]
    name_blacklist: Vec<String>,
    /// Allow by a glob over the whole name
    #[arg(short, long, value_name = "LIST", help_heading = "Selection")]
    allow: Vec<String>,
    /// Deny by a glob over the whole name
    #[arg(short, long, value_name = "LIST", help_heading = "Selection")]
    deny: Vec<String>,
    /// Allow by number, tests then subtests, as in 1,3-5/2-4
    #[arg(short, long, value_name = "NUMBERS", help_heading = "Selection")]
    num: Vec<String>,
    /// List the tests, as libtest does
    #[arg(long, help_heading = "Selection")]
    pub list: bool,
    /// List the tests' bare names
    #[arg(short = 'l', help_heading = "Selection")]
    pub list_names: bool,
    /// Count the tests
    #[arg(short, long, help_heading = "Selection")]
    pub count: bool,

    /// VMs side by side [default: as many as suit this machine]
    #[arg(short, long, visible_aliases = ["test-threads", "workers"], value_name = "N", value_parser = parse_jobs, help_heading = "Running")]
    pub jobs: Option<Option<NonZeroUsize>>,
    /// The time limit of a test that sets none; 0 for no limit [default: 120]
    #[arg(short = 'w', long, alias = "watchdog-timeout", value_name = "SECS", value_parser = parse_seconds, help_heading = "Running")]
    pub timeout: Option<Duration>,
    /// How long to watch for late kernel faults before a VM is given up [default: 0.1]
    #[arg(long, value_name = "SECS", value_parser = parse_seconds, help_heading = "Running")]
    pub settle: Option<Duration>,
    /// Run a failed test up to N more times; one that then passes is flaky
    #[arg(long, value_name = "N", help_heading = "Running")]
    pub retries: Option<u32>,
    /// Run every test N times
    #[arg(long, value_name = "N", help_heading = "Running")]
    pub repeat: Option<NonZeroU32>,
    /// Run in a random order, and print its seed
    #[arg(long, help_heading = "Running")]
    pub shuffle: bool,
    /// Run in the order of this seed
    #[arg(long, value_name = "SEED", help_heading = "Running")]
    pub shuffle_seed: Option<u64>,
    /// Run only every Nth test, starting with the Ith
    #[arg(long, value_name = "I/N", value_parser = parse_shard, help_heading = "Running")]
    pub shard: Option<(u32, u32)>,
    /// For the first release's gate: failures that need no retry, as a list.
    #[arg(long, hide = true)]
    known_failure: Vec<String>,
    /// Start no more tests after a failure
    #[arg(long, help_heading = "Running")]
    pub fail_fast: bool,
    /// Make every skip a failure
    #[arg(long, help_heading = "Running")]
    pub no_skips: bool,
    /// Run in this machine's own kernel [env: KERNBED_NO_VM=1]
    #[arg(long, conflicts_with_all = ["kernel", "gdb"], help_heading = "Running")]
    pub no_vm: bool,

    /// The form of the output
    #[arg(long, help_heading = "Output")]
    format: Option<Format>,
    /// The same as --format terse
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Show what tests print as they print it
    #[arg(long, visible_alias = "nocapture", help_heading = "Output")]
    no_capture: bool,
    /// No capture; twice for libbpf's debug messages; three times for the verifier's full log
    #[arg(short, long, action = ArgAction::Count, help_heading = "Output")]
    pub verbose: u8,
    /// Show what the tests that passed printed, too
    #[arg(long, help_heading = "Output")]
    pub show_output: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", help_heading = "Output")]
    pub color: Option<libtest_mimic::ColorSetting>,
    /// Write results.json, junit.xml and results.ktap here [env: KERNBED_REPORT_DIR]
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub report_dir: Option<PathBuf>,
    /// Write the JSON summary of test_progs
    #[arg(short = 'J', long, value_name = "FILE", help_heading = "Output")]
    pub json_summary: Option<PathBuf>,

    #[command(flatten)]
    pub vm: VmFlags,
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Args {
    /// The command line, on top of `KERNBED_ARGS` and the variables that stand for single flags.
    pub fn from_environment(command_line: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let invalid = |message: &str| TestBinary::command().error(ErrorKind::InvalidValue, message);
        let is_on = |name| match variable(name).unwrap_or_default().to_str().map(str::trim) {
            Some("" | "0" | "false") => Ok(false),
            Some("1" | "true") => Ok(true),
            _ => Err(invalid(&format!("{name} must be 1 or 0"))),
        };
        let mut given = command_line.into_iter();
        let mut words: Vec<_> = given.next().into_iter().collect();
        for (name, flag) in [("KERNBED_REPORT_DIR", "--report-dir="), ("RUST_TEST_THREADS", "--jobs=")] {
            words.extend(variable(name).map(|value| OsString::from_iter([flag.into(), value])));
        }
        let extra = shlex::split(&variable("KERNBED_ARGS").unwrap_or_default().to_string_lossy());
        let extra = extra.ok_or_else(|| invalid("KERNBED_ARGS has a quote that is not closed"))?;
        let overridden = TestBinary::try_parse_from([String::new()].iter().chain(&extra))
            .map_or(0, |parsed| parsed.args.vm.kernel.len());
        // A bare -j there must not take the first word of the command line for its number.
        words.extend(extra.into_iter().map(OsString::from).chain(["--test".into()]).chain(given));

        let TestBinary { libtest, args } = TestBinary::try_parse_from(words)?;
        if args.vm.kernel.len() > overridden + 1 {
            return Err(invalid("-k is given twice, and a run has one kernel; `kernbed gate` takes several"));
        }
        let mut args = Self { libtest, ..args };
        args.no_capture |= variable("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
        if is_on("KERNBED_NO_VM")? && args.vm.kernel.is_empty() && !args.no_vm {
            if variable("KERNBED_KERNEL").is_some() {
                return Err(invalid("KERNBED_NO_VM and KERNBED_KERNEL ask for different kernels; unset one"));
            }
            args.no_vm = true;
        }
        Ok(args)
    }

    /// The `flags` of a suite in the settings, whose paths start at `dir`.
    pub fn of_suite(flags: &[String], dir: &Path) -> Result<Self> {
        let words = std::iter::once("flags").chain(flags.iter().map(String::as_str));
        let TestBinary { libtest, args } = TestBinary::try_parse_from(words).map_err(Self::wrong_flags)?;
        Ok(Self { libtest, ..args }.relative_to(dir))
    }

    /// The error for a suite's `flags` that clap has refused.
    pub fn wrong_flags(error: clap::Error) -> Error {
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Error::usage("the suite's flags are wrong")
            .detail(cause)
            .help("`cargo test -- --help` lists the runner's")
    }

    /// The same flags, as if they had been typed in `dir`.
    pub fn relative_to(mut self, dir: &Path) -> Self {
        let lists = [&mut self.name, &mut self.name_blacklist, &mut self.allow, &mut self.deny];
        for list in lists.into_iter().flatten() {
            if let Some(file) = list.strip_prefix('@') {
                *list = format!("@{}", dir.join(file).display());
            }
        }
        self.vm = self.vm.relative_to(dir);
        self
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.quiet { Format::Terse } else { Format::Pretty })
    }

    pub fn captures(&self) -> bool {
        !self.no_capture && self.verbose == 0
    }

    /// In one of our guests the kernel has been chosen, unless the user names another.
    pub fn in_vm(&self) -> bool {
        !self.no_vm && (!self.vm.kernel.is_empty() || !Path::new(GUEST_MARKER).exists())
    }

    pub fn only_lists(&self) -> bool {
        self.list || self.list_names || self.count || self.libtest.list_requirements
    }

    /// The flags of `test_progs` again, as they were given.
    pub fn selection_words(&self) -> impl Iterator<Item = String> {
        let lists = [
            ("-t", &self.name),
            ("-b", &self.name_blacklist),
            ("-a", &self.allow),
            ("-d", &self.deny),
            ("-n", &self.num),
        ];
        lists
            .into_iter()
            .flat_map(|(flag, values)| values.iter().flat_map(move |value| [flag.to_owned(), value.clone()]))
    }

    pub(crate) fn filters(&self) -> Filters {
        let Libtest { filters, skip, exact, ignored, include_ignored, bench, .. } = self.libtest.clone();
        let ignored = match (ignored, include_ignored) {
            (true, _) => Ignored::OnlyThose,
            (false, true) => Ignored::AlsoRun,
            (false, false) => Ignored::Listed,
        };
        Filters { names: filters, skip, exact, ignored, only_benchmarks: bench }
    }

    /// What these flags, and `settings` where they are silent, ask of a run.
    pub fn options(&self, settings: &TestSettings, under_nextest: bool) -> Result<Options> {
        let mut expected_to_pass = Selection::default();
        add_lists(&mut expected_to_pass, false, Mode::Glob, &self.known_failure)?;
        let random_seed = || RandomState::new().hash_one(0) % 1_000_000_000;
        Ok(Options {
            selection: self.selection()?,
            filters: self.filters(),
            expected_to_pass,
            shard: self.shard,
            repeat: self.repeat,
            shuffle_seed: self.shuffle_seed.or_else(|| self.shuffle.then(random_seed)),
            place: match (self.in_vm(), self.vm.gdb) {
                (false, _) => Place::ThisKernel,
                (true, false) => Place::Vm,
                (true, true) => Place::DebuggedVm,
            },
            jobs: match (self.jobs, settings.jobs) {
                (Some(Some(count)), _) | (None, Some(count)) => Jobs::Exactly(count),
                (Some(None), _) => Jobs::AsManyAsSuit,
                (None, None) => Jobs::Default,
            },
            timeout: self.timeout.or(settings.timeout).unwrap_or(Duration::from_secs(120)),
            seats: Default::default(),
            settle: self.settle.or(settings.settle).unwrap_or(Duration::from_millis(100)),
            retries: self.retries.or(settings.retries).unwrap_or(0),
            fail_fast: self.fail_fast,
            skips: match (self.no_skips, under_nextest) {
                (true, _) => Skips::Forbidden,
                (false, true) => {
                    Skips::OnlyThese([&self.libtest.allow_skip[..], &settings.allow_skips].concat())
                }
                (false, false) => Skips::Allowed,
            },
            sets_aside_unselected: false,
            under_nextest,
            captures: self.captures(),
            verbosity: self.verbose,
            rerun: None,
        })
    }

    /// What the flags of `test_progs` select.
    pub fn selection(&self) -> Result<Selection> {
        let mut selection = Selection::default();
        for (lists, allows, mode) in [
            (&self.name, true, Mode::Substring),
            (&self.name_blacklist, false, Mode::Substring),
            (&self.allow, true, Mode::Glob),
            (&self.deny, false, Mode::Glob),
        ] {
            add_lists(&mut selection, allows, mode, lists)?;
        }
        self.num.iter().try_for_each(|numbers| selection.add_numbers(numbers)).map_err(Error::usage)?;
        Ok(selection)
    }
}
