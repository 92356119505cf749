//! What to run, in which order, and under which rules.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use kernbed_results::{Pattern, Run, Selection, Shard, Status, SubtestFilter, Test};
use kernbed_vm::{Error, Result};

use super::args::Args;
use super::nextest;
use crate::registry::{Selftest, Suite};
use crate::settings::Settings;

const MAX_RUNS: usize = 1_000_000;

/// One run of one test.
#[derive(Clone)]
pub struct Job {
    /// Its place in the plan.
    pub index: usize,
    pub test: &'static Selftest,
    pub number: u32,
    pub subtests: SubtestFilter,
    /// Why it is listed and not run.
    pub ignored: Option<&'static str>,
}

impl Job {
    pub fn blank(&self) -> Test {
        Test { name: self.test.name.into(), number: self.number, ..Test::default() }
    }
}

/// Every test, in the order that gives them their numbers.
pub fn all_tests(suite: &Suite) -> Result<Vec<Job>> {
    let mut tests = suite.tests.to_vec();
    tests.sort_by_key(|test| (test.name, test.module));
    if let Some([first, second]) = tests.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(Error::usage(format_args!("two tests are called {}", first.name))
            .detail(format_args!("in {} and in {}", first.module, second.module))
            .help("a test is known by the name of its function or its BPF file alone, so rename one"));
    }
    let job = |(index, test): (usize, &'static Selftest)| Job {
        index,
        test,
        number: index as u32 + 1,
        subtests: SubtestFilter::default(),
        ignored: test.ignored,
    };
    Ok(tests.into_iter().enumerate().map(job).collect())
}

/// The tests that both dialects of flags leave.
pub fn select(suite: &Suite, args: &Args, selection: &Selection) -> Result<Vec<Job>> {
    let mut jobs = all_tests(suite)?;
    jobs.retain_mut(|job| {
        selection.select(job.test.name, job.number).map(|subtests| job.subtests = subtests).is_some()
    });
    if jobs.is_empty() && selection.is_given() {
        let all = all_tests(suite)?;
        let stale = selection.stale(all.iter().map(|job| (job.test.name, job.number, None)));
        let error = stale
            .iter()
            .take(10)
            .fold(Error::usage("the selection leaves no test to run"), |error, entry| {
                error.detail(format_args!("{entry} matches no test"))
            });
        return Err(error.help("-l lists the names; -t matches part of one, and -a the whole"));
    }
    let args = &args.libtest;
    jobs.retain_mut(|job| {
        let test = job.test;
        // An IDE names a test by its path.
        let path = format!("{}::{}", test.module, test.name);
        let path = path.split_once("::").map_or("", |(_crate, rest)| rest);
        let matches = |filter: &String| match if filter.contains("::") { path } else { test.name } {
            name if args.exact => name == filter,
            name => name.contains(filter),
        };
        job.ignored = job.ignored.filter(|_| !args.ignored && !args.include_ignored);
        job.ignored = if args.bench { Some("not a benchmark") } else { job.ignored };
        (args.filters.is_empty() || args.filters.iter().any(matches))
            && !args.skip.iter().any(matches)
            && (test.ignored.is_some() || !args.ignored)
    });
    Ok(jobs)
}

pub struct Plan {
    pub suite: Suite,
    pub args: Args,
    pub settings: Settings,
    pub selection: Selection,
    expected_to_pass: Selection,
    shard: Option<Shard>,
    /// Where tests run.
    pub folder: PathBuf,
    pub jobs: Vec<Job>,
    pub filtered_out: usize,
    pub seed: Option<u64>,
    pub in_vm: bool,
    /// What ended the run early, once something has.
    pub cut_short: OnceLock<Error>,
    /// How many tests run at once, when that has been decided.
    pub side_by_side: OnceLock<usize>,
}

impl Plan {
    pub fn new(suite: Suite, args: Args, folder: PathBuf) -> Result<Self> {
        let mut settings = Settings::load(&args.vm, &folder)?;
        suite.add_requirements(&mut settings.vm.recipe);
        let selection = args.selection()?;
        let mut selected = select(&suite, &args, &selection)?;
        if suite.tests.is_empty() && suite.command.is_empty() {
            return Err(Error::usage("this binary has no #[selftest]")
                .help("does its main file include the tests.rs that kernbed_build::tests writes?"));
        }
        let by_lists_alone = selection.is_given()
            && args.libtest.filters.is_empty()
            && args.libtest.skip.is_empty()
            && !args.libtest.bench;
        if by_lists_alone && selected.iter().all(|job| job.ignored.is_some()) {
            return Err(Error::usage("the selection leaves no test to run")
                .help("--include-ignored runs ignored tests too"));
        }
        let shard = args.shard.map(|(index, count)| {
            let mut places = (1..=count).cycle();
            let elsewhere = selected
                .extract_if(.., |_| places.next() != Some(index))
                .map(|job| job.test.name.to_owned())
                .collect();
            Shard { index, count, elsewhere }
        });
        let rounds = args.repeat.map_or(1, |rounds| rounds.get() as usize);
        if selected.len().saturating_mul(rounds) > MAX_RUNS {
            return Err(
                Error::usage("that is more than the limit of 1,000,000 runs of tests").help("lower --repeat")
            );
        }
        let mut jobs: Vec<_> = selected.iter().cycle().take(selected.len() * rounds).cloned().collect();
        let seed = args
            .shuffle_seed
            .or_else(|| args.shuffle.then(|| RandomState::new().hash_one(0) % 1_000_000_000));
        seed.into_iter().for_each(|seed| shuffle(&mut jobs, seed));
        jobs.iter_mut().enumerate().for_each(|(index, job)| job.index = index);
        let (in_vm, filtered_out) = (args.in_vm(), suite.tests.len() - selected.len());
        let (expected_to_pass, cut_short) = (args.expected_to_pass()?, OnceLock::new());
        let plan = Self {
            suite,
            args,
            settings,
            selection,
            expected_to_pass,
            shard,
            folder,
            jobs,
            filtered_out,
            seed,
            in_vm,
            cut_short,
            side_by_side: OnceLock::new(),
        };
        match plan.runnable().count() {
            count if count != 1 && plan.args.vm.gdb => {
                Err(Error::usage(format_args!("--gdb is for one test, and {count} are selected"))
                    .help("add `-a NAME`"))
            }
            _ => Ok(plan),
        }
    }

    pub fn runnable(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.ignored.is_none())
    }

    /// The run before anything has happened.
    pub fn blank_run(&self) -> Run {
        let blank = |job: &Job| match job.ignored {
            Some("") => Test { status: Status::Skip, reason: Some("ignored".into()), ..job.blank() },
            Some(why) => {
                Test { status: Status::Skip, reason: Some(format!("ignored: {why}")), ..job.blank() }
            }
            None => job.blank(),
        };
        Run {
            shuffle_seed: self.seed,
            shard: self.shard.clone(),
            tests: self.jobs.iter().map(blank).collect(),
            ..self.suite.empty_run()
        }
    }

    /// How many tests run side by side.
    pub fn workers(&self, cores_each: usize) -> usize {
        let suited = || {
            let mib = self.settings.vm.footprint_mib();
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
            let free_kib = memory.lines().find_map(|line| {
                line.strip_prefix("MemAvailable:")?.trim_end_matches("kB").trim().parse().ok()
            });
            let fit = (free_kib.unwrap_or(0u64) / 1024 / mib.max(1)) as usize;
            if self.in_vm { fit.min(cores / cores_each) } else { cores }
        };
        let wanted = match (self.args.jobs, self.settings.tests.jobs) {
            (Some(Some(count)), _) | (None, Some(count)) => count.get(),
            // Uncaptured output would be mixed up, and in one kernel so would the blame for a fault.
            (None, None) if !self.args.captures() || !self.in_vm => 1,
            _ => suited(),
        };
        wanted.clamp(1, self.runnable().count().max(1))
    }

    pub fn timeout(&self, job: &Job) -> Option<Duration> {
        let general = self.args.timeout.or(self.settings.tests.timeout).unwrap_or(Duration::from_secs(120));
        Some(job.test.timeout_secs.map_or(general, Duration::from_secs))
            .filter(|_| !general.is_zero() && !self.args.vm.gdb)
    }

    pub fn settle(&self) -> Duration {
        self.args.settle.or(self.settings.tests.settle).unwrap_or(Duration::from_millis(100))
    }

    pub fn retries(&self) -> u32 {
        self.args.retries.unwrap_or(self.settings.retries())
    }

    /// Whether a failure is one that was foreseen, so that a retry could tell nothing.
    pub fn is_known_failure(&self, test: &Test) -> bool {
        let mut failed = test.subtests.iter().filter(|subtest| subtest.status.is_failure());
        !self.expected_to_pass.includes(&test.name, None)
            || test.only_subtests_failed
                && failed.all(|subtest| !self.expected_to_pass.includes(&test.name, Some(&subtest.name)))
    }

    /// Turns the skips that may not pass for one into failures.
    pub fn judge_skips(&self, test: &mut Test) {
        let reason = |reason: &Option<String>| reason.clone().unwrap_or_default();
        if self.args.no_skips {
            let mut skipped: Vec<_> =
                test.subtests.iter_mut().filter(|subtest| subtest.status == Status::Skip).collect();
            skipped.iter_mut().for_each(|subtest| subtest.status = Status::Fail);
            let inner = skipped
                .first()
                .map(|subtest| format!("subtest {} skipped: {}", subtest.name, reason(&subtest.reason)));
            if let Some(what) =
                inner.or((test.status == Status::Skip).then(|| format!("skipped: {}", reason(&test.reason))))
            {
                test.fail(format!("{what} (--no-skips forbids that)"));
            }
        }
        let mut allowed = self.args.libtest.allow_skip.iter().chain(&self.settings.tests.allow_skips);
        if test.status == Status::Skip
            && nextest::is_active()
            && !allowed.any(|glob| Pattern::glob(glob.trim()).matches(&test.name, 0))
        {
            test.fail(format!(
                "skipped: {} (nextest would show that as a pass; to accept it, add \"{}\" to tests.allow-skips in kernbed.toml)",
                reason(&test.reason),
                test.name
            ));
        }
    }
}

/// Fisher and Yates's shuffle over SplitMix64, our own so that a seed gives one order in every release.
fn shuffle<T>(items: &mut [T], mut state: u64) {
    for last in (1..items.len()).rev() {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        items.swap(last, ((mixed ^ (mixed >> 31)) % (last as u64 + 1)) as usize);
    }
}
