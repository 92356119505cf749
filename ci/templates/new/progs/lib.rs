//! A skeleton for each `*.bpf.c` in this folder.

include!(concat!(env!("OUT_DIR"), "/progs.rs"));
