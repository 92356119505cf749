//! Says of each changed line whether it ran, never ran, was left out, or is no code.

use std::collections::{BTreeMap, BTreeSet};

use kernbed_kernels::makefiles::other_architecture;
use kernbed_kernels::outline::{Function, Role};
use kernbed_kernels::{Condition, KernelConfig};
use kernbed_messages::Result;
use kernbed_results::Run;
use kernbed_results::lines::{Edit, Reach, SourceFile, SourceLine};

use super::preprocess::kept_regions;
use super::stacks::places_in;
use super::surveyor::BuiltFile;
use super::tally::{During, Hits, Tally};
use crate::diff::{ChangedCode, Diff};

/// These keep counters out of a function.
const EXEMPTIONS: [&str; 3] = ["noinstr", "__cpuidle", "__no_profile"];

pub struct Reached {
    pub files: Vec<SourceFile>,
    /// Whether the kernel has given counts.
    pub is_counted: bool,
    pub remarks: Vec<String>,
    /// If the kernel has none of the changed code, so that no test can have shown anything: why, for each file.
    pub all_left_out: Option<Vec<String>>,
    /// Every function of the changed files that have counters.
    pub functions: Vec<ReachedFunction>,
}

pub struct ReachedFunction {
    pub path: String,
    pub name: String,
    pub is_changed: bool,
    /// It is freed once the kernel has booted.
    pub is_for_the_boot: bool,
    /// Those that have run any of it.
    pub tests: BTreeSet<String>,
}

/// What became of one line.
enum Fate {
    Counted(Hits),
    LeftOut(String),
    NotCounted(String),
    NotCode,
}

/// All that is known of one changed source file.
struct Evidence<'a> {
    path: &'a str,
    /// The architecture that the file is for alone, unless that is the kernel's.
    other_arch: Option<&'a str>,
    code: &'a ChangedCode,
    config: &'a KernelConfig,
    /// `None` if the kernel was built without it.
    built: Option<&'a BuiltFile>,
    kept_regions: Option<BTreeSet<usize>>,
    /// The lines that have run, or why that is not known.
    hits: Result<&'a BTreeMap<u32, Hits>, &'a str>,
    /// Why a line that has no count may have run all the same.
    doubt: Option<&'a str>,
}

impl Reached {
    /// `runs` are those that the `tally` is of.
    pub fn of(diff: &Diff, tally: &mut Tally, runs: &[Run]) -> Result<Self> {
        let mut all_hits = tally.add_up(&diff.after.source.check_out(&diff.after.id)?)?;
        let survey = tally.survey();
        for test in runs.iter().flat_map(|run| &run.tests).filter(|test| tally.lost.contains(&test.name)) {
            for (path, number) in test.faults.iter().flat_map(places_in) {
                let hits = all_hits
                    .get_or_insert_default()
                    .entry(path.into())
                    .or_default()
                    .entry(number)
                    .or_default();
                (hits.count, hits.is_whole) = (hits.count.max(1), true);
                hits.during.insert(During::Test(test.name.clone()));
            }
        }
        let doubt = tally.lost.first().map(|test| format!("the counts of {test} were lost with its guest"));
        let obstacle = survey
            .facts
            .obstacle
            .as_deref()
            .or(all_hits.is_none().then_some("no guest has given its counts"));
        let (mut files, none) = (Vec::new(), BTreeMap::new());
        let (mut parts, mut functions) = (Vec::new(), Vec::new());
        for file in &diff.files {
            let evidence = file.code.as_ref().map(|code| {
                let built = survey.facts.files.get(&file.path);
                let kept_lines = built.and_then(|built| built.kept_lines.as_ref());
                Evidence {
                    path: &file.path,
                    other_arch: other_architecture(&diff.after, &file.path),
                    code,
                    config: &survey.config,
                    built,
                    kept_regions: kept_lines.map(|lines| kept_regions(&code.outline, lines)),
                    hits: obstacle.map_or(
                        Ok(all_hits.as_ref().and_then(|all| all.get(&file.path)).unwrap_or(&none)),
                        Err,
                    ),
                    doubt: doubt.as_deref(),
                }
            });
            let mut hunks = file.hunks.clone();
            for line in hunks.iter_mut().flat_map(|hunk| &mut hunk.lines) {
                match &evidence {
                    Some(evidence) => evidence.mark(line),
                    None => line.reach = (line.edit == Edit::Added).then_some(Reach::NotCode),
                }
            }
            files.push(SourceFile { path: file.path.clone(), hunks });
            parts.extend(evidence.iter().flat_map(Evidence::parts));
            functions.extend(evidence.iter().flat_map(Evidence::functions));
        }

        let is_counted = obstacle.is_none() && !survey.counter_files().is_empty();
        let mut remarks = Vec::new();
        if is_counted && !tally.lost.is_empty() {
            let names = Vec::from_iter(tally.lost.iter().map(String::as_str)).join(", ");
            remarks.push(format!("The counts of these tests were lost with their guests: {names}."));
        }
        Ok(Self { files, is_counted, remarks, all_left_out: all_left_out(parts), functions })
    }

    pub fn lines(&self) -> impl Iterator<Item = &SourceLine> {
        self.files.iter().flat_map(SourceFile::lines)
    }

    /// The tests that have run a changed line, and then those that have only run a changed function.
    pub fn tests(&self) -> Vec<&str> {
        let of_functions = self.functions.iter().filter(|it| it.is_changed).flat_map(|it| &it.tests);
        let mut seen = BTreeSet::new();
        self.lines()
            .flat_map(|line| &line.tests)
            .chain(of_functions)
            .map(String::as_str)
            .filter(|name| seen.insert(*name))
            .collect()
    }
}

/// A changed line, or a changed file as a whole.
struct Part<'a> {
    path: &'a str,
    weight: Weight,
    why_left_out: Option<String>,
}

/// That a lighter part of a change was built does not make up for the heavier ones.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Weight {
    Test,
    File,
    BracketOrIf,
    Declaration,
    InFunction,
}

fn all_left_out(mut parts: Vec<Part>) -> Option<Vec<String>> {
    let heaviest = parts.iter().map(|part| part.weight).max()?;
    parts.retain(|part| part.weight == heaviest);
    let reasons = parts.into_iter().map(|part| Some(format!("{}: {}", part.path, part.why_left_out?)));
    let mut reasons = reasons.collect::<Option<Vec<_>>>()?;
    reasons.dedup();
    Some(reasons)
}

impl<'a> Evidence<'a> {
    fn parts(&self) -> Vec<Part<'a>> {
        let outline = &self.code.outline;
        let part = |weight, why_left_out| Part {
            path: self.path,
            weight: if self.code.is_a_test { Weight::Test } else { weight },
            why_left_out,
        };
        let weight = |place, is_code: bool| match outline.function_at(place) {
            _ if !is_code => Weight::BracketOrIf,
            None if outline.line(place).role != Role::Statement => Weight::Declaration,
            _ => Weight::InFunction,
        };
        let mut parts = vec![part(Weight::File, self.why_left_out(0))];
        for number in self.code.added.iter().copied().filter(|number| !outline.line(*number).code.is_empty())
        {
            let by_guard =
                || self.why_unmet(outline.guard_of(number)).filter(|_| self.by_counter(number).is_none());
            parts.push(part(
                weight(number, outline.line(number).is_code()),
                self.why_left_out(number).or_else(by_guard),
            ));
        }
        for removal in &self.code.removals {
            parts.push(part(weight(removal.place, removal.is_code), self.why_left_out(removal.place)));
        }
        parts
    }

    fn functions(&self) -> Vec<ReachedFunction> {
        let has_counters = self.built.is_some_and(|built| !built.counted_lines.is_empty());
        let (Ok(hits), true) = (self.hits, has_counters) else { return Vec::new() };
        let changed = self.code.functions();
        let reached = |function: &Function| ReachedFunction {
            path: self.path.into(),
            name: function.name().into(),
            is_changed: changed.iter().any(|it| it.lines == function.lines),
            is_for_the_boot: function.has_word("__init"),
            tests: hits.range(function.lines.clone()).flat_map(|(_, hits)| hits.tests()).cloned().collect(),
        };
        self.code.outline.functions.iter().map(reached).collect()
    }

    /// Writes into `line` what became of it.
    fn mark(&self, line: &mut SourceLine) {
        let fate = match line.edit {
            Edit::Kept => None,
            Edit::Added => Some(self.fate_of(line.number)),
            Edit::Removed => {
                let removal = self.code.removals.iter().find(|it| it.old_number == line.number && it.is_code);
                removal.and_then(|removal| self.fate_of_gap(removal.place))
            }
        };
        match fate {
            Some(Fate::Counted(hits)) => {
                (line.reach, line.count, line.tests) = (Some(hits.reach()), Some(hits.count), hits.names());
            }
            Some(Fate::LeftOut(why)) => (line.reach, line.why) = (Some(Reach::LeftOut), why),
            Some(Fate::NotCounted(why)) => (line.reach, line.why) = (Some(Reach::NotCounted), why),
            Some(Fate::NotCode) => line.reach = Some(Reach::NotCode),
            None => {}
        }
    }

    fn fate_of(&self, number: u32) -> Fate {
        let line = self.code.outline.line(number);
        // The compiler may give a variable that has no value a counter, for its poison or its zeroes.
        let is_a_declaration =
            line.role == Role::Passive && line.code.ends_with(';') && line.code.contains(' ');
        if let Some(fate) =
            self.of_a_choice(number).or_else(|| self.by_counter(number).filter(|_| !is_a_declaration))
        {
            return fate;
        }
        if let Some(why) = self.why_left_out(number).filter(|_| line.is_code()) {
            return Fate::LeftOut(why);
        }
        match line.role {
            _ if self.code.is_a_test => Fate::NotCode,
            Role::Nothing | Role::Conditional | Role::Passive => Fate::NotCode,
            Role::Macro if self.is_first_added_of_statement(number) => {
                Fate::NotCounted("a macro is counted on the lines that use it".into())
            }
            Role::Macro => Fate::NotCode,
            Role::Statement => self.without_counter(number),
        }
    }

    /// That of the place before line `place`, from which code has been removed.
    fn fate_of_gap(&self, place: u32) -> Option<Fate> {
        let outline = &self.code.outline;
        if let Some(why) = self.why_left_out(place) {
            return Some(Fate::LeftOut(why));
        }
        let function =
            outline.function_at(place).filter(|it| *it.lines.start() < place && !self.code.is_a_test)?;
        let leads_on = |last: &u32| {
            let first = outline.line(outline.line(*last).statement);
            let jumps =
                ["goto ", "return", "break", "continue"].iter().any(|word| first.code.starts_with(word));
            let is_in_a_block = outline
                .code_before(first.statement)
                .is_some_and(|it| outline.line(it).code.ends_with([';', '{', '}', ':']));
            first.role == Role::Statement
                && outline.line(*last).code.ends_with(';')
                && !jumps
                && is_in_a_block
        };
        let before =
            outline.code_before(place).filter(leads_on).into_iter().flat_map(|last| outline.statement(last));
        before.chain(place..=*function.lines.end()).find_map(|number| self.by_counter(number))
    }

    /// For a line that has a part of a `?:`. gcov puts the code where the arms meet on a line that has one of them, and
    /// may have no counter for the other.
    fn of_a_choice(&self, number: u32) -> Option<Fate> {
        let outline = &self.code.outline;
        let statement = outline.statement(number);
        let first = (*statement.start()..=number).find(|it| outline.line(*it).code.contains('?'))?;
        let counted = (first..=number).rev().find(|it| self.by_counter(*it).is_some())?;
        let fate = self.by_counter(counted).filter(|_| outline.line(number).role == Role::Statement)?;
        let Fate::Counted(Hits { count: 1.., is_whole: false, .. }) = fate else { return Some(fate) };
        let has_one_arm =
            number > first && (first + 1..=*statement.end()).all(|it| self.by_counter(it).is_some());
        let is_alone =
            has_one_arm && outline.line(number).code.trim_matches([':', '?']).find([':', '?']).is_none();
        Some(if is_alone {
            self.counted(None)
        } else {
            Fate::NotCounted("an arm of its ?: has not run".into())
        })
    }

    fn by_counter(&self, number: u32) -> Option<Fate> {
        self.built?
            .counted_lines
            .contains(&number)
            .then(|| self.counted(self.hits.ok().and_then(|all| all.get(&number))))
    }

    fn counted(&self, hits: Option<&Hits>) -> Fate {
        match (hits, self.hits) {
            (Some(hits), _) => Fate::Counted(hits.clone()),
            (None, Err(obstacle)) => Fate::NotCounted(obstacle.into()),
            _ if self.built.is_some_and(|built| built.is_partly_watched) => {
                Fate::NotCounted("it is in more objects than can be watched".into())
            }
            _ => self.doubt.map_or(Fate::Counted(Hits::default()), |doubt| Fate::NotCounted(doubt.into())),
        }
    }

    fn is_first_added_of_statement(&self, number: u32) -> bool {
        let outline = &self.code.outline;
        self.code
            .added
            .range(outline.line(number).statement..number)
            .all(|earlier| !outline.line(*earlier).is_code())
    }

    /// For a line of a statement that was built, and on which gcov is silent. A statement is counted at least once.
    fn without_counter(&self, number: u32) -> Fate {
        let outline = &self.code.outline;
        let with_counter: Vec<_> =
            outline.statement(number).filter(|it| self.by_counter(*it).is_some()).collect();
        if !self.is_first_added_of_statement(number)
            || with_counter.iter().any(|it| self.code.added.contains(it))
        {
            return Fate::NotCode;
        }
        let nearest = with_counter.iter().rfind(|it| **it < number).or(with_counter.first());
        if let Some(fate) = nearest.and_then(|it| self.by_counter(*it)) {
            return fate;
        }
        if let Some(why) = self.why_unmet(outline.guard_of(number)) {
            return Fate::LeftOut(why);
        }
        let hits = match self.hits {
            Ok(hits) => hits,
            Err(obstacle) => return Fate::NotCounted(obstacle.into()),
        };
        let Some(function) = outline.function_at(number) else {
            return Fate::NotCounted("gcov counts only C".into());
        };
        // With no counter in it, a function has either no user, or only users that are exempt.
        let may_be_exempt = self.built.is_none_or(|built| {
            !built.is_instrumented && built.counted_lines.range(function.lines.clone()).next().is_none()
        });
        if may_be_exempt || EXEMPTIONS.iter().any(|word| function.has_word(word)) {
            return Fate::NotCounted("the kernel allows no counters here".into());
        }
        if hits.range(function.lines.clone()).next().is_none() {
            return self.counted(None);
        }
        let beside = outline.straight_run(number).into_iter().find_map(|other| self.by_counter(other));
        beside.unwrap_or_else(|| Fate::NotCounted("the compiler has left no counter for it".into()))
    }

    fn why_unmet(&self, condition: Option<Condition>) -> Option<String> {
        Some(format!("it needs {}", condition?.unmet(self.config)?))
    }

    /// `None` if the compiler has seen that line.
    fn why_left_out(&self, number: u32) -> Option<String> {
        let outline = &self.code.outline;
        let by_options = || self.why_unmet(self.code.condition_at(number));
        if self.built.is_none() {
            let of_another = self.other_arch.map(|name| format!("it is for the architecture {name}"));
            return of_another
                .or_else(by_options)
                .or(Some("nothing in this configuration compiles the file".into()));
        }
        let kept = self.kept_regions.as_ref();
        let is_dropped = |region: &usize| match kept {
            _ if *region == 0 || kept.is_some_and(|kept| kept.contains(region)) => false,
            Some(_) if outline.regions[*region].is_traceable => true,
            _ => outline.condition_of(*region).is_some_and(|condition| !condition.holds(self.config)),
        };
        let outermost = outline.enclosing(outline.line(number).region).filter(is_dropped).last()?;
        by_options().or(Some(format!("it stands under {}", outline.regions[outermost].directive)))
    }
}
