//! What earlier validations of a tree have found out about its kselftests. It is a cache, and only bears on the picks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use kernbed_kernels::files::{read_json, write_json};
use kernbed_kernels::{Checks, Source};
use kernbed_runner::tree::kselftests;
use serde::{Deserialize, Serialize};

use super::{Candidate, Standing};
use crate::diff::ChangedCode;

/// By so much a program is likelier that has reached a function, and less likely that has not.
const FACTOR: f64 = 4.0;
/// A program that takes this long counts half.
const LONG: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize, Serialize)]
pub struct Memory {
    /// By the name that a [`Candidate`] would give each.
    programs: BTreeMap<String, Program>,
}

#[derive(Default, Deserialize, Serialize)]
struct Program {
    /// How long it has run, or how long before it was stopped.
    time: Duration,
    /// The same for each level of checks, which change it manifold, with the id of the content on which that was.
    times: BTreeMap<u8, (String, Duration)>,
    /// For each file that has had counters, the functions there that it has run.
    reached: BTreeMap<String, Vec<String>>,
}

fn file_of(source: &Source) -> PathBuf {
    source.notes().join(format!("reach-{}.json", source.arch().name))
}

/// Without the ending of a script.
fn key(test: &str) -> &str {
    test.trim_end_matches(".sh").trim_end_matches(".py")
}

impl Memory {
    pub fn recall(source: &Source) -> Self {
        read_json(&file_of(source)).unwrap_or_default()
    }

    pub fn keep(&self, source: &Source) {
        let _ = write_json(&file_of(source), self);
    }

    pub fn time_of(&self, test: &str, content: &str, checks: Checks) -> Option<Duration> {
        let (timed_on, time) = self.programs.get(key(test))?.times.get(&(checks as u8))?;
        (timed_on == content).then_some(*time)
    }

    pub fn note_time(&mut self, test: &str, content: &str, checks: Checks, time: Duration) {
        let program = self.programs.entry(key(test).into()).or_default();
        program.time = time;
        program.times.insert(checks as u8, (content.into(), time));
    }

    pub fn note_reach(&mut self, test: &str, path: &str, functions: Vec<String>) {
        self.programs.entry(key(test).into()).or_default().reached.insert(path.into(), functions);
    }

    /// `guesses` for the change in `path`, with the scores that experience gives them, and with the programs that they lack.
    pub fn weigh(&self, mut guesses: Vec<Candidate>, path: &str, code: &ChangedCode) -> Vec<Candidate> {
        let changed = Vec::from_iter(code.functions().into_iter().map(|function| function.name()));
        let best = guesses.iter().map(|guess| guess.score).max_by(f64::total_cmp).unwrap_or(1.0);
        for (name, program) in &self.programs {
            let reached = program.reached.get(path).filter(|_| !changed.is_empty());
            let reached =
                reached.map(|all| changed.iter().find(|it| all.iter().any(|function| function == *it)));
            let known = guesses.iter_mut().find(|guess| guess.likely_name().as_ref() == Some(name));
            match (known, reached, name.split_once(':')) {
                (Some(guess), ..) => {
                    guess.score *= reached
                        .map_or(1.0, |function| if function.is_some() { FACTOR } else { 1.0 / FACTOR });
                    guess.score /= 1.0 + program.time.div_duration_f64(LONG);
                }
                (None, Some(Some(function)), Some((target, file))) => guesses.push(Candidate {
                    target: target.into(),
                    source: Some(format!("{}/{target}/{file}", kselftests::FOLDER)),
                    standing: Standing::Guessed,
                    score: best / 2.0,
                    why: format!("it has reached {function} before"),
                }),
                _ => {}
            }
        }
        guesses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_holds_only_for_its_content_and_its_checks() {
        let (mut memory, [slow, quick]) = (Memory::default(), [30, 12].map(Duration::from_secs));
        memory.note_time("a:b", "base", Checks::Checkers, slow);
        assert_eq!(memory.time_of("a:b", "base", Checks::Injection), None);
        memory.note_time("a:b", "base", Checks::Injection, quick);
        assert_eq!(memory.time_of("a:b", "base", Checks::Checkers), Some(slow));
        assert_eq!(memory.time_of("a:b", "base", Checks::Injection), Some(quick));
        assert_eq!(memory.time_of("a:b", "other", Checks::Checkers), None);
    }
}
