//! The patterns that select tests and subtests, and how they are escaped.
//!
//! Both the runner and an agent match them. They have this crate to themselves so that an agent can be built without
//! the reports. Its Rust interface serves kernbed's other crates, and is promised to no one else.
#![allow(missing_docs, reason = "this is no public interface")]

use serde::{Deserialize, Serialize};

/// How a list's names are matched.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Anywhere in the name, as for `-t` and `-b`.
    Substring,
    /// The whole name, as for `-a` and `-d`.
    Glob,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Pattern {
    /// The texts between the wildcards.
    Name(Vec<String>),
    Numbers(Vec<(u32, u32)>),
}

impl Pattern {
    /// `*` is the only wildcard, and `\` takes the meaning from what follows it.
    pub fn glob(text: &str) -> Self {
        Self::Name(split(text, '*').into_iter().map(unescape).collect())
    }

    pub fn name(text: &str, mode: Mode) -> Self {
        match mode {
            Mode::Glob if !text.is_empty() => Self::glob(text),
            _ => Self::Name([""].into_iter().chain(split(text, '*')).chain([""]).map(unescape).collect()),
        }
    }

    pub fn numbers(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            match (low.trim().parse(), high.trim().parse()) {
                (Ok(low), Ok(high)) if low <= high => Ok((low, high)),
                _ => Err(format!("{part:?} is no number or range; write them as in 1,3-5/2-4")),
            }
        };
        text.split(',').map(range).collect::<Result<_, _>>().map(Self::Numbers)
    }

    /// The one name that it matches, if it has no wildcard.
    pub fn plain_name(&self) -> Option<&str> {
        match self {
            Self::Name(pieces) if pieces.len() == 1 => Some(&pieces[0]),
            _ => None,
        }
    }

    /// As a glob in which nothing can be escaped, so that each of `special` stands as a wildcard.
    pub fn loosely(&self, special: &[char]) -> Option<String> {
        let Self::Name(pieces) = self else { return None };
        Some(pieces.join("*").replace(special, "*"))
    }

    pub fn matches(&self, name: &str, number: u32) -> bool {
        match self {
            Self::Numbers(ranges) => ranges.iter().any(|(low, high)| (*low..=*high).contains(&number)),
            Self::Name(pieces) => match &pieces[..] {
                [first, middle @ .., last] => {
                    let inner = name.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
                    let found = |inner| {
                        middle
                            .iter()
                            .try_fold(inner, |rest: &str, piece| Some(rest.split_once(&piece[..])?.1))
                    };
                    inner.and_then(found).is_some()
                }
                [whole] => whole == name,
                [] => name.is_empty(),
            },
        }
    }
}

/// Which of one test's subtests run.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct SubtestFilter {
    /// `None` allows them all.
    pub only: Option<Vec<Pattern>>,
    pub except: Vec<Pattern>,
}

impl SubtestFilter {
    /// A subtest inside another is allowed with it, but can still be denied.
    pub fn allows(&self, name: &str, number: u32, nested: bool) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name, number));
        !any(&self.except) && (nested || self.only.as_deref().is_none_or(any))
    }

    /// What it allows, unless that is everything, and what it denies.
    pub fn patterns(&self) -> (Option<&[Pattern]>, &[Pattern]) {
        (self.only.as_deref(), &self.except)
    }

    /// Whether the test was selected only for the sake of some subtests.
    pub fn is_narrowed(&self) -> bool {
        self.only.is_some()
    }
}

/// The pieces of `text` between each `separator` that has no `\` before it.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let mut escaped = false;
    let is_separator = move |letter| {
        let separates = letter == separator && !escaped;
        escaped = letter == '\\' && !escaped;
        separates
    };
    text.split(is_separator).collect()
}

/// `name` as a part of an entry that matches it and nothing else.
pub fn escape_entry(name: &str) -> String {
    let last = name.char_indices().next_back().map_or(0, |(at, _)| at);
    let mut entry = String::with_capacity(name.len());
    for (at, letter) in name.char_indices() {
        let is_space_at_an_end = letter.is_whitespace() && (at == 0 || at == last);
        if "\\*/,#".contains(letter) || is_space_at_an_end || letter == '@' && at == 0 {
            entry.push('\\');
        }
        entry.push(letter);
    }
    entry
}

pub fn unescape(text: &str) -> String {
    let mut letters = text.chars();
    std::iter::from_fn(|| {
        letters.next().map(|letter| if letter == '\\' { letters.next().unwrap_or('\\') } else { letter })
    })
    .collect()
}

/// Trims white space, but for a space at the end that is escaped.
pub fn trim(text: &str) -> &str {
    let text = text.trim_start();
    let bare = text.trim_end();
    let escaped = (bare.len() - bare.trim_end_matches('\\').len()) % 2 == 1;
    &text[..bare.len() + text[bare.len()..].chars().next().filter(|_| escaped).map_or(0, char::len_utf8)]
}
