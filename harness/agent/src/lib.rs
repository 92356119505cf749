//! The half of a test binary that runs in the guest: its tests, a process for each, assertions and subtests.
//!
//! Tests use this crate through `kernbed`. Only what that exports is promised to anyone.
#![allow(missing_docs, reason = "only what another crate exports is a public interface")]

mod assert;
mod children;
mod crash;
mod error;
mod injection;
mod process;
pub mod record;
mod registry;
mod resident;
mod serve;
mod snapshots;
mod subtest;
pub mod sys;
mod tally;
mod toolkit;

pub use assert::checks;
pub use error::{During, Error, Result, TestReturn};
pub use kernbed_protocol::{
    AnnotatedObject, Assignment, Attaching, GUEST_CONFIG, GUEST_MARKER, ProgramPlan, Setting, Target,
};
pub use process::{attempt, order};
pub use registry::{Selftest, TESTS};
pub use serve::serve_if_agent;
pub use snapshots::by_kernel_series;
pub use subtest::subtest;
pub use toolkit::Toolkit;
