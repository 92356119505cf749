//! The kinds of suite. Each is one file here, and one entry of `KINDS`.

pub mod annotated;
mod cargo;
pub mod command;
pub mod first_release;
mod kselftest;
mod libtest;
mod prepare;
mod program;
pub mod selftests;
mod tap;
mod tap_stream;
mod test_progs;

use kernbed_vm::{Error, Result};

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
}

const KINDS: [Kind; 7] = [
    selftests::KIND,
    annotated::KIND,
    libtest::KIND,
    test_progs::KIND,
    kselftest::KIND,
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
    match (kind.check_keys)(suite) {
        Ok(()) => Ok(kind),
        Err(help) => {
            Err(Error::usage(format_args!("the keys of the suite {} do not suit its kind", suite.name))
                .help(help))
        }
    }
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
