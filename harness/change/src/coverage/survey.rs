//! A kernel that was built for a change, with what is known of that build. Both are kept in the cache.

use std::fs;
use std::path::PathBuf;

use kernbed_kernels::cache::Entry;
use kernbed_kernels::files::{read_json, write_json};
use kernbed_kernels::{Build, BuildError, KernelConfig, Recipe};
use kernbed_messages::{Context, Result};

use super::surveyor::{Facts, Surveyor, notes_in};
use crate::diff::Diff;

pub struct Survey {
    /// The one that builds this kernel again.
    pub recipe: Recipe,
    pub config: KernelConfig,
    pub(super) facts: Facts,
    /// It has `facts.json`, and a `.gcno` for each counter file, by its place.
    entry: Entry,
}

impl Survey {
    /// Builds the content after `diff`, which will have `config`. It gets counters only if it is `counted`.
    pub fn take(
        diff: &Diff,
        recipe: &Recipe,
        config: KernelConfig,
        name: &str,
        counted: bool,
    ) -> Result<(Build, Self), BuildError> {
        let (source, content) = (&diff.after.source, &diff.after.id);
        let dir = source.build_folder(content, recipe)?;
        let how = format!("{dir:?} {:?} {counted}", config.beyond(&KernelConfig::default()));
        let workshop = source.cache().workshop(["survey", &diff.before.id, content, &how])?;
        let file = workshop.path().join("facts.json");
        let with = |facts: &Facts| Recipe { variables: facts.variables.clone(), ..recipe.clone() };

        let mut kept = None;
        if let Some(facts) = read_json::<Facts>(&file).filter(|facts| facts.obstacle.is_none() || !counted) {
            // Counters can be read only with the notes of the very build that has made them.
            let build = source.build(content, &with(&facts), name, false)?;
            kept = build.folder().is_none().then_some((build, facts));
        }
        let (build, facts) = match kept {
            Some(kept) => kept,
            None => {
                let _ = fs::remove_file(&file);
                let tree = source.check_out(content)?;
                let surveyor = Surveyor {
                    diff,
                    config: &config,
                    name,
                    tree,
                    dir,
                    store: workshop.path(),
                    has_warned: false.into(),
                };
                let (build, facts) = surveyor.build(recipe, counted)?;
                write_json(&file, &facts).cannot("write to the cache")?;
                (build, facts)
            }
        };
        Ok((build, Self { recipe: with(&facts), config, facts, entry: workshop.leave()? }))
    }

    /// The files of gcov that are to be read in a guest.
    pub fn counter_files(&self) -> &[PathBuf] {
        &self.facts.counter_files
    }

    /// Whether the compiler may have had something to say of the change.
    pub fn has_warned(&self) -> bool {
        self.facts.has_warned
    }

    /// Some of the objects that the changed file `path` went into.
    pub fn readers_of(&self, path: &str) -> &[String] {
        self.facts.files.get(path).map_or(&[], |file| &file.readers)
    }

    /// The compiler's notes on the counter file at `place`.
    pub(super) fn notes(&self, place: usize) -> PathBuf {
        notes_in(self.entry.path(), place)
    }
}
