//! `kernbed bisect`: finds the commit that broke a test.

use kernbed_change::{Bisection, Culprit, Workbench, WorkbenchFlags};
use kernbed_messages::Result;
use kernbed_messages::notice::print;
use kernbed_results::Screen;
use kernbed_runner::{Invocation, interrupts};

const NOTES: &str = "\
The test must pass at the good end. At the bad one it must fail, skip or bring a new kernel fault, and
that is what is searched for. It is repeated as often as the rate of that failure calls for.
A commit that does not build or boot is skipped. The tree is never
written to. After an interruption, the same command goes on from where it was.

Exit status: 0 the commit is found; 1 skipped commits leave several; 2 usage, or an end is not as
given; 3 infrastructure.

Examples:
  kernbed bisect --tree ~/linux --good v6.11 --bad v6.12 perf_skip
  kernbed bisect --tree ~/linux --good v6.11 --bad v6.12 --kselftest prctl prctl:set-process-name
  kernbed bisect --tree ~/linux --good v6.11 --bad HEAD -- ./reproducer --fast";

/// Find the commit that broke a test
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_args = refuse_if_of_no_use, mut_arg("retries", |arg| arg.hide(true)))]
#[command(mut_arg("tree", |arg| arg.help("The kernel's git checkout")))]
pub struct Bisect {
    #[command(flatten)]
    bisection: Bisection,
    #[command(flatten)]
    flags: WorkbenchFlags,
}

/// Some flags of the other commands have no meaning here.
fn refuse_if_of_no_use(flag: clap::Arg) -> clap::Arg {
    let is_of_no_use =
        ["allow", "failed", "list", "shell_on_failure", "pcap"].contains(&flag.get_id().as_str());
    if is_of_no_use { flag.hide(true).conflicts_with("tree") } else { flag }
}

impl Bisect {
    pub fn run(self, invocation: &Invocation) -> Result<u8> {
        let (mut reports, mut last_failure) = (self.flags.judging.reports().begin()?, Vec::new());
        let mut bench = Workbench::open(self.flags, invocation, Screen::on(std::io::stderr()), &mut reports)?;
        let culprit = self.bisection.search(&mut bench, &mut last_failure);
        interrupts::die_if_caught();
        bench.close()?;
        if !last_failure.is_empty() {
            reports.write(&last_failure)?;
        }
        match culprit? {
            Culprit::Found { commit, title, result, confidence } => {
                print(format_args!("{commit} is the first bad commit\n  {title}\n  {result}\n{confidence}"));
                Ok(0)
            }
            Culprit::OneOf(titles) => {
                print("the first bad commit is one of these, some of which cannot be tested:");
                titles.iter().for_each(|title| print(format_args!("  {title}")));
                Ok(1)
            }
        }
    }
}
