//! Turns the name of a kernel into its files: from apt, a registry, a package, an image or a source tree,
//! by way of a cache. It does the same for a guest's root. It starts no VM.
//!
//! This crate serves kernbed's other crates, and its Rust interface is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

pub mod arch;
pub mod cache;
pub mod child;
mod compression;
pub mod cross;
mod cross_libraries;
mod cross_rustc;
mod curl;
pub mod files;
pub mod fingerprint;
mod kernel;
mod oci;
mod pins;
mod root;
pub mod search;
#[cfg(test)]
mod testing;
mod tree;

pub use cross_libraries::{CrossCompiler, CrossLibraries};
pub use cross_rustc::CrossRustc;
pub use kernel::{
    BUILD_LOG, Blob, Build, BuildError, Checks, CodeMap, Condition, Content, Files, Frame, Git, Headers,
    Kernel, KernelConfig, KernelSettings, Line, Listed, ModuleLines, OwnModules, Recipe, SectionLines, Share,
    Source, Start, Stretch, Symbols, checkers, content, is_dispensable, list, makefiles, outline,
    relative_to,
};
pub use root::Root;
