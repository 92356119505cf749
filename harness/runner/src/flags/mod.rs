//! The runner's flags, which a test binary, `kernbed verify` and a suite's `flags` share.

mod investigation;
mod min_coverage;
mod of_suite;
mod selection;
mod typed;

use std::path::PathBuf;

use clap::ValueEnum;
use kernbed_messages::{Error, Result};

pub use self::investigation::Investigation;
pub use self::min_coverage::MinCoverage;
pub use self::of_suite::SuiteFlags;
pub use self::selection::{Filters, Lists};
pub use self::typed::Typed;
use crate::settings::{Policy, VmFlags, VmKeys};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Format {
    Pretty,
    Terse,
    Json,
    TestProgs,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub lists: Lists,
    #[command(flatten)]
    pub listing: Listing,
    #[command(flatten)]
    pub policy: Policy,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub vm: VmFlags,
}

impl RunFlags {
    /// `typed` is the command line that they were read from.
    pub fn refuse_a_vm_without_one(&self, typed: &Typed) -> Result<()> {
        let of_the_vm = typed.words_of::<VmKeys>(&["arch", "allow_faults"]);
        let Some(flag) = of_the_vm.first().filter(|_| self.policy.no_vm) else { return Ok(()) };
        Err(Error::usage(format_args!("{flag} has no effect without a VM"))
            .help("leave it out, or else --no-vm"))
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Listing {
    /// List the tests, as libtest does
    #[arg(long)]
    list: bool,
    /// List the tests' bare names
    #[arg(short = 'l')]
    pub list_names: bool,
    /// Count the tests
    #[arg(short, long)]
    pub count: bool,
}

impl Listing {
    /// Whether tests are to be listed, and not run.
    pub fn is_wanted(&self) -> bool {
        self.list || self.list_names || self.count
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// The form of the output
    #[arg(long)]
    format: Option<Format>,
    /// The same as --format terse
    #[arg(short, long)]
    quiet: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN")]
    pub color: Option<libtest_mimic::ColorSetting>,
    /// Write results.json, junit.xml and results.ktap here [env: KERNBED_REPORT_DIR]
    #[arg(long, value_name = "DIR")]
    pub report_dir: Option<PathBuf>,
    /// Write the JSON summary of test_progs
    #[arg(short = 'J', long, value_name = "FILE")]
    pub json_summary: Option<PathBuf>,
}

impl Output {
    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.quiet { Format::Terse } else { Format::Pretty })
    }

    /// Whether standard output is for a person, and not for a program.
    pub fn is_for_a_person(&self) -> bool {
        matches!(self.format(), Format::Pretty | Format::Terse)
    }
}
