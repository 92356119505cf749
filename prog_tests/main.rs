//! The suite. Every file in `suite/` is a module of it.

include!(concat!(env!("OUT_DIR"), "/tests.rs"));

kernbed::main!();
