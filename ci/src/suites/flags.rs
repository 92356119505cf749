//! The flags of the commands that run the suites of the settings.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use kernbed_messages::Result;
use kernbed_results::Selection;
use kernbed_runner::GateOptions;
use kernbed_runner::settings::{VmFlags, parse_jobs};

#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// Run only this suite
    #[arg(long, value_name = "NAME")]
    pub suite: Vec<String>,
    /// Run only these: a comma list of TEST[/SUBTEST] globs, or @FILE
    #[arg(short, long, value_name = "LIST")]
    pub allow: Vec<String>,
    /// Leave these out
    #[arg(short, long, value_name = "LIST")]
    pub deny: Vec<String>,
    /// VMs side by side [default: as many as suit this machine]
    #[arg(short, long, value_name = "N", value_parser = parse_jobs)]
    pub jobs: Option<NonZeroUsize>,
    /// Write results.json, junit.xml, results.ktap, report.html and summary.md here
    #[arg(long, value_name = "DIR")]
    pub report_dir: Option<PathBuf>,
    #[command(flatten)]
    pub vm: VmFlags,
    /// The command that is run in the place of the suites, if there is one.
    #[arg(skip)]
    pub command: Vec<String>,
}

impl Flags {
    /// What they ask of every run.
    pub fn gate_options(&self) -> GateOptions {
        GateOptions {
            allow: self.allow.clone(),
            deny: self.deny.clone(),
            jobs: self.jobs,
            ..GateOptions::default()
        }
    }

    /// What their lists select.
    pub fn selection(&self) -> Result<Selection> {
        self.gate_options().select(Selection::default())
    }

    /// Whether they leave out some of the tests of a suite that is run.
    pub fn narrow(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty()
    }
}
