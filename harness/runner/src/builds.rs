//! Knows whose build the project's files are of. Two suites may build the same file, each in its own way.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernbed_kernels::BuildError;
use kernbed_kernels::cache::Cache;

use crate::kind::{ProjectBuild, SuiteSettings};
use crate::settings::Settings;
use crate::suite::Suite;

/// The copies of a request share it.
#[derive(Clone, Default)]
pub struct LastBuild(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// With the name of the architecture that it was for.
    build: Option<(ProjectBuild, &'static str)>,
    /// The parts of each suite that has been prepared by that build, with the name of its architecture.
    parts: HashMap<(String, &'static str), Vec<Suite>>,
    /// Keeps the other builds of other runs out of the project.
    claim: Option<File>,
}

type Prepared = Result<Vec<Suite>, BuildError>;

impl LastBuild {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `prepare` build `suite` for `arch`.
    pub fn build(
        &self,
        (suite, settings): (&SuiteSettings, &Settings),
        arch: &'static str,
        prepare: impl FnOnce() -> Prepared,
    ) -> Prepared {
        self.state().build((suite, settings), arch, prepare)
    }

    /// The parts of a `suite` that has been `prepared`. It is built again if another build has come after its own.
    pub fn still_or_again(
        &self,
        (suite, settings): (&SuiteSettings, &Settings),
        (arch, prepared): (&'static str, &[Suite]),
        prepare: impl FnOnce() -> Prepared,
    ) -> Prepared {
        let mut state = self.state();
        match state.parts.get(&(suite.name.clone(), arch)) {
            // It may count on whatever another suite builds.
            _ if suite.build_in_the_project().is_none() || state.build.is_none() => {
                let mut parts = prepared.to_vec();
                parts.iter_mut().for_each(|part| part.programs.take_as_they_are());
                Ok(parts)
            }
            Some(parts) => Ok(parts.clone()),
            None => state.build((suite, settings), arch, prepare),
        }
    }
}

impl State {
    fn build(
        &mut self,
        (suite, settings): (&SuiteSettings, &Settings),
        arch: &'static str,
        prepare: impl FnOnce() -> Prepared,
    ) -> Prepared {
        let Some(build) = suite.build_in_the_project() else { return prepare() };
        if self.build.replace((build.clone(), arch)) != Some((build.clone(), arch)) {
            self.parts.clear();
            self.claim = None;
            // What Cargo has built is known, and is checked for changes.
            if !suite.build.is_empty() {
                let place = settings.place("").canonicalize().unwrap_or_default();
                self.claim =
                    Some(Cache::open(&settings.vm.cache)?.claim(&place, &format!("{build:?} {arch}"))?);
            }
        }
        let parts = prepare()?;
        // The same build may have written the others' programs anew, and that is no change.
        self.parts.values_mut().flatten().for_each(|part| part.programs.take_as_they_are());
        self.parts.insert((suite.name.clone(), arch), parts.clone());
        Ok(parts)
    }
}
