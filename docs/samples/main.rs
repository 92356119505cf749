//! The samples that `build.rs` has found.

// They are written for a suite whose programs are in a crate of this name.
extern crate self as progs;

include!(concat!(env!("OUT_DIR"), "/progs.rs"));
include!(concat!(env!("OUT_DIR"), "/tests.rs"));

kernbed::main!();
