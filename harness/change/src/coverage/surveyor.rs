//! Builds the kernel of a change with counters in the changed code, and finds out what the build has made of it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kernbed_kernels::content::name_of;
use kernbed_kernels::outline::Role;
use kernbed_kernels::{BUILD_LOG, Build, BuildError, KernelConfig, Recipe};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Result};
use serde::{Deserialize, Serialize};

use super::compilations::{self, Compilation, modified};
use super::gcov::Gcov;
use super::instrument::Instrumented;
use super::preprocess::Preprocessor;
use crate::diff::{ChangedCode, Diff};

/// The counters of each are read after every test.
const MOST_WATCHED: usize = 256;
const READERS_KEPT: usize = 20;

#[derive(Default, Deserialize, Serialize)]
pub struct Facts {
    pub variables: Vec<String>,
    /// The changed files that went into the kernel.
    pub files: BTreeMap<String, BuiltFile>,
    pub counter_files: Vec<PathBuf>,
    pub gcov: Option<Gcov>,
    /// Why the kernel has no counters that can be read.
    pub obstacle: Option<String>,
    /// The compiler has warned of something, and has named a changed file.
    pub has_warned: bool,
}

#[derive(Default, Deserialize, Serialize)]
pub struct BuiltFile {
    /// Lines that the preprocessor has kept, if it was asked.
    pub kept_lines: Option<BTreeSet<u32>>,
    /// Some of the objects that have read it.
    pub readers: Vec<String>,
    /// Every one of those, and the others too, has counters.
    pub is_instrumented: bool,
    /// The lines of its changed functions that have a counter.
    pub counted_lines: BTreeSet<u32>,
    /// Some objects have those functions, and are not watched.
    pub is_partly_watched: bool,
}

pub struct Surveyor<'a> {
    pub diff: &'a Diff,
    pub config: &'a KernelConfig,
    pub name: &'a str,
    /// The source, and the build folder.
    pub tree: PathBuf,
    pub dir: PathBuf,
    /// Where the `.gcno` files are kept.
    pub store: &'a Path,
    pub has_warned: Cell<bool>,
}

pub fn notes_in(store: &Path, place: usize) -> PathBuf {
    store.join(format!("{place}.gcno"))
}

fn changes_a_function(code: &ChangedCode) -> bool {
    let added = code.added.iter().copied().filter(|number| code.outline.line(*number).role != Role::Nothing);
    let mut places = added.chain(code.removals.iter().filter(|it| it.is_code).map(|it| it.place));
    !code.is_a_test && places.any(|number| code.outline.function_at(number).is_some())
}

type Readers<'a> = BTreeMap<&'a str, Vec<Compilation>>;

impl Surveyor<'_> {
    pub fn build(&self, recipe: &Recipe, counted: bool) -> Result<(Build, Facts), BuildError> {
        let earlier = self.forget_other_configurations();
        let obstacle = if !counted {
            "--no-coverage is given"
        } else if self.config.get("GCOV_KERNEL").is_none() {
            "CONFIG_GCOV_KERNEL did not take"
        } else {
            match self.build_with_counters(recipe, &earlier) {
                Err(BuildError::DoesNotBuild(error)) => {
                    let cause = error.cause().to_owned();
                    say(format_args!(
                        "{} does not build, so it is tried without counters: {cause}",
                        self.name
                    ));
                    "the change does not build with gcov's counters"
                }
                result => return result,
            }
        };
        let plain = Instrumented::default();
        let (build, variables) = self.make(recipe, &plain)?;
        let facts = self.look(&self.readers(), &plain)?;
        Ok((build, Facts { variables, obstacle: Some(obstacle.into()), ..facts }))
    }

    fn build_with_counters(&self, recipe: &Recipe, earlier: &Readers) -> Result<(Build, Facts), BuildError> {
        let mut instrumented = Instrumented::default();
        self.counted_files().for_each(|path| instrumented.add_own(path));
        self.add_readers(&mut instrumented, earlier);
        loop {
            let (build, variables) = self.make(recipe, &instrumented)?;
            let readers = self.readers();
            // Only the build tells for certain which objects include a header.
            if !self.add_readers(&mut instrumented, &readers) {
                return Ok((build, Facts { variables, ..self.look(&readers, &instrumented)? }));
            }
        }
    }

    fn make(&self, recipe: &Recipe, instrumented: &Instrumented) -> Result<(Build, Vec<String>), BuildError> {
        let mut variables = instrumented.variables();
        // Each compilation stamps its counters and its notes anew, so no kernel in the cache can stand for this one.
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        variables.push(format!("KERNBED_SURVEY={}", now.as_nanos()));
        let recipe = Recipe { variables, ..recipe.clone() };
        let build = self.diff.after.source.build(&self.diff.after.id, &recipe, self.name, true)?;
        let log =
            String::from_utf8_lossy(&fs::read(self.dir.join(BUILD_LOG)).unwrap_or_default()).into_owned();
        let is_named = |(path, _)| log.contains(&format!("{}:", name_of(path)));
        self.has_warned
            .set(self.has_warned.get() || log.contains("warning: ") && self.diff.code().any(is_named));
        Ok((build, recipe.variables))
    }

    fn counted_files(&self) -> impl Iterator<Item = &str> {
        self.diff.code().filter(|(_, code)| changes_a_function(code)).map(|(path, _)| path)
    }

    /// Returns whether any is new.
    fn add_readers(&self, instrumented: &mut Instrumented, readers: &Readers) -> bool {
        let all = self.counted_files().filter_map(|path| readers.get(path)).flatten();
        all.filter(|reader| instrumented.add(&reader.output)).count() > 0
    }

    fn all_readers(&self) -> Readers<'_> {
        compilations::readers(&self.dir, &self.tree, &Vec::from_iter(self.diff.code().map(|(path, _)| path)))
    }

    /// The folder has objects that this kernel has no use for. `make` has renewed the others.
    fn readers(&self) -> Readers<'_> {
        let mut readers = self.all_readers();
        for (path, all) in &mut readers {
            all.retain(|reader| modified(&reader.record) >= modified(&self.tree.join(path)));
        }
        readers.retain(|_, all| !all.is_empty());
        readers
    }

    /// Removes the records of the readers that an earlier configuration has left, and those of each file's first ones, whose
    /// warnings are wanted. Those that this configuration needs are then compiled again. Returns the readers that there were.
    fn forget_other_configurations(&self) -> Readers<'_> {
        let file = self.dir.join(".config");
        let is_the_same = KernelConfig::parse(&fs::read_to_string(&file).unwrap_or_default()) == *self.config;
        let readers = self.all_readers();
        for (place, reader) in readers.values().flat_map(|all| all.iter().enumerate()) {
            if place < 2 || !is_the_same || modified(&reader.record) < modified(&file) {
                let _ = fs::remove_file(&reader.record);
            }
        }
        readers
    }

    fn look(&self, readers: &Readers, instrumented: &Instrumented) -> Result<Facts> {
        let preprocessor = Preprocessor { dir: &self.dir, tree: &self.tree, config: self.config };
        let (mut facts, mut candidates) =
            (Facts { has_warned: self.has_warned.get(), ..Facts::default() }, BTreeMap::new());
        for (path, code) in self.diff.code() {
            let Some(readers) = readers.get(path) else { continue };
            let objects: Vec<_> = readers.iter().filter(|reader| reader.output.ends_with(".o")).collect();
            let mut file = BuiltFile {
                kept_lines: preprocessor.kept_lines(path, code, readers)?,
                readers: objects.iter().take(READERS_KEPT).map(|reader| reader.output.clone()).collect(),
                is_instrumented: !objects.is_empty(),
                is_partly_watched: instrumented.is_full(),
                ..BuiltFile::default()
            };
            for reader in objects.iter().filter(|_| changes_a_function(code)) {
                match reader.command().filter(|words| words.contains(&"-ftest-coverage".into())) {
                    Some(command) => {
                        candidates
                            .insert(self.dir.join(&reader.output).with_extension("gcno"), command[0].clone());
                    }
                    None => file.is_instrumented = false,
                }
            }
            facts.files.insert(path.into(), file);
        }
        match candidates.values().next().map(|compiler| Gcov::of_compiler(compiler)) {
            Some(Ok(gcov)) => self.choose_counters(gcov, candidates.into_keys().collect(), &mut facts)?,
            Some(Err(error)) => facts.obstacle = Some(error.to_string()),
            None => {}
        }
        Ok(facts)
    }

    /// Keeps those of the `candidates`, which are `.gcno` files, that count lines of a changed function.
    fn choose_counters(&self, gcov: Gcov, candidates: Vec<PathBuf>, facts: &mut Facts) -> Result<()> {
        let all_counts = gcov.read_all(&candidates, &self.tree, &Vec::from_iter(self.counted_files()))?;
        for (notes, counts) in candidates.iter().zip(all_counts) {
            let (place, mut is_needed) = (facts.counter_files.len(), false);
            for (path, code) in self.diff.code() {
                let (Some(counts), Some(file)) = (counts.get(path), facts.files.get_mut(path)) else {
                    continue;
                };
                for function in code.functions() {
                    for (number, _) in counts.range(function.lines.clone()) {
                        file.counted_lines.insert(*number);
                        file.is_partly_watched |= place == MOST_WATCHED;
                        is_needed = true;
                    }
                }
            }
            if is_needed && place < MOST_WATCHED {
                fs::copy(notes, notes_in(self.store, place)).cannot("write to the cache")?;
                let real = notes.canonicalize().cannot("find the compiler's notes")?;
                facts.counter_files.push(real.with_extension("gcda"));
            }
        }
        facts.gcov = Some(gcov);
        Ok(())
    }
}
