//! Compiles the BPF programs, and finds the tests.

fn main() {
    kernbed_build::Progs::new("progs").build();
    kernbed_build::tests("prog_tests/suite");
}
