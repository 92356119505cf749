//! Finds the tests for a change: by their names, and by what their source shows that they reach.

mod callers;
mod definitions;
mod memory;
mod names;
mod programs;

use kernbed_kernels::content::is_kernel_code;
use kernbed_kernels::makefiles::other_architecture;
use kernbed_messages::Result;
use kernbed_results::Selection;
use kernbed_runner::tree::kselftests;

use self::callers::KernelSource;
pub use self::memory::Memory;
use self::names::Picker;
use self::programs::TestSources;
use crate::diff::Diff;
use crate::maintainers;

/// So many programs are worth a try for one file.
const MOST_GUESSES: usize = 24;
/// A program is not, if it is less likely than this part of the likeliest.
const LEAST_SHARE: f64 = 0.1;
/// What a program has for it that is merely in a target which was picked by name.
const BY_NAME: f64 = 0.3;

#[derive(Clone, PartialEq)]
pub enum Tests {
    Kselftests(String),
    /// By their names.
    KunitSuites(Vec<String>),
    BpfCases,
}

pub struct Picked {
    pub tests: Tests,
    /// A clause that can follow "as".
    pub why: String,
}

/// Kselftests that may reach a change.
#[derive(Clone)]
pub struct Candidate {
    pub target: String,
    /// The path of a program's source, or of a file that programs use. `None` stands for all of the target.
    pub source: Option<String>,
    pub standing: Standing,
    pub score: f64,
    pub why: String,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Standing {
    /// It runs while changed lines have yet to.
    Guessed,
    /// It runs while there is time.
    Named,
    /// It runs, however long that takes.
    Required,
}

#[derive(Default)]
pub struct Picks {
    /// Whole sets of tests. The kernels get the options that they ask for.
    pub sets: Vec<Picked>,
    /// The best first. They include those of the targets among `sets`.
    pub candidates: Vec<Candidate>,
    /// The changed files of the kernel for which nothing was found.
    pub without_tests: Vec<String>,
}

impl Tests {
    /// Those in this folder of the tree's selftests.
    pub fn of_target(target: &str) -> Self {
        if target == kselftests::BPF { Self::BpfCases } else { Self::Kselftests(target.into()) }
    }
}

impl std::fmt::Display for Tests {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Kselftests(target) => write!(out, "the {target} kselftests"),
            Self::KunitSuites(names) if names.len() == 1 => write!(out, "the KUnit suite {}", names[0]),
            Self::KunitSuites(names) => write!(out, "the KUnit suites {}", names.join(", ")),
            Self::BpfCases => out.write_str("BPF's annotated cases"),
        }
    }
}

impl Candidate {
    /// As in `timers:nanosleep`, which is the name of its test unless that is a script, or a script runs it.
    pub fn likely_name(&self) -> Option<String> {
        Some(format!("{}:{}", self.target, kernbed_kernels::content::stem_of(self.source.as_ref()?)))
    }
}

pub fn pick(diff: &Diff, memory: &Memory) -> Result<Picks> {
    let (content, mut picks) = (&diff.after, Picks::default());
    let mut picker = Picker::new(diff, content)?;
    picker.pick_all_touched()?;
    let text = content.read("MAINTAINERS")?;
    let sections = maintainers::parse(&text);
    let mut sources = None;
    for path in
        diff.paths.iter().filter(|path| is_kernel_code(path) && other_architecture(content, path).is_none())
    {
        if picker.test_files.iter().any(|file| file.path == *path) {
            continue;
        }
        let mut has_tests = picker.pick_for(path, &sections)?;
        if let Some((_, code)) = diff.code().find(|(changed, _)| changed == path) {
            if sources.is_none() {
                let tree = content.source.check_out(&content.id)?;
                sources =
                    Some((KernelSource::read(diff, &tree)?, TestSources::read(content, &tree, &picker)?));
            }
            let Some((kernel, tests)) = &sources else { continue };
            let clues = kernel.clues_to(path, code);
            let guesses = best_of(memory.weigh(tests.programs_with(&clues), path, code));
            has_tests |= !guesses.is_empty();
            picks.candidates.extend(guesses);
            for (file, why) in tests.kunit_files_with(&clues, path) {
                has_tests |= picker.add_suites(|it| it.path == file, &why);
            }
        }
        picks.without_tests.extend((!has_tests).then(|| path.clone()));
    }
    picks.sets = picker.picked;
    picks.add_named(diff);
    Ok(picks)
}

fn best_of(mut guesses: Vec<Candidate>) -> Vec<Candidate> {
    guesses.sort_by(|a, b| b.score.total_cmp(&a.score));
    let best = guesses.first().map_or(1.0, |it| it.score);
    // Each file's best is as good as any other file's.
    guesses.iter_mut().for_each(|guess| guess.score /= best);
    guesses.into_iter().take_while(|guess| guess.score >= LEAST_SHARE).take(MOST_GUESSES).collect()
}

impl Picks {
    /// Leaves the programs that `selection` may name, and has them run whatever that takes. A word among those that are
    /// `allowed` may name a target that was not picked.
    pub fn narrow_to(&mut self, selection: &Selection, allowed: &[String], diff: &Diff) -> Result<()> {
        let may_be_named = |it: &Candidate| {
            let name = it.likely_name().unwrap_or_default();
            it.standing > Standing::Guessed
                || ["", ".sh", ".py"]
                    .iter()
                    .any(|ending| selection.includes(&format!("{name}{ending}"), None))
        };
        self.candidates.retain(may_be_named);
        let entries = allowed.iter().flat_map(|word| word.split(',')).map(|entry| entry.replace('\\', ""));
        for entry in entries {
            if let Some((target, _)) = entry.split_once(':')
                && kselftests::exists(&diff.after, target)?
            {
                let (source, why) = (None, "the flags name it".into());
                self.candidates.push(Candidate {
                    target: target.into(),
                    source,
                    standing: Standing::Required,
                    score: 0.0,
                    why,
                });
            }
        }
        self.candidates.iter_mut().for_each(|it| it.standing = Standing::Required);
        Ok(())
    }

    /// Adds the programs of the targets that were picked by name, and puts all in their order.
    fn add_named(&mut self, diff: &Diff) {
        for Picked { tests, why } in &self.sets {
            let Tests::Kselftests(target) = tests else { continue };
            for guess in self.candidates.iter_mut().filter(|it| it.target == *target) {
                (guess.standing, guess.score) = (Standing::Named, guess.score + BY_NAME);
            }
            let whole = Candidate {
                target: target.clone(),
                source: None,
                standing: Standing::Named,
                score: BY_NAME,
                why: why.clone(),
            };
            for path in diff.paths.iter().filter(|path| kselftests::holds(target, path)) {
                let why = format!("the change touches {path}");
                self.candidates.push(Candidate {
                    source: Some(path.clone()),
                    standing: Standing::Required,
                    score: f64::MAX,
                    why,
                    ..whole.clone()
                });
            }
            self.candidates.push(whole);
        }
        self.candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut seen = std::collections::HashSet::new();
        self.candidates.retain(|it| seen.insert((it.target.clone(), it.source.clone())));
    }
}
