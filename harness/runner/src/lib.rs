//! Runs suites of tests in kernels. It stays on the host, where no crash of a guest can lose a result.
//!
//! Test binaries and the `kernbed` command both make a [`Request`]. Carrying that out gives a stream of events,
//! from which every report is made.
//! docs/architecture.md follows one test through it all.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

mod agent_file;
mod builds;
mod causes;
pub mod console;
pub mod coverage;
mod execution;
pub mod flags;
pub mod injector;
pub mod interrupts;
mod invocation;
pub mod kernel;
pub mod kind;
pub mod kinds;
pub mod last_failures;
mod matrix;
mod nextest;
mod options;
mod plan;
mod programs;
mod request;
mod schedule;
mod seats;
mod session;
pub mod settings;
pub mod suite;
mod test_binary;
pub mod tree;

pub use agent_file::AgentFile;
pub use invocation::{Invocation, JudgingFlags};
pub use options::{FailedTest, Purpose, Rerun};
pub use request::{Request, RequestedSuite};
pub use test_binary::{run_foreign_test_binary, run_if_handed_a_test_binary, test_binary_main};
