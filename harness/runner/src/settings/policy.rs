//! How tests are run: how often, under what limits, and what is shown of them. Each setting is a flag, and some are
//! keys of `[tests]` too.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction;
use serde::Deserialize;

use super::units::{self, parse_jobs, parse_seconds, parse_shard};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Running")]
pub struct Policy {
    /// VMs side by side [default: as many as suit this machine]
    #[arg(short, long, visible_aliases = ["test-threads", "workers"], value_name = "N", value_parser = parse_jobs)]
    #[serde(deserialize_with = "units::jobs")]
    pub jobs: Option<Option<NonZeroUsize>>,
    /// The time limit of a test that sets none; 0 for no limit [default: 120]
    #[arg(short = 'w', long, alias = "watchdog-timeout", value_name = "SECS", value_parser = parse_seconds)]
    #[serde(deserialize_with = "units::seconds")]
    pub timeout: Option<Duration>,
    /// How long to watch for late kernel faults before a VM is given up [default: 0.1]
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    #[serde(deserialize_with = "units::seconds")]
    pub settle: Option<Duration>,
    /// Run a failed test up to N more times; one that then passes is flaky
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "units::count")]
    pub retries: Option<u32>,
    /// Run every test N times
    #[arg(long, value_name = "N")]
    #[serde(skip)]
    pub repeat: Option<NonZeroU32>,
    /// Run in a random order, and print its seed
    #[arg(long)]
    #[serde(skip)]
    pub shuffle: bool,
    /// Run in the order of this seed
    #[arg(long, value_name = "SEED")]
    #[serde(skip)]
    pub shuffle_seed: Option<u64>,
    /// Run only every Nth test, starting with the Ith
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    #[serde(skip)]
    pub shard: Option<(u32, u32)>,
    /// Start no more tests after a failure
    #[arg(long)]
    #[serde(skip)]
    pub fail_fast: bool,
    /// Make every skip a failure
    #[arg(long)]
    #[serde(skip)]
    pub no_skips: bool,
    /// Under nextest, let the tests that match this glob skip
    #[arg(long = "allow-skip", value_name = "GLOB")]
    pub allow_skips: Vec<String>,
    /// Run in this machine's own kernel [env: KERNBED_NO_VM=1]
    #[arg(long, conflicts_with_all = ["kernel", "gdb"])]
    #[serde(skip)]
    pub no_vm: bool,

    /// Show what tests print as they print it
    #[arg(long, visible_alias = "nocapture", help_heading = "Output")]
    #[serde(skip)]
    pub no_capture: bool,
    /// No capture; twice for libbpf's debug messages; three times for the verifier's full log
    #[arg(short, long, action = ArgAction::Count, help_heading = "Output")]
    #[serde(skip)]
    pub verbose: u8,
    /// Show what the tests that passed printed, too
    #[arg(long, help_heading = "Output")]
    #[serde(skip)]
    pub show_output: bool,

    /// Tests are planned, and not run.
    #[arg(skip)]
    #[serde(skip)]
    pub only_lists: bool,
    /// No kernel runs a test twice, so that each run is a trial of its own.
    #[arg(skip)]
    #[serde(skip)]
    pub repeats_in_fresh_kernels: bool,
    /// A guest in which a test has failed is handed to the user before it ends.
    #[arg(skip)]
    #[serde(skip)]
    pub shell_on_failure: bool,
    /// The folder of the reports, if the packets of failed tests are to be kept there.
    #[arg(skip)]
    #[serde(skip)]
    pub packets_dir: Option<PathBuf>,
}

impl Policy {
    /// These settings, and those of `weaker` where they are silent.
    pub fn over(&self, weaker: &Self) -> Self {
        Self {
            jobs: self.jobs.or(weaker.jobs),
            timeout: self.timeout.or(weaker.timeout),
            settle: self.settle.or(weaker.settle),
            retries: self.retries.or(weaker.retries),
            repeat: self.repeat.or(weaker.repeat),
            shuffle: self.shuffle || weaker.shuffle,
            shuffle_seed: self.shuffle_seed.or(weaker.shuffle_seed),
            shard: self.shard.or(weaker.shard),
            fail_fast: self.fail_fast || weaker.fail_fast,
            no_skips: self.no_skips || weaker.no_skips,
            allow_skips: [&self.allow_skips[..], &weaker.allow_skips].concat(),
            no_vm: self.no_vm || weaker.no_vm,
            no_capture: self.no_capture || weaker.no_capture,
            verbose: self.verbose.max(weaker.verbose),
            show_output: self.show_output || weaker.show_output,
            only_lists: self.only_lists || weaker.only_lists,
            repeats_in_fresh_kernels: self.repeats_in_fresh_kernels || weaker.repeats_in_fresh_kernels,
            shell_on_failure: self.shell_on_failure || weaker.shell_on_failure,
            packets_dir: self.packets_dir.clone().or(weaker.packets_dir.clone()),
        }
    }

    /// For a test that sets none. Zero lifts every limit.
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(120))
    }

    pub fn settle(&self) -> Duration {
        self.settle.unwrap_or(Duration::from_millis(100))
    }

    pub fn retries(&self) -> u32 {
        self.retries.unwrap_or(0)
    }

    pub fn shuffles(&self) -> bool {
        self.shuffle || self.shuffle_seed.is_some()
    }

    /// Whether what tests print is kept for their results, and not shown as it comes.
    pub fn captures(&self) -> bool {
        !self.no_capture && self.verbose == 0
    }
}
