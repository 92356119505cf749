//! Turns what a guest has been seen to run into the coverage that results have.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use kernbed_kernels::outline::{Outline, Role};
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::gate::judge_plainly;
use kernbed_results::lines::{Reach, SourceLine};
use kernbed_results::overview::{covered, source};
use kernbed_results::{Coverage, Kernel, Reports, Run, Status, Test, hold_to_minimum};
use kernbed_vm::internal::{Covered, CoveredLine, Fate};
use kernbed_vm::{Outcome, Vm};

use crate::kernel::without_login;

/// `covered` is of the time in which `test` ran, and is `None` if the guest has not lived to tell.
pub fn during(test: &str, covered: Option<&Covered>) -> Coverage {
    let Some(Covered { lines, functions, gaps }) = covered else {
        return Coverage {
            gaps: [format!("What ran during {test} was lost with its guest.")].into(),
            ..Coverage::default()
        };
    };
    let mut coverage = Coverage { functions: functions.clone(), gaps: gaps.clone(), ..Coverage::default() };
    // So the shards of one project agree, wherever each has checked it out.
    let here = std::env::current_dir().unwrap_or_default();
    let mut real_paths = HashMap::new();
    // The lines of one program's file come in order.
    for of_file in lines.chunk_by(|one, next| one.file == next.file && one.number < next.number) {
        let file = &of_file[0].file;
        // One header may have been included by several ways.
        let path =
            real_paths.entry(file).or_insert_with(|| Path::new(file).canonicalize().unwrap_or(file.into()));
        let mut lines = Vec::from_iter(of_file.iter().map(|line| as_in_results(line, test)));
        let text = source::text_of(file, &lines).filter(|_| !file.ends_with(".rs")).unwrap_or_default();
        let numbers = BTreeSet::from_iter(of_file.iter().map(|line| line.number));
        let merged = |number| SourceLine { number, reach: Some(Reach::Merged), ..SourceLine::default() };
        lines.extend(merged_away(&Outline::of(&text, true), &numbers).into_iter().map(merged));
        coverage.add_file(&path.strip_prefix(&here).unwrap_or(path).display().to_string(), &lines);
    }
    coverage
}

/// The statements behind a branch that have no code, and that run at other times than any with code.
fn merged_away(outline: &Outline, with_code: &BTreeSet<u32>) -> Vec<u32> {
    let has_code = |number: &u32| with_code.range(outline.statement(*number)).next().is_some();
    let told = BTreeSet::from_iter(with_code.iter().flat_map(|number| outline.straight_run(*number)));
    let is_told = |number: &u32| {
        has_code(number) || told.contains(number) || outline.straight_run(*number).iter().any(has_code)
    };
    let compiled = BTreeSet::from_iter(with_code.iter().map(|number| outline.line(*number).region));
    let is_a_statement = |number: &u32| {
        let line = outline.line(*number);
        line.role == Role::Statement && line.statement == *number && compiled.contains(&line.region)
    };
    let is_a_branch = |number: &u32| {
        ["if", "for", "switch", "while"]
            .contains(&outline.line(*number).code.split([' ', '(']).next().unwrap_or_default())
    };
    let loaded = outline.functions.iter().filter(|it| with_code.range(it.lines.clone()).next().is_some());
    let statements = loaded
        .flat_map(|it| it.lines.clone().filter(is_a_statement).skip_while(|it| !is_a_branch(it)).skip(1));
    statements.filter(|number| !is_told(number)).collect()
}

fn as_in_results(CoveredLine { number, text, fate, .. }: &CoveredLine, test: &str) -> SourceLine {
    let reach = match fate {
        Fate::NeverVerified => Reach::NeverVerified,
        Fate::NeverRan => Reach::NeverRan,
        Fate::Unclear => Reach::NotCounted,
        Fate::Ran => Reach::Ran,
    };
    let tests = Vec::from_iter((reach == Reach::Ran).then(|| test.to_owned()));
    SourceLine { number: *number, text: text.clone(), reach: Some(reach), tests, ..SourceLine::default() }
}

/// The reports of one command, which stands in them as a test.
pub struct Covering {
    /// `None` if its lines are not covered.
    run: Option<Run>,
    reports: Reports,
}

impl Covering {
    pub fn begin(vm: &Vm, command: &str, reports: Reports) -> Result<Self> {
        if !vm.coverage && reports.dir.is_some() {
            return Err(Error::usage("one command has reports only of its coverage")
                .help("add --coverage, or use `kernbed gate -- COMMAND`"));
        }
        let spec =
            vm.kernel.name.as_ref().map_or("apt:".into(), |name| without_login(&name.to_string_lossy()));
        let (kernel, test) =
            (Kernel { spec, ..Kernel::default() }, Test { name: command.into(), ..Test::default() });
        let run = Run { suite: "command".into(), kernel, tests: vec![test], ..Run::default() };
        Ok(Self { run: vm.coverage.then_some(run), reports: reports.begin()? })
    }

    /// Gives the exit status.
    pub fn end(self, outcome: &Outcome) -> Result<u8> {
        let Some(mut run) = self.run else { return Ok(outcome.code()) };
        let test = &mut run.tests[0];
        test.status = if outcome.success() { Status::Pass } else { Status::Fail };
        test.reason = (!outcome.success()).then(|| format!("it ended with status {}", outcome.code()));
        let coverage =
            Coverage { minimum: self.reports.min_coverage, ..during(&test.name, outcome.covered()) };
        covered::sentences(&coverage).iter().for_each(say);
        let shortfall = coverage.shortfall();
        say(shortfall.clone().unwrap_or(coverage.figure().to_string()));
        let mut runs = vec![judge_plainly(Run { coverage: Some(coverage), ..run })];
        hold_to_minimum(&mut runs, None);
        self.reports.write(&runs)?;
        Ok(if outcome.success() { shortfall.is_some().into() } else { outcome.code() })
    }
}
