//! Hands out the kselftests that were picked, a few at a time and the likeliest first, for as long as there is time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kernbed_kernels::content::{folder_of, name_of, stem_of};
use kernbed_kernels::{BuildError, Checks, Content};
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::text::{self, one_line};
use kernbed_results::{Run, Selection, Status};
use kernbed_runner::tree::kselftests::{self, Leeway};

use super::programs::Program;
use crate::coverage::Reached;
use crate::pick::{Candidate, Memory, Standing};
use crate::tree_suites::suite_of_target;

/// No round begins once it has taken this long to build the programs, and to run them on the kernel before the change.
const BUDGET: Duration = Duration::from_secs(300);
/// A program that takes longer there is given up. The likeliest few get more time.
pub const SECONDS: u64 = 30;
const SECONDS_OF_THE_BEST: u64 = 150;
const BEST: usize = 2;
/// After the change it gets so many times what it has taken before, since counters make it slower.
const SLACK: u64 = 3;
const PROGRAMS_IN_A_ROUND: usize = 6;
/// Each has to be built.
const GUESSED_TARGETS_IN_A_ROUND: usize = 3;
/// A guess waits for a later round if it is less likely than this part of the round's likeliest.
const LEAST_SHARE: f64 = 0.5;

#[derive(Default)]
pub struct Rounds {
    candidates: VecDeque<Candidate>,
    /// The programs of the candidates that have been looked at.
    waiting: VecDeque<Program>,
    seen: BTreeSet<String>,
    /// The programs and their files, for each target that has been built.
    listed: BTreeMap<String, Vec<(String, PathBuf)>>,
    /// Those of them that build only in part, already on the base.
    broken: BTreeSet<String>,
    spent: Duration,
    /// The id of its content.
    base: String,
    checks: Checks,
    pub memory: Memory,
    /// Those that both kernels run.
    pub chosen: Vec<Program>,
    too_slow: Vec<String>,
    remarks: Vec<String>,
}

impl Rounds {
    pub fn new(candidates: Vec<Candidate>, memory: Memory, base: &Content, checks: Checks) -> Self {
        Self { candidates: candidates.into(), memory, base: base.id.clone(), checks, ..Self::default() }
    }

    /// The programs of the next round, which are of no less than this `standing`. Their source is that of `ends`,
    /// which are the base and the last patch.
    pub fn next(
        &mut self,
        standing: Standing,
        ends: [&Content; 2],
        selection: &Selection,
    ) -> Result<Vec<Program>> {
        let (mut round, mut guessed_targets) = (Vec::<Program>::new(), BTreeSet::new());
        let standing = if self.spent > BUDGET { Standing::Required } else { standing };
        let mut best_score = None;
        loop {
            let is_full =
                round.iter().filter(|it| it.standing < Standing::Required).count() >= PROGRAMS_IN_A_ROUND;
            let least = if is_full { Standing::Required } else { standing };
            if let Some(place) = self.waiting.iter().position(|it| it.standing >= least) {
                round.extend(self.waiting.remove(place));
                continue;
            }
            let has_room = |it: &Candidate| {
                let is_likely = best_score.is_none_or(|best| it.score >= LEAST_SHARE * best);
                let can_be_built = guessed_targets.len() < GUESSED_TARGETS_IN_A_ROUND;
                it.standing > Standing::Guessed
                    || guessed_targets.contains(&it.target)
                    || round.is_empty()
                    || is_likely && can_be_built
            };
            let place = self.candidates.iter().position(|it| it.standing >= least && has_room(it));
            let Some(candidate) = place.and_then(|place| self.candidates.remove(place)) else {
                return Ok(round);
            };
            guessed_targets
                .extend((candidate.standing == Standing::Guessed).then(|| candidate.target.clone()));
            best_score = best_score.filter(|_| !round.is_empty()).or(Some(candidate.score));
            self.look_at(&candidate, ends, selection)?;
        }
    }

    fn look_at(&mut self, candidate: &Candidate, ends: [&Content; 2], selection: &Selection) -> Result<()> {
        if !self.listed.contains_key(&candidate.target) {
            let start = Instant::now();
            self.list(candidate, ends, selection)?;
            self.spent += start.elapsed();
        }
        for name in programs_of(candidate, &self.listed[&candidate.target]) {
            self.add(name, candidate, selection);
        }
        Ok(())
    }

    fn add(
        &mut self,
        name: String,
        Candidate { target, standing, source, why, .. }: &Candidate,
        selection: &Selection,
    ) {
        if !selection.includes(&name, None) || !self.seen.insert(name.clone()) {
            return;
        }
        let seconds = if self.seen.len() <= BEST { SECONDS_OF_THE_BEST } else { SECONDS };
        let seconds = Some(seconds).filter(|_| *standing < Standing::Required);
        let last_time = self.memory.time_of(&name, &self.base, self.checks);
        if seconds.is_some_and(|limit| last_time >= Some(Duration::from_secs(limit))) {
            return self.too_slow.push(name);
        }
        self.waiting.push_back(Program {
            name,
            target: target.clone(),
            is_of_a_broken_target: self.broken.contains(target),
            standing: *standing,
            why: source.as_ref().map(|_| why.clone()),
            seconds,
        });
    }

    /// The programs of `target` in `content`, or else why it does not build.
    fn build(&mut self, content: &Content, target: &str) -> Result<Result<Vec<(String, PathBuf)>>> {
        if !kselftests::exists(content, target)? {
            return Ok(Ok(Vec::new()));
        }
        let leeway = if self.broken.contains(target) { Leeway::Broken } else { Leeway::Libraries };
        let installed = match kselftests::install(content, target, None, leeway) {
            Ok(installed) => installed,
            Err(BuildError::DoesNotBuild(error)) => return Ok(Err(error)),
            Err(BuildError::Other(error)) => return Err(error),
        };
        let remark = |why| format!("A part of the {target} kselftests does not build, as {why}.");
        self.remarks.extend(installed.what_is_missing().map(remark));
        Ok(kselftests::listed_in(&installed.dir()))
    }

    /// Builds the target of `candidate` as both `ends` have it.
    fn list(&mut self, candidate: &Candidate, ends: [&Content; 2], selection: &Selection) -> Result<()> {
        let target = &candidate.target;
        let before = match self.build(ends[0], target)? {
            Ok(before) => before,
            Err(error) if candidate.standing == Standing::Guessed => {
                let remark = format!(
                    "The {target} kselftests might reach the change, and do not build: {}",
                    error.cause()
                );
                say(one_line(&remark));
                self.remarks.push(remark);
                self.listed.insert(target.clone(), Vec::new());
                return Ok(());
            }
            Err(_) => {
                self.broken.insert(target.clone());
                self.build(ends[0], target)?.unwrap_or_default()
            }
        };
        let after = match self.build(ends[1], target)? {
            Err(error) if before.is_empty() => return Err(error),
            after => after.unwrap_or_default(),
        };
        // What the change adds, removes or breaks is run whatever it takes.
        let why = "the change adds or removes it".into();
        let changed = Candidate {
            standing: Standing::Required,
            source: Some(target.clone()),
            why,
            ..candidate.clone()
        };
        let names =
            |list: &[(String, PathBuf)]| BTreeSet::from_iter(list.iter().map(|(name, _)| name.clone()));
        for name in names(&before).symmetric_difference(&names(&after)) {
            self.add(name.clone(), &changed, selection);
        }
        self.listed.insert(target.clone(), [after, before].concat());
        Ok(())
    }

    /// Takes the `runs` of a `round` on the kernel before the change, and leaves in both what has ended in time.
    pub fn judge_pace(&mut self, round: &mut Vec<Program>, runs: &mut Vec<Run>) {
        for test in runs.iter().flat_map(|run| &run.tests).filter(|test| test.status != Status::NotRun) {
            let Some(program) = round.iter_mut().find(|it| it.name == test.name) else { continue };
            let mut time = Duration::from_millis(test.duration_ms);
            if let Some(limit) = &mut program.seconds {
                if test.status == Status::Timeout && time.as_secs() + 1 >= *limit {
                    time = time.max(Duration::from_secs(*limit));
                    self.too_slow.push(test.name.clone());
                }
                *limit = SECONDS.max(SLACK * (time.as_secs() + 1));
            }
            self.memory.note_time(&test.name, &self.base, self.checks, time);
            self.spent += time;
        }
        round.retain(|program| !self.too_slow.contains(&program.name));
        runs.retain(|run| run.tests.iter().all(|test| !self.too_slow.contains(&test.name)));
        self.chosen.extend(round.iter().cloned());
    }

    /// Whether the suite of this name is made of guesses alone.
    pub fn has_only_guessed(&self, suite: &str) -> bool {
        let own = self.chosen.iter().filter(|program| suite_of_target(&program.target) == suite);
        own.map(|program| program.standing).max() == Some(Standing::Guessed)
    }

    pub fn remember(&mut self, reached: &Reached) {
        for of_file in reached.functions.chunk_by(|a, b| a.path == b.path) {
            for Program { name, .. } in &self.chosen {
                let functions = of_file.iter().filter(|function| function.tests.contains(name));
                self.memory.note_reach(name, &of_file[0].path, functions.map(|it| it.name.clone()).collect());
            }
        }
    }

    /// What was picked, and has not been run.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::from_iter(BTreeSet::from_iter(self.remarks.clone()));
        if !self.too_slow.is_empty() {
            remarks.push(format!(
                "These take too long, and were left out: {}. -a runs them.",
                self.too_slow.join(", ")
            ));
        }
        let waiting = self.waiting.iter().map(|it| (&it.target, it.standing));
        let left = waiting.chain(self.candidates.iter().map(|it| (&it.target, it.standing)));
        let targets = BTreeSet::from_iter(
            left.filter(|(_, standing)| *standing == Standing::Named).map(|(target, _)| &target[..]),
        );
        if !targets.is_empty() {
            let targets = Vec::from_iter(targets).join(", ");
            let why = if self.spent > BUDGET {
                "There was no time for"
            } else {
                "A failure has ended the search before"
            };
            remarks.push(format!(
                "{why} the rest of these kselftests: {targets}. --kselftest runs a whole target."
            ));
        }
        remarks
    }
}

/// The names of those among a target's programs that the source of `candidate` goes into, or that run what it does.
fn programs_of(candidate: &Candidate, listed: &[(String, PathBuf)]) -> Vec<String> {
    let named = |wanted: &dyn Fn(&str, &PathBuf) -> bool| {
        let all = listed
            .iter()
            .filter(|(name, file)| wanted(name.rsplit([':', '/']).next().unwrap_or_default(), file));
        Vec::from_iter(all.map(|(name, _)| name.clone()))
    };
    let Some(source) = &candidate.source else { return named(&|_, _| true) };
    // On x86, one source gives a program for each width.
    let own = named(&|file, _| {
        stem_of(file).trim_end_matches("_32").trim_end_matches("_64") == stem_of(source)
            || stem_of(file) == stem_of(source)
    });
    let scripts_with = |word: &str| {
        let is_a_word = |text: &str| {
            text.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))
                .any(|it| it == word)
        };
        named(&|name, file| name.contains('.') && text::read(file).is_ok_and(|text| is_a_word(&text)))
    };
    let is_in_a_subfolder = folder_of(source) != format!("{}/{}", kselftests::FOLDER, candidate.target);
    let by_folder = || if is_in_a_subfolder { scripts_with(name_of(folder_of(source))) } else { Vec::new() };
    let is_a_program = [".c", ".sh", ".py"].iter().any(|ending| source.ends_with(ending));
    let by_scripts = || if is_a_program { scripts_with(stem_of(source)) } else { Vec::new() };
    // A file that many scripts read is no reason to run them all, whatever that takes.
    let by_scripts = || Some(by_scripts()).filter(|all| all.len() <= PROGRAMS_IN_A_ROUND).unwrap_or_default();
    [own, by_scripts(), by_folder()].into_iter().find(|names| !names.is_empty()).unwrap_or_default()
}
