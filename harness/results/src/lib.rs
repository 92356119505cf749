//! Events, verdicts, selection lists and report formats for kernbed.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
//! What is stable is the files that it writes.
#![doc(hidden)]

mod event;
mod explain;
mod files;
mod junit;
mod ktap;
mod model;
mod select;
pub mod test_progs;
#[cfg(test)]
mod tests;
pub mod text;

pub use event::{Event, Recorder};
pub use explain::{explain, remarks};
pub use files::{Merge, UNFINISHED, read, write_atomically, write_reports};
pub use model::{Attempt, Effort, Failure, Fault, Kernel, Results, Run, Status, Subtest, Test};
pub use select::{Mode, Pattern, Selection, SubtestFilter, escape_entry};
