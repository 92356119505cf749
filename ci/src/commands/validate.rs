//! `kernbed validate`: builds a tree before and after a change, and compares the suites' results.

use kernbed_change::{ChangeFlags, Workbench, WorkbenchFlags};
use kernbed_messages::Result;
use kernbed_messages::notice::print;
use kernbed_results::validation::Validation;
use kernbed_results::{Reports, Screen, conclude};
use kernbed_runner::Invocation;

const NOTES: &str = "\
Patches go on top of --base, or of the tree as it is. With none, the change is the tree's own
commits and edits since --base, which by default is where its branch left its upstream, or else
HEAD. The tree is never written to. Unless flags or a kernbed.toml name the tests, those that suit
the change are picked from the tree's kselftests, KUnit suites and annotated BPF cases. Both
kernels have KASAN, lockdep and kmemleak. The tests that reach the change are repeated, and run
again with its allocations and copies made to fail.

Exit status: 0 nothing got worse; 1 something did, the change does not build cleanly, or it is
below --min-coverage; 2 usage, or a patch does not apply; 3 not everything could run, or no test
has reached the change.

Examples:
  kernbed validate --tree ~/linux                       what I have not pushed
  kernbed validate --tree ~/linux --base v6.12 fix.patch
  kernbed validate --tree ~/linux --kselftest prctl --min-coverage 80 --report-dir out
  kernbed validate --tree ~/linux --each --debug series.mbox";

/// Say what a change to a kernel's source breaks, what it fixes, and which of its lines were tested
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("report_dir", |arg| arg.help("Write the reports here, with summary.txt for a cover letter and coverage.info for lcov")))]
pub struct Validate {
    #[command(flatten)]
    change: ChangeFlags,
    #[command(flatten)]
    flags: WorkbenchFlags,
}

impl Validate {
    pub fn run(mut self, invocation: &Invocation) -> Result<u8> {
        if self.change.plan || self.flags.judging.investigation.list {
            invocation.last_failures("validate", &mut self.flags.judging)?;
            let mut reports = Reports::default();
            let mut bench = Workbench::open(self.flags, invocation, Screen::on_stdout(), &mut reports)?;
            print(self.change.plan(&mut bench)?);
            return bench.close().map(|()| 0);
        }
        let arguments = std::env::args_os().skip(1).map(|word| word.display().to_string());
        let command = ["kernbed".into()].into_iter().chain(arguments).collect();
        let mut validation = Validation { command, ..Validation::default() };
        let mut reports =
            Reports { validation: Some(validation.clone()), ..self.flags.judging.reports() }.begin()?;
        let last = invocation.last_failures("validate", &mut self.flags.judging)?;
        let (typed, is_whole) = (self.flags.judging.selection()?, self.flags.judging.are_for_everything());
        let mut bench = Workbench::open(self.flags, invocation, Screen::on_stdout(), &mut reports)?;
        let runs = self.change.validate(&mut bench, &mut validation)?;
        bench.close()?;
        last.update(&runs, is_whole, |_| None);
        conclude(runs, &typed, &Reports { validation: Some(validation), ..reports })
    }
}
