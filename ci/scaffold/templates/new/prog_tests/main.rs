//! The suite. Every file in `suite/` is a module of it.

include!(concat!(env!("OUT_DIR"), "/tests.rs"));

// Brings in the annotated programs, each file of which is a test.
use progs as _;

kernbed::main!();
