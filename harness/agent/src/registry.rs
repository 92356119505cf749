//! The functions that `#[selftest]` has made tests of. What else is known of them is in their notes.

use crate::error::Result;

pub struct Selftest {
    name: &'static str,
    bucket: u8,
    /// Checks the test's requirements, and runs it.
    pub(crate) body: fn() -> Result<()>,
}

impl Selftest {
    pub const fn new(name: &'static str, body: fn() -> Result<()>) -> Self {
        Self { name, bucket: bucket_of(name), body }
    }
}

#[linkme::distributed_slice]
pub static TESTS: [Selftest];

/// The tests by a hash of their names that the compiler has worked out. In an emulated guest and a debug
/// build, a search among 10,000 names takes 4 ms for each test, and a `HashMap` is slow to fill.
pub struct Registry([Vec<&'static Selftest>; 256]);

impl Registry {
    pub fn new() -> Self {
        let mut buckets = [const { Vec::new() }; 256];
        for test in TESTS {
            buckets[usize::from(test.bucket)].push(test);
        }
        Self(buckets)
    }

    pub fn find(&self, name: &str) -> Option<&'static Selftest> {
        self.0[usize::from(bucket_of(name))].iter().copied().find(|test| test.name == name)
    }
}

const fn bucket_of(name: &str) -> u8 {
    let (mut hash, mut rest) = (0u8, name.as_bytes());
    while let [byte, after @ ..] = rest {
        hash = hash.wrapping_mul(31).wrapping_add(*byte);
        rest = after;
    }
    hash
}
