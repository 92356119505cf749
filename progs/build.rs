//! Compiles every `*.bpf.c` here to a skeleton.

fn main() {
    kernbed_build::Progs::new(".").build();
}
