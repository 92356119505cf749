//! The kinds of suite. Each is one file or folder here, and one entry of [`KINDS`].

mod build_systems;
mod cargo;
mod checks;
pub mod command;
mod failure_lines;
mod go;
pub mod kselftest;
pub mod kunit;
mod libtest;
pub(crate) mod program;
mod programs;
mod pytest;
pub mod selftests;
mod tap;
mod tap_stream;
mod test_progs;
#[cfg(test)]
mod tests;

use crate::kind::Kind;

/// The first is that of a suite which names none. The command adds `verify`, which needs libbpf.
pub const KINDS: [Kind; 12] = [
    selftests::KIND,
    libtest::KIND,
    go::KIND,
    pytest::KIND,
    programs::KIND,
    build_systems::CTEST,
    build_systems::MESON,
    test_progs::KIND,
    kselftest::KIND,
    kunit::KIND,
    tap::KIND,
    command::KIND,
];
