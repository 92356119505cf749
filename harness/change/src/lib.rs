//! Reads a change to Linux: which options build it, which tests are for it, and which of its lines they reach.
//!
//! This crate serves the `kernbed` command, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

mod coverage;
mod diff;
pub mod kselftests;
pub mod kunit;
mod maintainers;
mod pick;
#[cfg(test)]
mod testing;

pub use coverage::{Reached, Survey, Tally, builds_any_of, compile_with_unchanged_options};
pub use diff::{Diff, LIMITS};
pub use pick::{Picked, Tests, pick};
