//! The kinds of suite. Each is one file here, and one entry of `KINDS`.

pub mod annotated;
mod cargo;
pub mod command;
pub mod first_release;
mod go;
pub mod kselftest;
pub mod kunit;
mod libtest;
mod prepare;
mod program;
mod pytest;
pub mod selftests;
mod tap;
mod tap_stream;
mod test_progs;

use kernbed_messages::{Error, Result};

pub use self::kunit::failures_in as kunit_failures_in;
use self::prepare::Preparation;
pub use self::prepare::{Prepared, Tests, prepare};
use crate::settings::{Settings, SuiteSettings};

/// One value of `kind` in `[suites.NAME]`.
pub struct Kind {
    pub name: &'static str,
    /// Says which keys such a suite needs, if it has others.
    check_keys: fn(&SuiteSettings) -> Result<(), &'static str>,
    /// Builds or finds what is to be run. There are several where Cargo builds several binaries.
    prepare: fn(&Preparation) -> Result<Vec<Prepared>>,
    /// The keys that most kinds lack.
    own_keys: &'static [&'static str],
    /// What a kernel that is built for such a suite must have.
    kernel_options: &'static [&'static str],
}

impl Kind {
    const fn new(
        name: &'static str,
        check_keys: fn(&SuiteSettings) -> Result<(), &'static str>,
        prepare: fn(&Preparation) -> Result<Vec<Prepared>>,
    ) -> Self {
        Self { name, check_keys, prepare, own_keys: &[], kernel_options: &[] }
    }
}

const KINDS: [Kind; 10] = [
    selftests::KIND,
    annotated::KIND,
    libtest::KIND,
    go::KIND,
    pytest::KIND,
    test_progs::KIND,
    kselftest::KIND,
    kunit::KIND,
    tap::KIND,
    command::KIND,
];

/// The kind of `suite`, if there is such a kind and the suite's keys suit it.
fn kind_of(suite: &SuiteSettings) -> Result<Kind> {
    let Some(kind) = KINDS.into_iter().find(|kind| kind.name == suite.kind) else {
        let names = KINDS.map(|kind| kind.name).join(", ");
        return Err(Error::usage(format_args!("there is no kind of suite called {:?}", suite.kind))
            .help(format_args!("the kinds are {names}")));
    };
    if let Some(key) = suite.keys_of_one_kind().into_iter().find(|key| !kind.own_keys.contains(key)) {
        let owners = KINDS.into_iter().filter(|other| other.own_keys.contains(&key));
        let owner = owners.map(|other| other.name).collect::<Vec<_>>().join("\" or \"");
        return Err(Error::usage(format_args!(
            "the suite {} has `{key}`, which does not suit its kind",
            suite.name
        ))
        .help(format_args!("that key is for kind = \"{owner}\"")));
    }
    match (kind.check_keys)(suite) {
        Ok(()) => Ok(kind),
        Err(help) => {
            Err(Error::usage(format_args!("the keys of the suite {} do not suit its kind", suite.name))
                .help(help))
        }
    }
}

/// What a kernel that is built for `suite` must have, whatever its tests are.
pub fn kernel_options(suite: &SuiteSettings) -> impl Iterator<Item = String> {
    kind_of(suite).map_or(&[][..], |kind| kind.kernel_options).iter().map(|option| (*option).into())
}

/// Names the first suite of `settings` that is wrong, with its line.
pub fn check(settings: &Settings) -> Result<()> {
    for suite in &settings.suites {
        if let (Err(error), Some(file)) = (kind_of(suite), &settings.file) {
            return Err(error.prefixed(format_args!("{}:{}", file.display(), suite.line)));
        }
    }
    Ok(())
}
