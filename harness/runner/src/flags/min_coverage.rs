//! The flag that gates coverage.

use crate::settings::VmFlags;
use crate::settings::units::parse_share;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct MinCoverage {
    /// Fail if fewer of the lines have run; implies --coverage
    #[arg(long, value_name = "PERCENT", value_parser = parse_share)]
    pub min_coverage: Option<f64>,
}

impl MinCoverage {
    pub fn imply_coverage(self, flags: &mut VmFlags) {
        flags.keys.coverage = flags.keys.coverage.or(self.min_coverage.map(|_| true));
    }
}
