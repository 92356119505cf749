//! What counts of failures say, where a test fails by chance.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How often something has failed.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Rate {
    pub failures: u32,
    pub runs: u32,
}

fn ln_choose(all: u32, some: u32) -> f64 {
    (1..=some).map(|step| (f64::from(all - some + step) / f64::from(step)).ln()).sum()
}

impl Rate {
    pub fn plus(self, other: Self) -> Self {
        Self { failures: self.failures + other.failures, runs: self.runs + other.runs }
    }

    pub fn is_above(self, other: Self) -> bool {
        u64::from(self.failures) * u64::from(other.runs) > u64::from(other.failures) * u64::from(self.runs)
    }

    /// The chance that it would lie at least this far above `other`, if both came from one kernel. This is Fisher's
    /// exact test, with one side.
    pub fn chance_of_lead_over(self, other: Self) -> f64 {
        let both = self.plus(other);
        let chance_of = |own: u32| {
            (ln_choose(self.runs, own) + ln_choose(other.runs, both.failures - own)
                - ln_choose(both.runs, both.failures))
            .exp()
        };
        (self.failures..=both.failures.min(self.runs)).map(chance_of).sum()
    }

    /// The chance that what has failed so often would now pass 1, 2, 3… times in a row. Every true rate is taken to have
    /// been as likely as any other before the first run, so that few runs give a cautious answer.
    pub fn chances_of_passes(self) -> impl Iterator<Item = f64> {
        let (passes, runs) = (f64::from(self.runs - self.failures), f64::from(self.runs));
        (1..).map(f64::from).scan(1.0, move |chance, step| {
            *chance *= (passes + step) / (runs + step + 1.0);
            Some(*chance)
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} of {}", self.failures, self.runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(failures: u32, runs: u32) -> Rate {
        Rate { failures, runs }
    }

    #[test]
    fn the_chances_are_those_of_the_textbook() {
        // Fisher's own cups of tea.
        assert!((rate(4, 4).chance_of_lead_over(rate(0, 4)) - 1.0 / 70.0).abs() < 1e-9);
        assert!((rate(3, 4).chance_of_lead_over(rate(1, 4)) - 17.0 / 70.0).abs() < 1e-9);
        assert!((rate(0, 4).chance_of_lead_over(rate(2, 9)) - 1.0).abs() < 1e-9);
        // Laplace's rule of succession.
        let chances = Vec::from_iter(rate(8, 8).chances_of_passes().take(2));
        assert!((chances[0] - 1.0 / 10.0).abs() < 1e-9 && (chances[1] - 1.0 / 55.0).abs() < 1e-9);
    }
}
