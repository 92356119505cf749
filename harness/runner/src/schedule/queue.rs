//! The jobs that have not been handed out, in the order in which they will be.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::long_tests::LongTests;
use crate::plan::{Job, Plan};

pub struct Queue<'a> {
    /// One worker gets the whole of a batch, which is a single job unless tests build on each other.
    batches: Vec<Vec<&'a Job>>,
    next: AtomicUsize,
    is_closed: AtomicBool,
}

impl<'a> Queue<'a> {
    /// In the plan's order.
    pub fn new(plan: &'a Plan) -> Self {
        let batches = plan.runnable().map(|job| vec![job]).collect();
        Self { batches, next: AtomicUsize::new(0), is_closed: AtomicBool::new(false) }
    }

    /// In the order of the suite's own list, with a batch for each group in each round.
    pub fn put_in_groups(&mut self, plan: &Plan) {
        let mut jobs = self.batches.concat();
        let each_round =
            plan.jobs.len() / plan.options.policy.repeat.map_or(1, |rounds| rounds.get() as usize);
        let round = |job: &Job| job.index / each_round;
        jobs.sort_by_key(|job| (round(job), job.listed_at));
        self.batches = jobs
            .chunk_by(|a, b| round(a) == round(b) && plan.are_of_one_group(a, b))
            .map(Vec::from)
            .collect();
    }

    /// In the order of the suite's own list, and in one batch. Only a known hang or crash that no test builds on stays apart.
    pub fn put_in_one_run(&mut self, plan: &Plan) {
        let mut jobs = self.batches.concat();
        jobs.sort_by_key(|job| job.listed_at);
        let (apart, run): (Vec<_>, _) =
            jobs.into_iter().partition(|job| plan.is_known_to_end_its_guest(job) && !plan.is_in_a_group(job));
        self.batches = [run].into_iter().chain(apart.into_iter().map(|job| vec![job])).collect();
        self.batches.retain(|batch| !batch.is_empty());
    }

    /// Moves the long tests to the front, so that none of them is left running by itself at the end.
    pub fn put_first(&mut self, long_tests: &LongTests) {
        self.batches.sort_by_cached_key(|batch| Reverse(long_tests.millis(&batch[0].test.name)));
    }

    /// How many workers can have something to do.
    pub fn batches(&self) -> usize {
        self.batches.len()
    }

    pub fn share(&self) -> Share<'_, 'a> {
        Share { queue: self, rest_of_batch: &[] }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// No more jobs are handed out.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }
}

/// The queue as one worker sees it.
pub struct Share<'q, 'a> {
    queue: &'q Queue<'a>,
    rest_of_batch: &'q [&'a Job],
}

impl<'a> Share<'_, 'a> {
    /// The next job. One that begins a batch stays in the queue unless it `suits`.
    pub fn take_if(&mut self, suits: impl Fn(&Job) -> bool) -> Option<&'a Job> {
        let Queue { batches, next, .. } = self.queue;
        if self.queue.is_closed() {
            return None;
        }
        if self.rest_of_batch.is_empty() {
            let step = |place: usize| suits(batches.get(place)?[0]).then_some(place + 1);
            self.rest_of_batch =
                &batches[next.fetch_update(Ordering::SeqCst, Ordering::SeqCst, step).ok()?];
        }
        self.rest_of_batch.split_off_first().copied()
    }

    pub fn is_within_a_batch(&self) -> bool {
        !self.rest_of_batch.is_empty()
    }

    pub fn has_more(&self) -> bool {
        let has_batches = self.queue.next.load(Ordering::SeqCst) < self.queue.batches();
        !self.queue.is_closed() && (self.is_within_a_batch() || has_batches)
    }
}
