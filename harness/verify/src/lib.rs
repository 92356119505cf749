//! Suites of annotated BPF objects: a project's own, or those of a kernel tree's selftests.
//!
//! This kind of suite needs libbpf and clang, which a test binary's runner is not to depend on.
//!
//! This crate serves the `kernbed` command, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

mod bpf_target;
mod code;
mod embedded;
mod explore;
mod files;
mod helpers;
mod kind;
mod loading;
mod objects;
mod selftests;
mod study;
mod targets;
#[cfg(test)]
mod tests;
mod tool;
pub mod types;
mod variables;

pub use files::stem;
pub use kind::{Cases, KIND, VerifyKeys};
pub use loading::Loading;
