//! Goes from changed code through all that names it, to the system calls and the files by which a test can reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use aho_corasick::AhoCorasick;
use kernbed_kernels::content::{folder_of, is_kernel_code, lies_in, stem_of};
use kernbed_messages::Result;

use super::definitions::{self, Definition, Kind, is_in_a_name, lines_back, words};
use super::names::COMMON_NAMES;
use crate::diff::{ChangedCode, Diff};

/// The way from a system call leads through these folders, and through those of the change. The first are searched
/// with all that they hold.
const WHOLE_FOLDERS: [&str; 8] = ["block", "init", "io_uring", "ipc", "kernel", "lib", "mm", "security"];
const FOLDERS: [&str; 10] = [
    "drivers/base",
    "drivers/char",
    "drivers/tty",
    "fs",
    "fs/proc",
    "include/linux",
    "net",
    "net/core",
    "net/ipv4",
    "net/unix",
];
const MOST_STEPS: usize = 7;
/// After each step, only so many of the likeliest ways are followed.
const MOST_WAYS: usize = 48;
/// What is left of a way's weight after one step.
const DECAY: f64 = 0.8;

/// A word that the source of a test which reaches the change may have.
pub struct Clue {
    pub word: String,
    pub sort: Sort,
    pub weight: f64,
    /// The changed definition that it leads to.
    pub leads_to: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    SystemCall,
    /// The name of one in `/proc`, `/sys` or `/dev`.
    File,
    /// One that KUnit's cases can call, with how many steps lie between it and the change.
    Function(usize),
    /// The name of the changed file.
    Subject,
    /// It counts only beside one of the others.
    Hint,
}

pub struct KernelSource(BTreeMap<String, String>);

/// A definition from which the change can be reached.
#[derive(Clone)]
struct Way<'a> {
    path: &'a str,
    definition: Definition<'a>,
    weight: f64,
    leads_to: &'a str,
}

impl Way<'_> {
    fn is_only_in_its_file(&self) -> bool {
        self.definition.kind == Kind::Static && self.path.ends_with(".c")
    }

    fn clue(&self, word: &str, sort: Sort, share: f64) -> Clue {
        Clue { word: word.into(), sort, weight: self.weight * share, leads_to: self.leads_to.into() }
    }
}

/// The place of each of `patterns` in `text` that is a whole word, by the pattern's own place.
fn mentions<'a>(patterns: &'a AhoCorasick, text: &'a str) -> impl Iterator<Item = (usize, usize)> {
    let is_whole = |found: &aho_corasick::Match| {
        !text[..found.start()].ends_with(is_in_a_name) && !text[found.end()..].starts_with(is_in_a_name)
    };
    patterns.find_iter(text).filter(is_whole).map(|found| (found.pattern().as_usize(), found.start()))
}

pub fn automaton<T: AsRef<[u8]>>(words: impl IntoIterator<Item = T>) -> Option<AhoCorasick> {
    AhoCorasick::builder().match_kind(aho_corasick::MatchKind::LeftmostLongest).build(words).ok()
}

impl KernelSource {
    /// `tree` has the files after `diff`.
    pub fn read(diff: &Diff, tree: &Path) -> Result<Self> {
        let port = format!("arch/{}", diff.after.source.arch().images.folder);
        let changed: BTreeSet<_> = diff.code().map(|(path, _)| folder_of(path)).collect();
        let is_on_the_way = |path: &&String| {
            let is_near = FOLDERS.contains(&folder_of(path)) || changed.contains(folder_of(path));
            is_kernel_code(path)
                && (is_near || WHOLE_FOLDERS.iter().chain([&&port[..]]).any(|it| lies_in(path, it)))
        };
        let with_text = |path: &String| {
            Some((path.clone(), String::from_utf8_lossy(&fs::read(tree.join(path)).ok()?).into_owned()))
        };
        Ok(Self(diff.after.files()?.keys().filter(is_on_the_way).filter_map(with_text).collect()))
    }

    pub fn clues_to(&self, path: &str, code: &ChangedCode) -> Vec<Clue> {
        let Some((path, text)) = self.0.get_key_value(path) else { return Vec::new() };
        let starts = Vec::from_iter([0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)));
        let (mut ways, mut clues) = (Vec::<Way>::new(), Vec::new());
        for at in code.places().filter_map(|number| starts.get(number as usize - 1).copied()) {
            let Some(definition) = definitions::around(text, at) else { continue };
            let way = Way { path, leads_to: definition.name, definition, weight: 1.0 };
            clues.extend(clues_at(&way, text, at));
            let near = lines_back(text, at).take(4).flat_map(words);
            clues.extend(near.filter(|word| is_a_constant(word)).map(|word| way.clue(word, Sort::Hint, 0.5)));
            if ways.iter().all(|known| known.definition != way.definition) {
                let parts = way.leads_to.split('_').filter(|part| part.len() > 4);
                clues.extend(parts.map(|part| way.clue(part, Sort::Hint, 0.5)));
                ways.push(way);
            }
        }
        if let Some(way) = ways.first().filter(|_| !COMMON_NAMES.contains(&stem_of(path))) {
            clues.extend(
                [stem_of(path).to_owned(), stem_of(path).to_uppercase()]
                    .map(|word| way.clue(&word, Sort::Subject, 0.25)),
            );
        }
        let mut seen = BTreeSet::new();
        for steps in 0..MOST_STEPS {
            ways.sort_by(|a, b| b.weight.total_cmp(&a.weight));
            ways.retain(|way| seen.insert((way.path, way.definition.clone())));
            for way in ways.extract_if(.., |way| way.definition.kind == Kind::SystemCall) {
                clues.push(way.clue(way.definition.name, Sort::SystemCall, 1.0));
            }
            ways.truncate(MOST_WAYS);
            let callable = ways.iter().filter(|way| !way.is_only_in_its_file());
            clues.extend(callable.map(|way| way.clue(way.definition.name, Sort::Function(steps), 1.0)));
            ways = self.users_of(&ways, &mut clues);
        }
        clues
    }

    /// Adds the `clues` that lie where they are used.
    fn users_of<'a>(&'a self, ways: &[Way<'a>], clues: &mut Vec<Clue>) -> Vec<Way<'a>> {
        let Some(names) = automaton(ways.iter().map(|way| way.definition.name)) else { return Vec::new() };
        let is_searched = |path: &str| ways.iter().any(|way| !way.is_only_in_its_file() || way.path == path);
        let mut users = vec![BTreeMap::new(); ways.len()];
        for (path, text) in self.0.iter().filter(|(path, _)| is_searched(path)) {
            for (place, at) in mentions(&names, text) {
                let is_another = ways[place].is_only_in_its_file() && ways[place].path != path;
                // As in `ops->open`, where it is a member that has the same name.
                let is_a_member = text[..at].ends_with("->") || text[..at].ends_with('.');
                if is_another || is_a_member || definitions::is_in_a_comment(text, at) {
                    continue;
                }
                if let Some(user) = definitions::around(text, at).filter(|it| *it != ways[place].definition) {
                    users[place].insert((&path[..], user), (text, at));
                }
            }
        }
        let mut all = Vec::new();
        for (way, users) in ways.iter().zip(users) {
            // The more users a definition has, the less any one of them says.
            let weight = way.weight * DECAY / (users.len() as f64).sqrt();
            for ((path, definition), (text, at)) in users {
                let user = Way { path, definition, weight, leads_to: way.leads_to };
                clues.extend(clues_at(&user, text, at));
                all.push(user);
            }
        }
        all
    }
}

fn is_a_constant(word: &str) -> bool {
    word.contains('_') && !word.starts_with("CONFIG_") && !word.contains(char::is_lowercase)
}

/// What the lines at the byte `at` say of how a program comes there.
fn clues_at(way: &Way, text: &str, at: usize) -> Vec<Clue> {
    let line = lines_back(text, at).next().unwrap_or_default().trim_start();
    let mut clues = Vec::from_iter(
        definitions::case_around(text, at).map(|constant| way.clue(constant, Sort::Hint, 2.0)),
    );
    // A table of operations calls its members after the system calls, and an entry of one may have a name.
    let member = line.strip_prefix('.').and_then(|rest| words(rest).next());
    clues.extend(
        member.into_iter().flat_map(|name| name.split('_')).map(|part| way.clue(part, Sort::Hint, 0.5)),
    );
    let entry = lines_back(text, at).take(8).take_while(|it| member.is_some() && !it.contains('{'));
    let named = entry.filter(|it| it.contains("name")).chain([line]);
    let is_a_file = |name: &&str| {
        name.len() > 2 && name.chars().all(|letter| is_in_a_name(letter) || "-.".contains(letter))
    };
    let file = named.filter_map(|it| it.split('"').nth(1)).find(is_a_file);
    let attribute = ["_show", "_store"].iter().find_map(|ending| way.definition.name.strip_suffix(ending));
    clues.extend(file.or(attribute).map(|name| way.clue(name, Sort::File, 1.0)));
    clues
}
