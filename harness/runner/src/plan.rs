//! What to run, and in which order.

use std::sync::Arc;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_results::{Evidence, Run, Selection, Shard, Status, SubtestFilter, Test};
use kernbed_vm::Vm;

use crate::error::RunError;
use crate::options::{Filters, Ignored, Jobs, Options, Place};
use crate::seats::guests_that_fit_in_memory;
use crate::suite::Suite;

const MAX_RUNS: usize = 1_000_000;

/// One run of one test.
#[derive(Clone)]
pub struct Job {
    /// Its place in the plan.
    pub index: usize,
    pub test: Arc<TestInfo>,
    pub number: u32,
    pub subtests: SubtestFilter,
    /// Why it is listed and not run. The reason may be empty.
    pub ignored: Option<String>,
}

impl Job {
    pub fn blank_test(&self) -> Test {
        Test { name: self.test.name.clone(), number: self.number, ..Test::default() }
    }

    pub fn blank_evidence(&self) -> Evidence {
        Evidence::new(&self.test.name, self.number)
    }
}

/// A job for every test of `suite`, in the order that gives them their numbers.
pub fn list(suite: &Suite, vm: &Vm) -> Result<Vec<Job>> {
    let mut tests = suite.adapter.list(suite, vm)?;
    tests.sort_by(|a, b| (&a.name, &a.module).cmp(&(&b.name, &b.module)));
    if let Some([first, second]) = tests.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(Error::usage(format_args!("two tests are called {}", first.name))
            .detail(format_args!("in {} and in {}", first.module, second.module))
            .help("a test is known by the name of its function or its BPF file alone, so rename one"));
    }
    let job = |(index, test): (usize, Arc<TestInfo>)| Job {
        index,
        number: index as u32 + 1,
        subtests: SubtestFilter::default(),
        ignored: test.ignored.clone(),
        test,
    };
    Ok(tests.into_iter().enumerate().map(job).collect())
}

/// Those of `all` that both the lists and libtest's filters leave.
pub fn select(all: &[Job], selection: &Selection, filters: &Filters) -> Result<Vec<Job>, RunError> {
    let by_lists =
        |job: &Job| Some(Job { subtests: selection.select(&job.test.name, job.number)?, ..job.clone() });
    let mut jobs: Vec<_> = all.iter().filter_map(by_lists).collect();
    if jobs.is_empty() && selection.is_given() {
        let stale = selection.stale(all.iter().map(|job| (&job.test.name[..], job.number, None)));
        let error = Error::usage("the selection leaves no test to run")
            .details(stale.iter().take(10).map(|entry| format!("{entry} matches no test")))
            .help("-l lists the names; -t matches part of one, and -a the whole");
        return Err(RunError::NothingSelected(error));
    }
    jobs.retain(|job| passes_filters(&job.test, filters));
    for job in &mut jobs {
        if filters.only_benchmarks {
            job.ignored = Some("not a benchmark".into());
        } else if filters.ignored != Ignored::Listed {
            job.ignored = None;
        }
    }
    Ok(jobs)
}

fn passes_filters(test: &TestInfo, filters: &Filters) -> bool {
    let matches = |filter: &String| {
        // An IDE names a test by its path, without the crate.
        let path;
        let name = if filter.contains("::") && !test.module.is_empty() {
            path = format!("{}::{}", test.module, test.name);
            path.split_once("::").map_or("", |(_crate, rest)| rest)
        } else {
            &test.name
        };
        if filters.exact { name == filter } else { name.contains(filter) }
    };
    let is_named = filters.names.is_empty() || filters.names.iter().any(matches);
    let suits_ignored = test.ignored.is_some() || filters.ignored != Ignored::OnlyThose;
    is_named && suits_ignored && !filters.skip.iter().any(matches)
}

pub struct Plan {
    pub(crate) suite: Suite,
    pub(crate) options: Options,
    pub(crate) vm: Vm,
    /// Every test of the suite, whether or not it is selected.
    pub(crate) all: Vec<Job>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) filtered_out: usize,
    shard: Option<Shard>,
}

impl Plan {
    pub fn new(suite: Suite, options: Options, mut vm: Vm) -> Result<Self, RunError> {
        suite.agent.add_requirements(&mut vm.kernel.recipe);
        let vm = suite.adapter.equip(&suite, vm)?;
        let all = list(&suite, &vm)?;
        if let Some(error) = suite.adapter.why_empty().filter(|_| all.is_empty()) {
            return Err(error.into());
        }
        // Which tests such a program has is known only once it has run, so the lists apply afterwards.
        let no_lists = Selection::default();
        let selection = if suite.adapter.reports_tests() { &no_lists } else { &options.selection };
        let mut selected = select(&all, selection, &options.filters)?;
        let Filters { names, skip, only_benchmarks, .. } = &options.filters;
        let by_lists_alone = selection.is_given() && names.is_empty() && skip.is_empty() && !only_benchmarks;
        if by_lists_alone && selected.iter().all(|job| job.ignored.is_some()) {
            let error = Error::usage("the selection leaves no test to run");
            return Err(RunError::NothingSelected(error.help("--include-ignored runs ignored tests too")));
        }
        let shard = options.shard.map(|(index, count)| take_shard(&mut selected, index, count));

        let rounds = options.repeat.map_or(1, |rounds| rounds.get() as usize);
        if selected.len().saturating_mul(rounds) > MAX_RUNS {
            let error = Error::usage("that is more than the limit of 1,000,000 runs of tests");
            return Err(error.help("lower --repeat").into());
        }
        let mut jobs = Vec::with_capacity(selected.len() * rounds);
        for _ in 0..rounds {
            jobs.extend_from_slice(&selected);
        }
        if let Some(seed) = options.shuffle_seed {
            shuffle(&mut jobs, seed);
        }
        for (index, job) in jobs.iter_mut().enumerate() {
            job.index = index;
        }
        let plan = Self { filtered_out: all.len() - selected.len(), suite, options, vm, all, jobs, shard };
        let count = plan.runnable().count();
        if plan.options.place == Place::DebuggedVm && count != 1 {
            let error = Error::usage(format_args!("--gdb is for one test, and {count} are selected"));
            return Err(error.help("add `-a NAME`").into());
        }
        Ok(plan)
    }

    pub(crate) fn runnable(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.ignored.is_none())
    }

    pub(crate) fn in_vm(&self) -> bool {
        self.options.place != Place::ThisKernel
    }

    /// The run before anything has happened.
    pub(crate) fn blank_run(&self) -> Run {
        let blank = |job: &Job| {
            let reason = match job.ignored.as_deref() {
                None => return job.blank_test(),
                Some("") => "ignored".into(),
                Some(why) => format!("ignored: {why}"),
            };
            Test { status: Status::Skip, reason: Some(reason), ..job.blank_test() }
        };
        Run {
            shuffle_seed: self.options.shuffle_seed,
            shard: self.shard.clone(),
            tests: self.jobs.iter().map(blank).collect(),
            ..self.suite.empty_run()
        }
    }

    /// How many tests may run side by side, where each guest keeps `cores_each` of the host's cores busy.
    pub(crate) fn seats(&self, cores_each: usize) -> usize {
        let wanted = match self.options.jobs {
            _ if self.in_vm() && self.vm.writes_to_an_image() => 1,
            Jobs::Exactly(count) => count.get(),
            // Uncaptured output would be mixed up, and in one kernel so would the blame for a fault.
            Jobs::Default if !self.options.captures || !self.in_vm() => 1,
            Jobs::Default | Jobs::AsManyAsSuit => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                if self.in_vm() { guests_that_fit_in_memory(&self.vm).min(cores / cores_each) } else { cores }
            }
        };
        wanted.max(1)
    }

    /// Whether one more guest may start while `seats` others run tests.
    pub(crate) fn has_room_for_a_spare(&self, seats: usize) -> bool {
        self.options.place == Place::Vm && self.vm.is_sealed() && guests_that_fit_in_memory(&self.vm) > seats
    }

    pub(crate) fn time_limit(&self, job: &Job) -> Option<Duration> {
        if self.options.timeout.is_zero() || self.options.place == Place::DebuggedVm {
            return None;
        }
        Some(job.test.timeout_secs.map_or(self.options.timeout, Duration::from_secs))
    }
}

/// Keeps every `count`th job, starting with the `index`th.
fn take_shard(jobs: &mut Vec<Job>, index: u32, count: u32) -> Shard {
    let mut places = (1..=count).cycle();
    let others = jobs.extract_if(.., |_| places.next() != Some(index));
    Shard { index, count, elsewhere: others.map(|job| job.test.name.clone()).collect() }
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
