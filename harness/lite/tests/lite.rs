//! A test binary with no runner, for the tests of the command to run.

extern crate kernbed_lite as kernbed;

use kernbed::prelude::*;

#[selftest]
fn is_in_a_guest() {
    ASSERT_TRUE!(std::path::Path::new(kernbed_protocol::GUEST_MARKER).exists(), "marker");
}

#[selftest]
fn fails() {
    ASSERT_EQ!(1, 2, "one");
}

kernbed::main!();
