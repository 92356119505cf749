//! All that `kernbed validate` and `kernbed bisect` know of a kernel tree and a change to it.
//!
//! This crate serves the `kernbed` command, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

mod bisect;
mod coverage;
mod diff;
mod kept_runs;
mod maintainers;
mod pick;
mod statistics;
#[cfg(test)]
mod testing;
mod tree_suites;
mod validate;
mod workbench;

pub use bisect::{Bisection, Culprit};
pub use validate::ChangeFlags;
pub use workbench::{Workbench, WorkbenchFlags};
