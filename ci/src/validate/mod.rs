//! `kernbed validate`: builds a tree before and after a change, and compares the suites' results.

mod patches;

use std::path::PathBuf;

use kernbed_kernels::BuildError;
use kernbed_kernels::notice::say;
use kernbed_results::text::one_line;
use kernbed_results::{Finding, Judgement, Kernel, Run, Status, Test};
use kernbed_runner::interrupts;
use kernbed_vm::{Error, Result};

use crate::compare::{Growth, against};
use crate::report::Reporter;
use crate::suites::{Flags, Pass, Screen};
use crate::workbench::{self, BuildFlags, Trial, Workbench};

const NOTES: &str = "\
Patches go on top of --base, or of the tree as it is. With none, the change is the tree's own commits and
edits since --base, which by default is where its branch left its upstream, or else HEAD. The tree is
never written to. With no kernbed.toml, the suite is the tree's own annotated BPF selftests.

Exit status: 0 nothing got worse; 1 something did, or the change does not build; 2 usage, or a patch
does not apply; 3 not everything could run.

Examples:
  kernbed validate --tree ~/linux                       what I have not pushed
  kernbed validate --tree ~/linux --base v6.12 fix.patch
  kernbed validate --tree ~/linux --each --debug series.mbox";

/// Say what a change to a kernel's source breaks, and what it fixes
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.hide(true).conflicts_with("tree")), mut_arg("gdb", |arg| arg.hide(true)))]
pub struct Validate {
    /// The kernel's source
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    /// The commit before the change
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Patch files, folders of them, or mailboxes
    #[arg(value_name = "PATCH")]
    patches: Vec<PathBuf>,
    /// Judge each patch or commit against the one before
    #[arg(long)]
    each: bool,
    #[command(flatten)]
    growth: Growth,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    build: BuildFlags,
}

/// A state of the tree.
struct Step {
    title: String,
    content: String,
}

impl Validate {
    pub fn run(self) -> Result<u8> {
        let (reporter, mut bench) =
            (Reporter::begin(self.flags.report_dir.clone())?, Workbench::open(&self.tree, &self.flags)?);
        let (base, mut steps) =
            if self.patches.is_empty() { self.own_changes(&bench)? } else { self.patched(&bench)? };
        if steps.last().is_none_or(|last| last.content == base.content && !self.each) {
            return Err(Error::usage(format_args!("there is no change to validate since {}", base.title))
                .help("give patches, or an earlier --base"));
        }
        say(format_args!("base: {}", one_line(&base.title)));
        (1..)
            .zip(&steps)
            .for_each(|(number, step)| say(format_args!("patch {number}: {}", one_line(&step.title))));
        steps.drain(..if self.each { 0 } else { steps.len() - 1 });
        let mut suites = workbench::suites(self.flags, Screen::Stdout)?;
        bench.configure(&suites, self.build)?;

        let mut all = match bench.try_out(&mut suites, &base.content, "base", Pass::default(), true) {
            Ok(trial) => trial.runs,
            Err(BuildError::DoesNotBuild(error)) => return Err(error.within("cannot build the base")),
            Err(BuildError::Other(error)) => return Err(error),
        };
        let ran = all.iter().all(|run| run.error.is_none());
        if ran && !has_a_pass(&all) {
            say("warning: no test passes on the base, so none can regress");
        }
        let (mut before, mut last) = (all.clone(), &base.content);
        all.iter_mut().for_each(|run| run.findings = Some(Vec::new()));
        for (number, step) in (1..).zip(&steps).take_while(|_| interrupts::caught().is_none()) {
            let name = if self.each { format!("patch-{number}") } else { "patched".into() };
            match bench.try_out(&mut suites, &step.content, &name, Pass::default(), false) {
                Ok(Trial { mut runs, sources }) => {
                    against(&mut before, &mut runs, self.growth.max_growth)?;
                    if runs.iter().all(|run| run.error.is_none()) {
                        before.clone_from(&runs);
                    }
                    let has_shown_nothing = !has_a_pass(&runs) && runs.iter().all(|run| run.error.is_none());
                    all.extend(runs);
                    if has_shown_nothing {
                        all.push(error_run(
                            "validation",
                            &name,
                            "no test passed, so it has shown nothing".into(),
                        ));
                    }
                    let changed = bench.source.git().run(&[
                        "diff-tree",
                        "-r",
                        "-z",
                        "--name-only",
                        "--diff-filter=d",
                        last,
                        &step.content,
                    ])?;
                    all.extend(sources.and_then(|sources| not_compiled(&name, &changed, &sources)));
                }
                Err(BuildError::DoesNotBuild(error)) => all.push(broken_build(name, &error)),
                Err(BuildError::Other(error)) => return Err(error),
            }
            last = &step.content;
        }
        bench.source.leave()?;
        reporter.finish(&all)
    }

    fn step(bench: &Workbench, commit: &str) -> Result<Step> {
        let shown = bench.source.git().run(&["log", "-1", "--format=%T%h %s", commit])?;
        let (content, title) = shown.split_at(commit.len());
        Ok(Step { title: title.into(), content: content.into() })
    }

    fn patched(&self, bench: &Workbench) -> Result<(Step, Vec<Step>)> {
        let (git, scratch) = (bench.source.git(), bench.cache.stage()?);
        let patches = patches::read(git, &self.patches, scratch.path())?;
        let base = match &self.base {
            Some(revision) => Self::step(bench, &git.commit(revision)?)?,
            None => Step { title: "the tree as it is".into(), content: git.snapshot()? },
        };
        let mut steps: Vec<Step> = Vec::new();
        for patch in patches {
            let content = patch.apply(git, &steps.last().unwrap_or(&base).content, scratch.path())?;
            steps.push(Step { title: patch.title, content });
        }
        Ok((base, steps))
    }

    fn own_changes(&self, bench: &Workbench) -> Result<(Step, Vec<Step>)> {
        let git = bench.source.git();
        if !git.is_checkout() {
            return Err(Error::usage(format_args!(
                "{} is no git checkout, so it has no changes of its own",
                self.tree.display()
            ))
            .help("give the change as patch files"));
        }
        let head = git.commit("HEAD")?;
        let named = self
            .base
            .as_deref()
            .map(|revision| git.commit(revision))
            .transpose()?
            .or(git.commit("@{upstream}").ok());
        // What the base has gained since the branch left it is no part of the change.
        let base =
            named.map_or(head.clone(), |named| git.run(&["merge-base", &named, &head]).unwrap_or(named));
        let commits = git.run(&["rev-list", "--reverse", "--first-parent", &format!("{base}..{head}")])?;
        let mut steps =
            commits.lines().map(|commit| Self::step(bench, commit)).collect::<Result<Vec<_>>>()?;
        let (base, content) = (Self::step(bench, &base)?, git.snapshot()?);
        if content != steps.last().unwrap_or(&base).content {
            steps.push(Step { title: "what is not committed".into(), content });
        }
        Ok((base, steps))
    }
}

/// Names the changed code that the configuration leaves out. If that is all of it, nothing was tested.
fn not_compiled(kernel: &str, changed: &str, sources: &[String]) -> Option<Run> {
    let is_code = |name: &&str| [".c", ".h", ".S", ".rs"].iter().any(|ending| name.ends_with(ending));
    let is_kernels =
        |name: &str| !["tools/", "scripts/", "Documentation/"].iter().any(|folder| name.starts_with(folder));
    let (left_out, others): (Vec<_>, Vec<_>) = changed
        .split('\0')
        .filter(is_code)
        .partition(|name| is_kernels(name) && !sources.iter().any(|source| source == name));
    if left_out.is_empty() {
        return None;
    }
    let text = format!(
        "this configuration does not compile {}; add its options with --fragment",
        one_line(&left_out.join(", "))
    );
    if !others.is_empty() {
        say(text);
        return None;
    }
    Some(error_run("build", kernel, text))
}

fn has_a_pass(runs: &[Run]) -> bool {
    let passes = |test: &Test| {
        test.status == Status::Pass || test.subtests.iter().any(|subtest| subtest.status == Status::Pass)
    };
    let has_one = |run: &Run| {
        // A command that reports tests passes by itself if it has reported them all, even as failures.
        let is_only_their_command = |test: &Test| test.name == run.suite && run.tests.len() > 1;
        run.tests.iter().any(|test| passes(test) && !is_only_their_command(test))
    };
    runs.iter().any(has_one)
}

/// Makes the validation incomplete.
fn error_run(suite: &str, kernel: &str, error: String) -> Run {
    let kernel = Kernel { name: kernel.into(), ..Kernel::default() };
    Run { suite: suite.into(), kernel, error: Some(error), findings: Some(Vec::new()), ..Run::default() }
}

/// A change that does not compile has made something worse, like any other.
fn broken_build(kernel: String, error: &Error) -> Run {
    let output = error.to_string();
    let note = output.lines().nth(1).unwrap_or_default().trim().to_owned();
    let (before, now) = (Some(Status::Pass), Some(Status::Fail));
    Run {
        suite: "build".into(),
        kernel: Kernel { name: kernel, ..Kernel::default() },
        tests: vec![Test {
            name: "build".into(),
            status: Status::Fail,
            reason: Some("it does not compile".into()),
            output,
            ..Test::default()
        }],
        findings: Some(vec![Finding {
            test: "build".into(),
            subtest: None,
            judgement: Judgement::Regressed,
            blocks: true,
            before,
            now,
            note,
        }]),
        ..Run::default()
    }
}
