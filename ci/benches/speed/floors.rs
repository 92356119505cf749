//! How near the scheduler comes to keeping every core at work on tests.

use std::path::Path;

use kernbed_fixtures::repository;
use kernbed_results::Test;

use crate::BUILD_DIR;
use crate::peers::verifier_cases;
use crate::race::{Contender, quoted};

const ROUNDS: usize = 3;

/// Runs `line`, and holds each round against the floor that its own tests give. The first, which knows no
/// durations, fills the caches too and is left out.
fn against_the_floor(line: &str, proof: &str, status: i32, floor: impl Fn(&[Test]) -> f64) {
    let reports = Path::new(BUILD_DIR).join("floor-reports");
    let contender =
        Contender::new("", format!("{line} --report-dir {}", quoted(&reports)), proof).exits(status);
    contender.run(repository());
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let (_, took) = contender.run(repository());
        let runs = kernbed_results::read(&reports.join("results.json")).unwrap().runs;
        let floor = floor(&runs.into_iter().flat_map(|run| run.tests).collect::<Vec<_>>());
        println!("  {took:.1} s, where the floor is {floor:.1} s");
        ratios.push(took / floor);
    }
    ratios.sort_by(f64::total_cmp);
    println!("  {:.2} times the floor", ratios[ROUNDS / 2]);
}

fn seconds_for_each_core(millis: impl Iterator<Item = u64>) -> f64 {
    millis.sum::<u64>() as f64 / 1000.0 / std::thread::available_parallelism().unwrap().get() as f64
}

pub fn verifier() {
    let floor = |files: &[Test]| {
        let cases = || files.iter().flat_map(|file| &file.subtests).map(|case| case.duration_ms);
        seconds_for_each_core(cases()).max(cases().max().unwrap() as f64 / 1000.0)
    };
    against_the_floor(&format!("kernbed {}", verifier_cases().0), "Summary: ", 1, floor);
}

pub fn gate() {
    let floor = |tests: &[Test]| seconds_for_each_core(tests.iter().map(|test| test.duration_ms));
    against_the_floor("kernbed gate -k 6.1 -k 6.12 -k 7.3", "passed: ", 0, floor);
}
