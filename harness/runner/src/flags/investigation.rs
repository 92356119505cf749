//! The flags with which a person looks into a failure.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::Path;

use clap::ArgAction;
use kernbed_messages::{Error, Result};

use crate::settings::Policy;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "After a failure")]
pub struct Investigation {
    /// Run only what failed last time
    #[arg(long, conflicts_with_all = ["allow", "suite"])]
    pub failed: bool,
    /// Show the tests that would run, and run none
    #[arg(long, conflicts_with_all = ["report_dir", "verbose", "shell_on_failure"])]
    pub list: bool,
    /// Show what tests print as they print it; twice for libbpf's messages too
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Open a shell in the guest in which a test has failed
    #[arg(long)]
    shell_on_failure: bool,
    /// Keep the packets of each failed test beside the reports
    #[arg(long, requires = "report_dir")]
    pcap: bool,
}

impl Investigation {
    /// The policy that they come to, beside these two flags.
    pub fn policy(&self, report_dir: Option<&Path>, jobs: Option<NonZeroUsize>) -> Result<Policy> {
        if self.shell_on_failure && jobs > Some(NonZeroUsize::MIN) {
            return Err(Error::usage("--shell-on-failure runs one guest at a time").help("leave out -j"));
        }
        if self.shell_on_failure && !(std::io::stdin().is_terminal() && std::io::stdout().is_terminal()) {
            return Err(
                Error::usage("--shell-on-failure needs a terminal").help("leave it out in scripts and in CI")
            );
        }
        Ok(Policy {
            // No other guest may write over the shell.
            jobs: self.shell_on_failure.then_some(Some(NonZeroUsize::MIN)),
            verbose: self.verbose,
            only_lists: self.list,
            shell_on_failure: self.shell_on_failure,
            packets_dir: report_dir.filter(|_| self.pcap).map(Into::into),
            ..Policy::default()
        })
    }
}
