//! The ways of running something in a kernel of its own, to learn more than its first run has shown.

use std::time::Duration;

use kernbed_messages::Result;

use crate::plan::Job;
use crate::session::Attempt;

pub trait FreshKernels {
    /// Whether a pristine kernel can be had. This machine's own cannot.
    fn has_pristine_kernels(&self) -> bool;

    /// Runs `jobs` until one has a fault, and waits `linger` for late ones. Returns the titles of the faults.
    fn replay(&self, jobs: &[&Job], linger: Duration) -> Vec<String>;

    /// Runs `job` after no other tests than the `earlier` ones, and blames it for any fault from its start on.
    fn attempt_after(&self, earlier: &[&Job], job: &Job, why: Rerun) -> Result<Attempt>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rerun {
    ForAVerdict,
    /// The failure stands whatever comes of it, so the kernel is spared its long search for leaks.
    ToExplain,
}
