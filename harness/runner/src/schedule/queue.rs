//! The jobs that have not been handed out, in the order in which they will be.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::long_tests::LongTests;
use crate::plan::{Job, Plan};

pub struct Queue<'a> {
    jobs: Vec<&'a Job>,
    next: AtomicUsize,
    is_closed: AtomicBool,
}

impl<'a> Queue<'a> {
    /// In the plan's order.
    pub fn new(plan: &'a Plan) -> Self {
        Self { jobs: plan.runnable().collect(), next: AtomicUsize::new(0), is_closed: AtomicBool::new(false) }
    }

    /// In the order of the suite's own list.
    pub fn put_as_listed(&mut self) {
        self.jobs.sort_by_key(|job| job.listed_at);
    }

    /// Moves the long tests to the front, so that none of them is left running by itself at the end.
    pub fn put_first(&mut self, long_tests: &LongTests) {
        self.jobs.sort_by_cached_key(|job| Reverse(long_tests.millis(&job.test.name)));
    }

    pub fn take(&self) -> Option<&'a Job> {
        self.take_if(|_| true)
    }

    /// The next job, if that `suits`. Otherwise it stays the next.
    pub fn take_if(&self, suits: impl Fn(&Job) -> bool) -> Option<&'a Job> {
        if self.is_closed() {
            return None;
        }
        let step = |place: usize| suits(self.jobs.get(place)?).then_some(place + 1);
        self.next.fetch_update(Ordering::SeqCst, Ordering::SeqCst, step).ok().map(|place| self.jobs[place])
    }

    pub fn has_more(&self) -> bool {
        !self.is_closed() && self.next.load(Ordering::SeqCst) < self.jobs.len()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// No more jobs are handed out.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }
}
