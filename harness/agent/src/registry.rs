//! The functions that `#[selftest]` has made tests of. What else is known of them is in their notes.

use crate::error::Result;

pub struct Selftest {
    pub name: &'static str,
    /// Checks the test's requirements, and runs it.
    pub body: fn() -> Result<()>,
}

#[linkme::distributed_slice]
pub static TESTS: [Selftest];

/// The function of this name. The linker usually gives it the same `place` as its note.
pub fn find(name: &str, place: Option<usize>) -> Option<&'static Selftest> {
    let likely = place.and_then(|place| TESTS.get(place));
    likely.into_iter().chain(TESTS).find(|test| test.name == name)
}
