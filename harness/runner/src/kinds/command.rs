//! `kind = "command"`: one test, which passes if its program exits with 0.

use std::path::Path;
use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_messages::Result;
use kernbed_results::Evidence;
use serde::Deserialize;

use super::failure_lines::FailureLines;
use super::program;
use super::programs::{EachProgram, ProgramTest};
use crate::causes::end_causes;
use crate::kind::{Keys, Kind, Preparation, SuiteSettings};
use crate::settings::current_dir;
use crate::settings::units::words;
use crate::suite::{Parsed, Parser, Suite};

pub const KIND: Kind = Kind::of::<CommandKeys>("command", "give it `command`");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandKeys {
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
}

impl Keys for CommandKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let adapter = |program| {
            let test = ProgramTest { name: preparation.name.into(), program: Ok(program), seconds: None };
            EachProgram::new(vec![test], |_| ByStatus::default())
        };
        Ok(vec![preparation.suite_of(preparation.find(&self.command)?, adapter)])
    }
}

/// The suite for a command that stands after `--`, which runs in the working directory. `None` if there are no `words`.
pub fn typed(words: &[String]) -> Result<Option<SuiteSettings>> {
    if words.is_empty() {
        return Ok(None);
    }
    let here = current_dir()?;
    let mut suite = SuiteSettings::new("command", CommandKeys { command: typed_in(&here, words) });
    suite.dir = Some(here.display().to_string());
    Ok(Some(suite))
}

/// `words`, with a path to the program that holds anywhere.
pub fn typed_in(here: &Path, words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    words
        .iter_mut()
        .take(1)
        .filter(|program| program.contains('/'))
        .for_each(|program| *program = here.join(&program).display().to_string());
    words
}

#[derive(Default)]
pub(super) struct ByStatus(FailureLines);

impl Parser for ByStatus {
    fn line(&mut self, line: &str) -> Parsed {
        self.0.take(line);
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let mut causes = self.0.after(end_causes(status, false));
        causes.extend(program::failure_to_start(status));
        Evidence { causes, ..Evidence::default() }
    }
}
