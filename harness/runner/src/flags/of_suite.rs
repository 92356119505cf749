//! The key `flags` of a suite. Each of the runner's flags takes effect there, or is refused.

use clap::{Args, Command, FromArgMatches};
use kernbed_messages::{Error, Result};

use super::{Filters, RunFlags, Typed};

/// The flags that mean nothing for one suite among several, by the names of their fields, and what to do instead.
const REFUSED: [(&[&str], &str); 9] = [
    (
        &["kernel", "arch"],
        "the gate chooses the kernels and their architectures; name them in [gate], or with -k",
    ),
    (&["config"], "the settings have been read by then; give --config to the command"),
    (
        &["report_dir", "json_summary"],
        "all suites share one set of reports; give --report-dir to the command",
    ),
    (&["format", "quiet", "color"], "all suites share one screen; --report-dir writes other formats"),
    (&["list", "list_names", "count"], "the suite would run no test; give that flag to a test binary"),
    (&["shard"], "nothing would run its other tests; give --shard to the gate"),
    (&["gdb"], "no debugger can be attached to a gate; give --gdb to a test binary, or to `kernbed run`"),
    (
        &["allow_skips"],
        "that is for nextest; in a gate, an entry `skip` of the expectations lets a test skip",
    ),
    (
        &["bench", "unstable", "test"],
        "that is taken only so that IDEs and `cargo bench` can pass it; leave it out",
    ),
];

#[derive(Clone, Debug, Default, Args)]
pub struct SuiteFlags {
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub run: RunFlags,
}

/// For a kind of suite that has no flags of its own.
#[derive(Args)]
struct NoMore {}

impl SuiteFlags {
    pub fn parse(words: &[String]) -> Result<Self> {
        Self::parse_with(words).map(|(flags, NoMore {})| flags)
    }

    /// The same, with the flags `More` of the suite's kind.
    pub fn parse_with<More: Args>(words: &[String]) -> Result<(Self, More)> {
        let command =
            Command::new("flags").no_binary_name(true).disable_help_flag(true).args_override_self(true);
        let mut command = More::augment_args(Self::augment_args(command));
        let matches = command.try_get_matches_from_mut(words).map_err(wrong)?;
        let typed = Typed::of(&command, &matches);
        for (ids, help) in REFUSED {
            if let Some(flag) = typed.words(ids).first() {
                return Err(Error::usage(format_args!("a suite cannot have the flag {flag}")).help(help));
            }
        }
        let flags = Self::from_arg_matches(&matches).map_err(wrong)?;
        flags.run.refuse_a_vm_without_one(&typed)?;
        Ok((flags, More::from_arg_matches(&matches).map_err(wrong)?))
    }
}

fn wrong(error: clap::Error) -> Error {
    let text = error.to_string();
    let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    Error::usage("the suite's flags are wrong").detail(cause).help(
        "`kernbed verify --help` lists the runner's, under Selection, Running, Output, and Kernel and VM",
    )
}
