//! Events, verdicts, selection lists and report formats for kernbed.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
//! What is stable is the files that it writes.
#![allow(missing_docs, reason = "this is no public interface")]

mod atomic_write;
mod cause;
mod conclude;
mod event;
mod evidence;
mod explain;
mod files;
pub mod gate;
mod index;
mod junit;
mod ktap;
mod lcov;
mod model;
pub mod overview;
mod pace;
pub mod packets;
mod recorder;
mod remarks;
mod reports;
mod screen;
mod select;
mod sink;
pub mod test_progs;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
pub mod text;

pub use atomic_write::write_atomically;
pub use cause::{Cause, GUEST_HUNG, Harm, Verdict, verdict};
pub use conclude::{conclude, hold_to_minimum, list};
pub use event::{Abort, Accelerator, Boot, CountedDuring, Counts, Event, Outcome, Planned, PlannedTest};
pub use evidence::{Evidence, MAX_FAILURES, MAX_SUBTESTS, NOT_OK, THE_REST, TOO_MANY_SUBTESTS, is_a_detail};
pub use explain::explain;
pub use files::{Merge, read, write_results};
pub use kernbed_pattern::{Mode, Pattern, SubtestFilter, escape_entry};
pub use model::{
    AT_EXIT, CodeLine, CostlyLine, Coverage, EarlierAttempt, Effort, FORMAT, Failure, Fault, Figure, Finding,
    Judgement, Kernel, Program, Reruns, Results, Run, Scope, Shard, Status, Subject, Subtest, TOGETHER, Test,
    UNFINISHED, UnseenLine, lines, validation,
};
pub use pace::WritePace;
pub use recorder::{Recorded, Recorder};
pub use remarks::remarks;
pub use reports::{Reports, Sharing};
pub use screen::Screen;
pub use select::{List, Selection};
pub use sink::{Recorders, RunId, Sink};
