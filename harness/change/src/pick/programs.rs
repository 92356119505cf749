//! Searches the source of a tree's tests for the clues to a change.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use kernbed_kernels::Content;
use kernbed_kernels::content::{lies_in, stem_of};
use kernbed_messages::Result;
use kernbed_runner::tree::kselftests;

use super::callers::{Clue, Sort, automaton};
use super::definitions::is_in_a_name;
use super::names::Picker;
use super::{Candidate, Standing};

/// Their tests need hardware, or have a runner of their own, and so are picked only by name.
const NEVER_GUESSED: [&str; 3] = ["drivers", "kvm", kselftests::BPF];
/// A program with one of these in its name runs for long, and checks little.
const SLOW_WORDS: [&str; 5] = ["bench", "perf", "speed", "stress", "torture"];
/// A target of so many sources takes as long to build as a program is worth.
const LARGE_TARGET: f64 = 60.0;
/// The C library makes these system calls under other names.
const WRAPPERS: [(&str, &str); 7] = [
    ("clone", "fork"),
    ("clone", "pthread_create"),
    ("execve", "execv"),
    ("newfstatat", "stat"),
    ("openat", "open"),
    ("prlimit64", "setrlimit"),
    ("wait4", "waitpid"),
];
/// KUnit's cases are picked for a change at most so many steps below a function that they call.
const MOST_KUNIT_STEPS: usize = 2;
const MOST_KUNIT_FILES: usize = 2;

struct Source {
    path: String,
    text: String,
}

pub struct TestSources {
    /// Each with its target.
    kselftests: Vec<(String, Source)>,
    kunit: Vec<Source>,
}

/// A clue that a source has, and how much it says.
type Find<'a> = (&'a Clue, f64);

fn spellings(clue: &Clue) -> Vec<&str> {
    let mut all = vec![&clue.word[..]];
    if clue.sort == Sort::SystemCall {
        all.push(
            clue.word.trim_start_matches("rt_").trim_end_matches(|letter: char| letter.is_ascii_digit()),
        );
        all.extend(WRAPPERS.iter().filter(|(call, _)| *call == clue.word).map(|(_, wrapper)| wrapper));
    }
    all.dedup();
    all
}

/// Whether a word is used as a clue of this `sort` would be, by the text `before` and `after` it.
fn is_used_as(sort: Sort, before: &str, after: &str) -> bool {
    let stands_alone = !before.ends_with(is_in_a_name);
    let is_called = stands_alone && after.starts_with('(');
    !after.starts_with(is_in_a_name)
        && match sort {
            Sort::SystemCall => is_called || ["__NR_", "SYS_", "sys_"].iter().any(|it| before.ends_with(it)),
            Sort::Function(_) => is_called,
            Sort::File => {
                before.ends_with('/') && !after.starts_with(".h")
                    || before.ends_with('"') && after.starts_with('"')
            }
            Sort::Subject | Sort::Hint => stands_alone,
        }
}

/// For each of `sources`, its finds. A clue says the more, the fewer of them have it.
fn search<'a>(sources: &[&Source], clues: &[&'a Clue]) -> Vec<Vec<Find<'a>>> {
    let mut by_word = BTreeMap::<&str, Vec<&Clue>>::new();
    for clue in clues {
        spellings(clue).into_iter().for_each(|word| by_word.entry(word).or_default().push(clue));
    }
    by_word.values_mut().for_each(|all| all.sort_by(|a, b| b.weight.total_cmp(&a.weight)));
    let (words, meanings) = (automaton(by_word.keys()), Vec::from_iter(by_word.values()));
    let count_in = |source: &&Source| {
        let mut counts = BTreeMap::<usize, (&Clue, f64)>::new();
        for found in words.iter().flat_map(|words| words.find_iter(&source.text)) {
            let (before, after) = (&source.text[..found.start()], &source.text[found.end()..]);
            let fitting = meanings[found.pattern().as_usize()]
                .iter()
                .filter(|clue| is_used_as(clue.sort, before, after));
            if let Some(clue) = fitting.min_by_key(|clue| clue.sort == Sort::Hint) {
                let (best, count) = counts.entry(found.pattern().as_usize()).or_insert((clue, 0.0));
                *count += 1.0;
                if best.sort == Sort::Hint {
                    *best = clue;
                }
            }
        }
        counts
    };
    let counts = Vec::from_iter(sources.iter().map(count_in));
    let mut users = vec![0.0; meanings.len()];
    counts.iter().flat_map(BTreeMap::keys).for_each(|word| users[*word] += 1.0);
    let all = sources.len() as f64 + 1.0;
    let finds = |(source, counts): (&&Source, BTreeMap<usize, (&'a Clue, f64)>)| {
        let find = |(word, (clue, count)): (usize, (&'a Clue, f64))| {
            let rarity = (all / users[word]).ln() / all.ln();
            let own_path = source.path.trim_start_matches(kselftests::FOLDER);
            let is_its_subject =
                spellings(clue).iter().any(|it| it.len() > 3 && own_path.contains(&it.to_lowercase()));
            (clue, clue.weight * rarity.powi(2) * (1.0 + count.ln()) * if is_its_subject { 3.0 } else { 1.0 })
        };
        counts.into_iter().map(find).collect()
    };
    sources.iter().zip(counts).map(finds).collect()
}

/// The sum of `finds`, and the best of them as a clause. `None` if they are only hints.
fn weigh(finds: &[Find]) -> Option<(f64, String)> {
    let (clue, _) = finds.iter().filter(|(clue, _)| clue.sort != Sort::Hint).max_by(|a, b| {
        (a.0.sort != Sort::Subject).cmp(&(b.0.sort != Sort::Subject)).then(a.1.total_cmp(&b.1))
    })?;
    let Clue { word, leads_to, .. } = clue;
    let why = match clue.sort {
        Sort::Subject | Sort::Hint => format!("it mentions {word}"),
        Sort::File => format!("it uses the file {word}, which leads to {leads_to}"),
        _ if word == leads_to => format!("it calls {word}"),
        _ => format!("it calls {word}, which leads to {leads_to}"),
    };
    Some((finds.iter().map(|(_, score)| score).sum(), why))
}

impl TestSources {
    /// `tree` has the files of `content`.
    pub fn read(content: &Content, tree: &Path, picker: &Picker) -> Result<Self> {
        let read = |path: &String| {
            Some(Source {
                path: path.clone(),
                text: String::from_utf8_lossy(&fs::read(tree.join(path)).ok()?).into_owned(),
            })
        };
        let is_a_program = |path: &&String| {
            lies_in(path, kselftests::FOLDER) && [".c", ".sh", ".py"].iter().any(|it| path.ends_with(it))
        };
        let is_left_out = |path: &str| NEVER_GUESSED.iter().any(|target| kselftests::holds(target, path));
        let files = content.files()?;
        let programs = files.keys().filter(is_a_program).filter(|path| !is_left_out(path));
        let kselftests = programs.filter_map(|path| picker.target_of(path).zip(read(path))).collect();
        Ok(Self { kselftests, kunit: picker.test_files.iter().filter_map(|file| read(&file.path)).collect() })
    }

    pub fn programs_with(&self, clues: &[Clue]) -> Vec<Candidate> {
        let clues = Vec::from_iter(clues.iter().filter(|clue| !matches!(clue.sort, Sort::Function(_))));
        let finds = search(&Vec::from_iter(self.kselftests.iter().map(|(_, source)| source)), &clues);
        let mut sizes = BTreeMap::<_, f64>::new();
        self.kselftests.iter().for_each(|(target, _)| *sizes.entry(target).or_default() += 1.0);
        let candidate = |((target, source), finds): (&(String, Source), Vec<Find>)| {
            let (score, why) = weigh(&finds)?;
            let is_slow = SLOW_WORDS.iter().any(|word| stem_of(&source.path).contains(word));
            let cost = (1.0 + sizes[target] / LARGE_TARGET) * if is_slow { 5.0 } else { 1.0 };
            Some(Candidate {
                target: target.clone(),
                source: Some(source.path.clone()),
                standing: Standing::Guessed,
                score: score / cost,
                why,
            })
        };
        self.kselftests.iter().zip(finds).filter_map(candidate).collect()
    }

    /// The best for the change in `path`, each with its reason. The tests of a driver need that built, so they are only for its own folder.
    pub fn kunit_files_with(&self, clues: &[Clue], path: &str) -> Vec<(String, String)> {
        let is_close = |clue: &&Clue| matches!(clue.sort, Sort::Function(steps) if steps <= MOST_KUNIT_STEPS);
        let home = |path: &str| {
            let parts =
                if ["drivers", "fs", "net", "sound"].iter().any(|top| lies_in(path, top)) { 2 } else { 1 };
            Vec::from_iter(path.split('/').take(parts)).join("/")
        };
        let sources = Vec::from_iter(
            self.kunit.iter().filter(|it| home(&it.path) == home(path) || lies_in(&it.path, "lib")),
        );
        let finds = search(&sources, &Vec::from_iter(clues.iter().filter(is_close)));
        let mut best = Vec::from_iter(
            sources.iter().zip(finds).filter_map(|(source, finds)| Some((source, weigh(&finds)?))),
        );
        best.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
        best.into_iter().take(MOST_KUNIT_FILES).map(|(source, (_, why))| (source.path.clone(), why)).collect()
    }
}
