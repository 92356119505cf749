//! Events, verdicts, selection lists and report formats for kernbed.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
//! What is stable is the files that it writes.
#![doc(hidden)]

mod event;
mod explain;
mod files;
pub mod gate;
mod junit;
mod ktap;
mod model;
pub mod overview;
mod select;
pub mod test_progs;
#[cfg(test)]
mod tests;
pub mod text;

pub use event::{Event, Recorder};
pub use explain::{explain, remarks};
pub use files::{Merge, UNFINISHED, read, write_all_reports, write_atomically, write_reports};
pub use model::{
    Attempt, Effort, FORMAT, Failure, Fault, Finding, Kernel, Results, Run, Shard, Status, Subtest, Test,
    Verdict,
};
pub use select::{Mode, Pattern, Selection, SubtestFilter, escape_entry};
