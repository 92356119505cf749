//! What the runner and an agent say to each other, and the notes by which an agent is known.
//!
//! docs/protocol.md describes it. Within a [`VERSION`], both sides pass over the fields and records that they do not know.
//!
//! The crate's Rust interface serves kernbed's other crates, and is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

pub mod note;
mod object;
mod record;
mod request;
mod stream;

pub use kernbed_pattern::SubtestFilter;
pub use note::VERSION;
pub use object::{AnnotatedObject, Assignment, Attaching, ProgramPlan, Setting, Target};
pub use record::{Ending, Kind, NO_SUBTEST, Record, TestEnd};
pub use request::{Fallible, Injection, Order, Program, Request, Work};
pub use stream::{HEADER_LEN, MARKER_LEN, MAX_RECORD, Piece, Splitter, marker};

/// Followed by the key to the [`marker`], this first argument starts an executable as an agent.
pub const AGENT_FLAG: &str = "--kernbed-agent=";
/// This first argument has the `kernbed` command be the runner of a test binary. The binary's path follows, and
/// then its whole command line.
pub const RUNNER_FLAG: &str = "--run-test-binary";
/// A folder that exists in kernbed's guests and nowhere else.
pub const GUEST_MARKER: &str = "/dev/.kernbed";
/// Where a guest has its kernel's configuration, if the host knows that.
pub const GUEST_CONFIG: &str = "/dev/.kernbed/modules/config";
/// Where insta is told to leave new snapshots in a guest, under their paths in the workspace.
pub const PENDING_SNAPSHOTS: &str = "/dev/shm/.kernbed-snapshots";
