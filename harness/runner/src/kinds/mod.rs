//! The kinds of suite. Each is one file or folder here, and one entry of [`KINDS`].

mod cargo;
pub mod command;
mod go;
pub mod kselftest;
pub mod kunit;
mod libtest;
pub(crate) mod program;
mod pytest;
pub mod selftests;
mod tap;
mod tap_stream;
mod test_progs;
#[cfg(test)]
mod tests;

use crate::kind::Kind;

/// The first is that of a suite which names none. The command adds `verify`, which needs libbpf.
pub const KINDS: [Kind; 9] = [
    selftests::KIND,
    libtest::KIND,
    go::KIND,
    pytest::KIND,
    test_progs::KIND,
    kselftest::KIND,
    kunit::KIND,
    tap::KIND,
    command::KIND,
];
