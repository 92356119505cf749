//! What to run, and in which order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_protocol::Injection;
use kernbed_protocol::note::TestInfo;
use kernbed_results::gate::EntryKind;
use kernbed_results::text::did_you_mean;
use kernbed_results::{
    Abort, Event, Evidence, Planned, PlannedTest, Selection, Status, SubtestFilter, TOGETHER,
};
use kernbed_vm::Vm;

use crate::agent_file::AgentFile;
use crate::causes::to_reported_fault;
use crate::flags::Filters;
use crate::options::{Options, Purpose};
use crate::seats::guests_that_fit_in_memory;
use crate::settings::Policy;
use crate::suite::{Failing, Listing, Place, Suite, TestList, Together};

const MAX_RUNS: usize = 1_000_000;

/// One run of one test.
#[derive(Clone)]
pub struct Job {
    /// Its place in the plan.
    pub index: usize,
    pub test: Arc<TestInfo>,
    pub number: u32,
    /// Its place in the suite's own list.
    pub listed_at: usize,
    pub subtests: SubtestFilter,
    /// Why it is listed and not run. The reason may be empty.
    pub ignored: Option<String>,
    pub injection: Option<Injection>,
}

impl Job {
    /// For what is no test of the plan.
    pub fn standing_for(test: TestInfo) -> Self {
        let (index, number, listed_at, subtests, ignored) = Default::default();
        Self { index, test: test.into(), number, listed_at, subtests, ignored, injection: None }
    }

    fn as_planned(&self) -> PlannedTest {
        PlannedTest { name: self.test.name.clone(), number: self.number, ignored: self.ignored.clone() }
    }

    pub fn blank_evidence(&self) -> Evidence {
        Evidence::new(&self.test.name, self.number)
    }
}

/// A job for every test of `suite`, in the order that gives them their numbers.
pub fn list(suite: &Suite, vm: &Vm) -> Result<Vec<Job>> {
    number(suite.adapter.list(&mut Listing { suite, vm, faults: Vec::new() })?)
}

fn number(tests: TestList) -> Result<Vec<Job>> {
    let mut tests: Vec<_> = tests.into_iter().enumerate().collect();
    tests.sort_by(|(_, a), (_, b)| (&a.name, &a.module).cmp(&(&b.name, &b.module)));
    if let Some([(_, first), (_, second)]) = tests.windows(2).find(|pair| pair[0].1.name == pair[1].1.name) {
        let error = Error::usage(format_args!("two tests are called {}", first.name));
        return Err(match first.module.is_empty() {
            true => error.help("rename one; in the name of a file's test, a dot stands for a slash too"),
            false => error
                .detail(format_args!("in {} and in {}", first.module, second.module))
                .help("a test is known by the name of its function or its BPF file alone, so rename one"),
        });
    }
    let job = |(index, (listed_at, test)): (usize, (usize, Arc<TestInfo>))| Job {
        index,
        listed_at,
        number: index as u32 + 1,
        subtests: SubtestFilter::default(),
        ignored: test.ignored.clone(),
        injection: None,
        test,
    };
    Ok(tests.into_iter().enumerate().map(job).collect())
}

/// Those of `all` that both the lists and libtest's filters leave.
pub fn select(all: &[Job], selection: &Selection, filters: &Filters) -> Result<Vec<Job>, Abort> {
    let by_lists =
        |job: &Job| Some(Job { subtests: selection.select(&job.test.name, job.number)?, ..job.clone() });
    let mut jobs: Vec<_> = all.iter().filter_map(by_lists).collect();
    if jobs.is_empty() && selection.is_given() {
        let stale = selection.stale(all.iter().map(|job| (&job.test.name[..], job.number, None)));
        let near = selection.near_misses(all.iter().map(|job| &job.test.name[..]));
        let error = Error::usage("the selection leaves no test to run")
            .details(stale.iter().take(10).map(|entry| format!("{entry} matches no test")))
            .details(near.iter().map(|(_, name)| did_you_mean(name)))
            .help("-l lists the names; -t matches part of one, and -a the whole");
        return Err(Abort::NothingSelected(error));
    }
    jobs.retain(|job| filters.pass(&job.test));
    for job in &mut jobs {
        job.ignored = filters.why_ignored(&job.test);
    }
    Ok(jobs)
}

pub struct Plan {
    pub suite: Suite,
    /// What runs each test in a guest.
    pub agent: Arc<AgentFile>,
    pub options: Options,
    pub vm: Vm,
    /// Every test of the suite, whether or not it is selected.
    pub all: Vec<Job>,
    pub jobs: Vec<Job>,
    /// Those that are left to other shards.
    pub elsewhere: Vec<Job>,
}

impl Plan {
    /// `emit` is told of it.
    pub fn new(
        suite: Suite,
        agent: Arc<AgentFile>,
        options: Options,
        vm: Vm,
        emit: &dyn Fn(Event) -> bool,
    ) -> Result<Self, Abort> {
        let Options { filters, policy, .. } = &options;
        let mut listing = Listing { suite: &suite, vm: &vm, faults: Vec::new() };
        let all = number(suite.adapter.list(&mut listing)?)?;
        let faults = listing.faults.iter().map(to_reported_fault).collect();
        if let Some(error) = suite.adapter.why_empty().filter(|_| all.is_empty()) {
            return Err(error.into());
        }
        // Which tests such a program has is known only once it has run, so the lists apply afterwards.
        let no_lists = Selection::default();
        let selection = if suite.adapter.reports_tests() { &no_lists } else { &options.selection };
        for (entry, name) in selection.near_misses(all.iter().map(|job| &job.test.name[..])) {
            emit(Event::NearMiss { entry, name });
        }
        let mut selected = select(&all, selection, filters)?;
        // libtest lets its filters match nothing, which Cargo needs where there are several test binaries.
        let must_leave_a_test = match options.purpose {
            Purpose::Show => selection.is_given() && !filters.are_given(),
            _ => selection.is_given() || filters.are_given() || filters.run_ignored_tests(),
        };
        if must_leave_a_test && selected.iter().all(|job| job.ignored.is_some()) {
            let help = if selected.is_empty() {
                format!("correct the filters: {}", filters.names.join(" "))
            } else {
                "--include-ignored runs ignored tests too".into()
            };
            return Err(Abort::NothingSelected(
                Error::usage("the selection leaves no test to run").help(help),
            ));
        }
        let elsewhere = policy.shard.map(|shard| take_shard(&mut selected, &suite, &options, shard));
        let elsewhere = elsewhere.unwrap_or_default();

        let rounds = policy.repeat.map_or(1, |rounds| rounds.get() as usize);
        if selected.len().saturating_mul(rounds) > MAX_RUNS {
            let error = Error::usage("that is more than the limit of 1,000,000 runs of tests");
            return Err(error.help("lower --repeat").into());
        }
        let mut jobs = Vec::with_capacity(selected.len() * rounds);
        for _ in 0..rounds {
            jobs.extend_from_slice(&selected);
        }
        let random_seed = || RandomState::new().hash_one(0) % 1_000_000_000;
        let shuffle_seed = policy.shuffle_seed.or_else(|| policy.shuffle.then(random_seed));
        if let Some(seed) = shuffle_seed {
            shuffle(&mut jobs, seed);
        }
        for (index, job) in jobs.iter_mut().enumerate() {
            job.index = index;
        }
        let planned = Planned {
            tests: jobs.iter().map(Job::as_planned).collect(),
            filtered_out: all.len() - selected.len(),
            elsewhere: elsewhere.iter().map(|job| job.test.name.clone()).collect(),
            shuffle_seed,
            faults,
            shows_output: policy.show_output && policy.captures(),
        };
        let plan = Self { suite, agent, options, vm, all, jobs, elsewhere };
        let count = plan.runnable().count();
        if plan.options.place == Place::DebuggedVm && count != 1 {
            let error = Error::usage(format_args!("--gdb is for one test, and {count} are selected"));
            return Err(error.help("add `-a NAME`").into());
        }
        emit(Event::Planned(planned.into()));
        Ok(plan)
    }

    pub fn runnable(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.ignored.is_none())
    }

    /// Whether the later of two may build on the earlier.
    pub fn are_of_one_group(&self, one: &Job, other: &Job) -> bool {
        let [one, other] = [one, other].map(|job| self.suite.adapter.group_of(&job.test));
        one.is_some() && one == other
    }

    pub fn must_run_together(&self) -> bool {
        !matches!(way_together(&self.suite, &self.options), Together::Never)
    }

    /// Whether the tests are best run as their own runner runs them, in one kernel and in its order. They have to run so
    /// anyway, and any run beside that could only add to the time.
    pub fn is_one_run(&self) -> bool {
        let Policy { repeat, shard, jobs, shell_on_failure, .. } = self.options.policy;
        let is_as_its_runner = matches!(
            way_together(&self.suite, &self.options),
            Together::OneByOne | Together::InOneProcess(_)
        );
        let is_reordered = self.options.policy.shuffles() || repeat.is_some();
        let is_spread = shard.is_some() || jobs.is_some_and(|jobs| jobs.is_none_or(|count| count.get() > 1));
        is_as_its_runner && !is_reordered && !is_spread && !shell_on_failure
    }

    /// Whether any part of `job` is.
    pub fn is_known_to_fail(&self, job: &Job) -> bool {
        self.options.expected.expectations.has_within(EntryKind::Fail, &self.suite.name, &job.test.name)
    }

    /// Whether the baseline has `job` hang or crash, which would end the run of any others with it.
    pub fn is_known_to_end_its_guest(&self, job: &Job) -> bool {
        let before = self
            .options
            .expected
            .baseline
            .as_ref()
            .and_then(|it| it.status_of(&self.suite.name, &job.test.name));
        self.is_known_to_fail(job) && matches!(before, Some(Status::Timeout | Status::Crash))
    }

    /// Whether its own runner gives each test a process.
    pub fn has_a_process_for_each_test(&self) -> bool {
        matches!(way_together(&self.suite, &self.options), Together::OneByOne)
    }

    pub fn is_in_a_group(&self, job: &Job) -> bool {
        self.suite.adapter.group_of(&job.test).is_some()
    }

    pub fn in_vm(&self) -> bool {
        self.options.place != Place::ThisKernel
    }

    /// How many tests may run side by side, where each guest keeps `cores_each` of the host's cores busy.
    pub fn seats(&self, cores_each: usize) -> usize {
        let wanted = match self.options.policy.jobs {
            _ if self.in_vm() && self.vm.writes_to_an_image() => 1,
            Some(Some(count)) => count.get(),
            // Uncaptured output would be mixed up, and in one kernel so would the blame for a fault.
            None if !self.options.policy.captures() || !self.in_vm() => 1,
            None | Some(None) => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                if self.in_vm() { guests_that_fit_in_memory(&self.vm).min(cores / cores_each) } else { cores }
            }
        };
        wanted.max(1)
    }

    /// Whether one more guest may start while `seats` others run tests.
    pub fn has_room_for_a_spare(&self, seats: usize) -> bool {
        self.options.place == Place::Vm && self.vm.is_sealed() && guests_that_fit_in_memory(&self.vm) > seats
    }

    pub fn time_limit(&self, job: &Job) -> Option<Duration> {
        if self.options.policy.timeout().is_zero() || self.options.place == Place::DebuggedVm {
            return None;
        }
        Some(job.test.timeout_secs.map_or(self.options.policy.timeout(), Duration::from_secs))
    }
}

/// How the tests of `suite` have to have shared a kernel before it can pass.
fn way_together(suite: &Suite, options: &Options) -> Together {
    let is_wanted = options.purpose == Purpose::Judge && !options.selection.denies(TOGETHER);
    if is_wanted { suite.adapter.together(&[], &Failing::new()) } else { Together::Never }
}

/// Keeps the jobs of the shard `index` of `count`, and returns the others. The longest job, or group of jobs, goes first,
/// and each to the shard that has least so far.
fn take_shard(jobs: &mut Vec<Job>, suite: &Suite, options: &Options, (index, count): (u32, u32)) -> Vec<Job> {
    let first_of_group =
        |firsts: &mut HashMap<String, u32>, job: &Job| match suite.adapter.group_of(&job.test) {
            Some(group) => *firsts.entry(group.into()).or_insert(job.number),
            None => job.number,
        };
    let (mut firsts, mut seconds) = (HashMap::new(), BTreeMap::<u32, u64>::new());
    for job in jobs.iter() {
        *seconds.entry(first_of_group(&mut firsts, job)).or_default() +=
            options.expected.times.seconds(&suite.name, &job.test.name);
    }
    let mut longest_first = Vec::from_iter(seconds);
    longest_first.sort_by_key(|(_, seconds)| Reverse(*seconds));
    // The first shard runs the slow tests of all once more, together.
    let runs_again = !matches!(way_together(suite, options), Together::Never);
    let of_all = jobs.iter().map(|job| options.expected.times.seconds(&suite.name, &job.test.name));
    let together: u64 = of_all.filter(|seconds| runs_again && *seconds > 1).sum();
    let at_first = |shard| (if shard == 1 { together } else { 0 }, shard);
    let mut loads = BTreeSet::from_iter((1..=count).take(longest_first.len() + 1).map(at_first));
    let mut own = HashSet::new();
    for (first, seconds) in longest_first {
        let (load, shard) = loads.pop_first().unwrap_or_default();
        loads.insert((load + seconds, shard));
        own.extend((shard == index).then_some(first));
    }
    jobs.extract_if(.., |job| !own.contains(&first_of_group(&mut firsts, job))).collect()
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
