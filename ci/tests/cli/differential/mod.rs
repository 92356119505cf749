//! Small projects with mishaps, each under its own runner and under the gate.

mod languages;
mod sketch;

use std::sync::atomic::{AtomicU64, Ordering};

use kernbed_fixtures::{output, scrubbed};

use self::languages::{BATS, CARGO, GO, Language, PYTEST, TAP};
use self::sketch::{InSuite, InTest, Sketch};
use crate::project::Project;

/// The slow ones come less often.
const TURNS: [&Language; 10] = [&TAP, &GO, &CARGO, &PYTEST, &BATS, &TAP, &GO, &CARGO, &TAP, &GO];

/// What is wrong with the gate's verdicts on the project of this seed, if anything is.
fn disagreement(seed: u64) -> Option<String> {
    let (language, sketch) = (TURNS[seed as usize % TURNS.len()], Sketch::of_seed(seed));
    let project = Project::new(&format!("[suites.s]\n{}\ntimeout = {}\n", language.keys, language.seconds));
    (language.write)(&project, &sketch);

    // Nothing in a project depends on the kernel, so its own runner needs no guest.
    let mut runner = scrubbed("sh");
    let own = output(
        runner.args(["-c", language.runner]).current_dir(project.path()).env("CARGO_TARGET_DIR", "target"),
    );
    let gate = project.run("gate -k apt:6.12 --report-dir out");
    let (is_red, statuses) = (own.status != 0, project.statuses("out"));

    let mut problems = Vec::new();
    if is_red && gate.status == 0 {
        problems.push("the gate is green, and the runner is red".to_owned());
    }
    // The gate also fails a test that exits with 0, or whose result has run into other output.
    let may_be_stricter =
        sketch.tests.iter().any(|it| matches!(it, InTest::Exit(0) | InTest::FailInOpenLine));
    if !is_red && gate.status == 1 && !may_be_stricter {
        problems.push("the gate is red, and the runner is green".to_owned());
    }
    // What befalls the whole process befalls each test that has one of its own.
    let is_comparable = matches!(sketch.suite, InSuite::Nothing | InSuite::OpenLine);
    for (number, _) in
        sketch.tests.iter().enumerate().filter(|(_, it)| is_comparable && **it != InTest::Spoilt)
    {
        let name = format!("t{number}");
        let ours = statuses.iter().find(|line| line.ends_with(&name)).and_then(|line| line.split(' ').next());
        let ours = ours.map(|status| if status == "timeout" { "fail" } else { status });
        if let Some(theirs) = (language.verdict)(&own.stdout, &name).filter(|theirs| Some(*theirs) != ours) {
            problems.push(format!("{name} is {theirs} there, and {ours:?} here"));
        }
    }
    let story = || {
        format!(
            "seed {seed}, {sketch:?}: {problems:?}\n{}{}\n{}{}",
            own.stdout, own.stderr, gate.stdout, gate.stderr
        )
    };
    (!problems.is_empty()).then(story)
}

fn agree(seeds: std::ops::Range<u64>, side_by_side: usize) {
    let next = AtomicU64::new(seeds.start);
    let share = || {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst))
            .take_while(|seed| seeds.contains(seed));
        Vec::from_iter(own.filter_map(disagreement).inspect(|story| println!("{story}"))).len()
    };
    let count: usize = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..side_by_side).map(|_| scope.spawn(share)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(count, 0, "so many projects have disagreed");
}

#[test]
fn the_gate_agrees_with_each_runner_on_a_few_projects() {
    agree(0..5, 1);
}

#[test]
#[ignore = "full: differential"]
fn differential_test_of_300_projects() {
    agree(0..300, 2);
}
