//! What chooses the calls of the kernel that are made to fail.

pub use kernbed_protocol::{Fallible, Injection};

/// Each test is run once for every injection that it has for it, in a kernel of its own.
pub trait Injector: Send + Sync {
    fn next(&self, test: &str) -> Option<Injection>;

    /// The time limit of one run. A test may well wait for ever for what has failed.
    fn seconds_for(&self, test: &str) -> u64;

    /// Hears how a run went. The log has the stack of the call, unless its caller wants no warning.
    fn learn(&self, test: &str, injection: &Injection, has_failed: bool, kernel_log: &str);
}
