//! Runs suites of tests in kernels. It stays on the host, where no crash of a guest can lose a result.
//!
//! A [`Suite`] and [`Options`] make a [`Plan`], and running that gives a stream of events, from which
//! every report is made. Test binaries and the `kernbed` command both work this way.
//! docs/architecture.md follows one test through it all.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

pub mod adapters;
mod agent_file;
mod args;
mod causes;
mod error;
mod events;
pub mod interrupts;
mod nextest;
mod options;
mod pace;
mod plan;
mod schedule;
mod seats;
mod session;
pub mod settings;
mod standalone;
mod suite;

pub use agent_file::AgentFile;
pub use args::{Args, Format};
pub use error::RunError;
pub use events::Events;
pub use options::{GateOptions, Options};
pub use pace::WritePace;
pub use plan::Plan;
pub use schedule::start;
pub use seats::{Seats, guests_that_fit_in_memory};
pub use standalone::{
    Ending, Standalone, run_foreign_test_binary, run_if_handed_a_test_binary, test_binary_main,
};
pub use suite::{Adapter, Parser, Suite};
