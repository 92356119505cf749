//! The files that `kernbed new` and `kernbed init` write.
//!
//! This crate serves the `kernbed` command, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

pub mod init;
pub mod new_crate;
pub mod new_files;
pub mod workflow;
