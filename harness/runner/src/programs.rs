//! Notices that a suite's programs have been replaced while it ran, as by the build of another gate in the same folder.

use std::path::{Path, PathBuf};

use kernbed_kernels::fingerprint;
use kernbed_messages::{Error, Result};

/// Each as it was when the suite was prepared.
#[derive(Clone, Debug, Default)]
pub struct Programs(Vec<(PathBuf, Option<String>)>);

fn stamp(program: &Path) -> Option<String> {
    program.metadata().ok().as_ref().map(fingerprint::content_stamp)
}

impl Programs {
    pub fn add(&mut self, program: &Path) {
        self.0.push((program.into(), stamp(program)));
    }

    pub fn take_as_they_are(&mut self) {
        self.0.iter_mut().for_each(|(program, then)| *then = stamp(program));
    }

    pub fn check_unchanged(&self) -> Result<()> {
        match self.0.iter().find(|(program, then)| stamp(program) != *then) {
            None => Ok(()),
            Some((program, _)) => Err(Error::infrastructure(format_args!(
                "{} has changed while its suite ran",
                program.display()
            ))
            .help("run it again, with no other build beside it")),
        }
    }
}
