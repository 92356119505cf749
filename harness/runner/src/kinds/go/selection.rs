//! The flags that have a Go test binary run some tests, or some subtests of one.
//!
//! Go parts a pattern at each `|` and each `/` outside brackets, and matches one regular expression to each part of a name.

use std::collections::BTreeMap;

use kernbed_results::{Pattern, SubtestFilter};

/// Linux takes no argument longer than 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;
const NOTHING: &str = r"[^\s\S]";

/// A subtest that is denied: the rest of its name, and whether all that starts like that is denied too.
#[derive(Clone, Copy)]
struct Denied<'a> {
    name: &'a str,
    is_a_start: bool,
}

/// The patterns of `-test.run` and `-test.skip`.
pub struct Flags {
    run: String,
    /// For what `run` cannot express. Go has it from 1.20.
    pub skip: Option<String>,
}

impl Flags {
    pub fn words(&self) -> Vec<String> {
        let skip = self.skip.iter().map(|skip| format!("-test.skip={skip}"));
        [format!("-test.run={}", self.run)].into_iter().chain(skip).collect()
    }
}

/// For as few runs as take in `each` of these tests.
pub fn for_tests(each: &[Flags]) -> Vec<Flags> {
    let longest = each.iter().map(|flags| flags.run.len() + 1).max().unwrap_or(1);
    let joined = |group: &[Flags]| Flags {
        run: Vec::from_iter(group.iter().map(|flags| &flags.run[..])).join("|"),
        skip: group.iter().flat_map(|flags| flags.skip.clone()).reduce(|all, skip| all + "|" + &skip),
    };
    each.chunks((LONGEST_ARGUMENT / longest).max(1)).map(joined).collect()
}

/// No subtest that is denied runs. One that is merely not allowed may.
pub fn for_subtests(function: &str, subtests: &SubtestFilter) -> Flags {
    let (test, mut plain, mut others) = (format!("^{function}$"), Vec::new(), Vec::new());
    for pattern in &subtests.except {
        let Pattern::Name(pieces) = pattern else { continue };
        match &pieces[..] {
            [name] => plain.push(Denied { name, is_a_start: false }),
            [name, end] if end.is_empty() => plain.push(Denied { name, is_a_start: true }),
            _ => {
                let parts = |piece: &String| Vec::from_iter(piece.split('/').map(quoted)).join("$/^");
                others.push(format!("{test}/^{}$", Vec::from_iter(pieces.iter().map(parts)).join(".*")));
            }
        }
    }
    let run = match allowed_starts(subtests) {
        _ if !plain.is_empty() => all_but(&test, &plain).join("|"),
        Some(starts) => format!("{test}/^({})", starts.join("|")),
        None => test,
    };
    Flags { run, skip: (!others.is_empty()).then(|| others.join("|")) }
}

/// How the name of each subtest that is allowed must start. `None` if any may be.
fn allowed_starts(subtests: &SubtestFilter) -> Option<Vec<String>> {
    let start = |pattern: &Pattern| match pattern {
        Pattern::Name(pieces) => pieces.first()?.split('/').next().map(quoted),
        Pattern::Numbers(_) => None,
    };
    subtests.only.as_ref()?.iter().map(start).collect()
}

/// The patterns for all that lies in `outer` and is not `denied`.
fn all_but(outer: &str, denied: &[Denied]) -> Vec<String> {
    let (mut here, mut deeper) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for one in denied {
        match one.name.split_once('/') {
            Some((first, name)) => deeper.entry(first).or_default().push(Denied { name, ..*one }),
            None => here.push(*one),
        }
    }
    deeper.retain(|name, _| {
        !here.iter().any(|it| *name == it.name || it.is_a_start && name.starts_with(it.name))
    });
    here.extend(deeper.keys().map(|name| Denied { name, is_a_start: false }));
    let inner =
        deeper.iter().flat_map(|(name, denied)| all_but(&format!("{outer}/^{}$", quoted(name)), denied));
    [format!("{outer}/^{}", none_of(&here))].into_iter().chain(inner).collect()
}

/// Matches the start of any other name. Go's expressions cannot negate, so this spells out where a name may differ.
fn none_of(denied: &[Denied]) -> String {
    let mut by_letter = BTreeMap::<char, Vec<_>>::new();
    for one in denied {
        let mut letters = one.name.chars();
        match letters.next() {
            Some(letter) => {
                by_letter.entry(letter).or_default().push(Denied { name: letters.as_str(), ..*one })
            }
            None if one.is_a_start => return NOTHING.into(),
            None => {}
        }
    }
    let taken = quoted(&String::from_iter(by_letter.keys()));
    let mut ways = vec![if taken.is_empty() { ".".into() } else { format!("[^{taken}]") }];
    ways.extend(denied.iter().all(|one| !one.name.is_empty()).then(|| "$".into()));
    ways.extend(by_letter.iter().map(|(letter, rests)| quoted(&letter.to_string()) + &none_of(rests)));
    format!("({})", ways.join("|"))
}

fn quoted(text: &str) -> String {
    let quoted = |letter: char| {
        if letter.is_ascii_alphanumeric() { letter.into() } else { format!(r"\x{{{:x}}}", letter as u32) }
    };
    text.chars().map(quoted).collect::<Vec<String>>().concat()
}
