//! A skeleton for each `*.bpf.c` in this folder.

// `cargo test NAME` would else compile them all a second time, to look for unit tests.
#![cfg(not(test))]

include!(concat!(env!("OUT_DIR"), "/progs.rs"));
