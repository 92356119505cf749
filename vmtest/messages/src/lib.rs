//! What kernbed tells its user: errors, notices and progress.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
//! [`Error`] and [`ErrorKind`] are the exception, as `kernbed-vm` exports them.
#![allow(missing_docs, reason = "only what another crate exports is a public interface")]

mod error;
pub mod notice;

pub use error::{Context, Error, ErrorKind, Result};
