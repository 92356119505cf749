//! The flag that gates coverage.

use crate::settings::VmFlags;
use crate::settings::units::parse_percent;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct MinCoverage {
    /// Fail if fewer of the lines have run; implies --coverage
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub min_coverage: Option<f64>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    parse_percent(text).ok().filter(|percent| *percent <= 100.0).ok_or("write a number from 0 to 100")
}

impl MinCoverage {
    pub fn imply_coverage(self, flags: &mut VmFlags) {
        flags.keys.coverage = flags.keys.coverage.or(self.min_coverage.map(|_| true));
    }
}
