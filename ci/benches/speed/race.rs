//! Times commands in turns, so that a change in the machine's speed hits them all.

use std::path::Path;
use std::time::Instant;

use kernbed_fixtures::{Ran, output, scrubbed};

/// A line for `sh`, and the text by which it shows that it has done its work. With none, its status must be 0.
pub struct Contender {
    pub name: &'static str,
    pub line: String,
    pub proof: String,
}

impl Contender {
    pub fn new(name: &'static str, line: impl Into<String>, proof: &str) -> Self {
        Self { name, line: line.into(), proof: proof.into() }
    }

    pub fn run(&self, dir: &Path) -> Ran {
        let ran =
            output(scrubbed("sh").args(["-c", &self.line]).current_dir(dir).env("KERNBED_ACCEL", "tcg"));
        if self.proof.is_empty() {
            ran.exits(0)
        } else {
            ran.says(&self.proof)
        };
        ran
    }
}

/// Prints each one's times, and gives their medians in seconds.
pub fn race<const N: usize>(dir: &Path, rounds: usize, contenders: [Contender; N]) -> [f64; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (contender, times) in contenders.iter().zip(&mut times) {
            let start = Instant::now();
            contender.run(dir);
            times.push(start.elapsed().as_secs_f64());
        }
    }
    for (contender, times) in contenders.iter().zip(&mut times) {
        times.sort_by(f64::total_cmp);
        println!(
            "  {:34} {:7.3} s, from {:.3} to {:.3} in {rounds} rounds",
            contender.name,
            times[rounds / 2],
            times[0],
            times[rounds - 1]
        );
    }
    times.map(|times| times[rounds / 2])
}
