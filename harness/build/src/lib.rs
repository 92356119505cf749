//! For a `build.rs`: compiles BPF programs to skeletons, and finds a suite's test files.
//!
//! ```no_run
//! kernbed_build::Progs::new("progs").build();
//! kernbed_build::tests("suite");
//! ```
//!
//! The crate then includes what they generate:
//!
//! ```text
//! include!(concat!(env!("OUT_DIR"), "/progs.rs"));
//! include!(concat!(env!("OUT_DIR"), "/tests.rs"));
//! ```

mod cargo;
mod clang;
mod error;
mod files;
mod lost_tests;
mod object;
mod outline;
mod progs;
mod skeleton;
mod suite;
mod target;

pub use progs::Progs;
pub use suite::tests;

/// What the `kernbed` command uses. None of it is promised to anyone else.
#[doc(hidden)]
pub mod internal {
    pub use crate::clang::Clang;
    pub use crate::object::{Built, Compiler, Source};
    pub use crate::progs::compiler;
    pub use crate::target::Target;
}
