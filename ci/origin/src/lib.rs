//! Where kernbed's source is to be had: for a new crate, for a workflow, and for what the command has to build.
//!
//! It is never a registry, where the names of our packages are not ours.
//!
//! This crate serves the `kernbed` command, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

mod agent;
mod packaged;
mod source;

pub use agent::command_as_agent;
pub use packaged::PACKAGED;
pub use source::{Origin, parse_url};
