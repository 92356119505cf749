//! Compiles the notifiers' programs.

fn main() {
    kernbed_build::Progs::new("progs").build();
}
