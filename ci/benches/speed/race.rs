//! Times commands in turns, so that a change in the machine's speed hits them all.

use std::path::Path;
use std::time::Instant;

use kernbed_fixtures::{Ran, output, scrubbed};

pub fn quoted(text: impl AsRef<Path>) -> String {
    shlex::try_quote(&text.as_ref().to_string_lossy()).unwrap().into()
}

/// A line for `sh`, and how it shows that it has done its work.
pub struct Contender {
    name: String,
    line: String,
    proof: String,
    status: i32,
}

impl Contender {
    pub fn new(name: &str, line: impl Into<String>, proof: &str) -> Self {
        Self { name: name.into(), line: line.into(), proof: proof.into(), status: 0 }
    }

    pub fn exits(self, status: i32) -> Self {
        Self { status, ..self }
    }

    /// With `dir` at the front of its `PATH`.
    pub fn preferring(self, dir: Option<&Path>) -> Self {
        let Some(dir) = dir else { return self };
        Self { line: format!("PATH={}:$PATH; {}", quoted(dir), self.line), ..self }
    }

    /// How it ran, and in how many seconds. A peer's guest that dies is not held against it.
    pub fn run(&self, dir: &Path) -> (Ran, f64) {
        for tries_left in (0..4).rev() {
            let start = Instant::now();
            let ran =
                output(scrubbed("sh").args(["-c", &self.line]).current_dir(dir).env("KERNBED_ACCEL", "tcg"));
            let seconds = start.elapsed().as_secs_f64();
            if ran.status != self.status && self.name == "virtme-ng" && tries_left > 0 {
                println!("  virtme-ng ended with status {}, and tries again", ran.status);
                continue;
            }
            ran.exits(self.status).says(&self.proof);
            return (ran, seconds);
        }
        unreachable!()
    }
}

/// Prints each one's times, and gives their medians in seconds.
pub fn race<const N: usize>(dir: &Path, rounds: usize, contenders: [Contender; N]) -> [f64; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (contender, times) in contenders.iter().zip(&mut times) {
            times.push(contender.run(dir).1);
        }
    }
    for (contender, times) in contenders.iter().zip(&mut times) {
        times.sort_by(f64::total_cmp);
        println!(
            "  {:44} {:7.3} s, from {:.3} to {:.3} in {rounds} rounds",
            contender.name,
            times[rounds / 2],
            times[0],
            times[rounds - 1]
        );
    }
    times.map(|times| times[rounds / 2])
}
