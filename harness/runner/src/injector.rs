//! What chooses the calls of the kernel that are made to fail.

pub use kernbed_protocol::{Fallible, Injection};

/// Each test is run once for every injection that it has for it, in a kernel of its own.
pub trait Injector: Send + Sync {
    fn next(&self, test: &str) -> Option<Injection>;

    /// The time limit of one run. A test may well wait for ever for what has failed.
    fn seconds_for(&self, test: &str) -> u64;

    fn learn(&self, test: &str, injection: &Injection, outcome: &Injected);
}

/// How one run went.
pub struct Injected<'a> {
    /// Whether the call has come, and so has failed.
    pub has_failed: bool,
    /// It has the stack of that call, unless its caller wants no warning.
    pub kernel_log: &'a str,
    pub has_fault: bool,
}
