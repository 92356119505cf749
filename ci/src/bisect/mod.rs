//! `kernbed bisect`: `git bisect` in the private repository, with a test in a guest as its judge.

mod symptom;

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;

use kernbed_change::Tests;
use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint::{key, of_path};
use kernbed_kernels::{BuildError, Content};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::gate::judge_plainly;
use kernbed_results::text::one_line;
use kernbed_results::{Run, write_atomically};
use kernbed_runner::interrupts;

use self::symptom::{Behaviour, CommitResult, Symptom};
use crate::build_flags::BuildFlags;
use crate::output::print;
use crate::suites::{Flags, Pass, Screen, Suites, targets};
use crate::tree_suites::{self, TargetFlags};
use crate::workbench::{Order, Workbench};

const NOTES: &str = "\
The test must pass at the good end. At the bad one it must fail, skip or bring a new kernel fault, and
that is what is searched for. A commit that does not build or boot is skipped. The tree is never
written to. After an interruption, the same command goes on from where it was.

Exit status: 0 the commit is found; 1 skipped commits leave several; 2 usage, or an end is not as
given; 3 infrastructure.

Examples:
  kernbed bisect --tree ~/linux --good v6.11 --bad v6.12 perf_skip
  kernbed bisect --tree ~/linux --good v6.11 --bad v6.12 --kselftest prctl prctl:set-process-name
  kernbed bisect --tree ~/linux --good v6.11 --bad HEAD --repeat 20 -- ./reproducer --fast";

/// Find the commit that broke a test
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.hide(true).conflicts_with("tree")), mut_arg("gdb", |arg| arg.hide(true)))]
#[command(mut_arg("allow", |arg| arg.hide(true).conflicts_with("tree")))]
pub struct Bisect {
    /// The kernel's git checkout
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    /// A commit at which the test passes
    #[arg(long, value_name = "REV")]
    good: String,
    /// A later one at which it does not
    #[arg(long, value_name = "REV")]
    bad: String,
    /// TEST or TEST/SUBTEST, of one of the suites
    #[arg(required_unless_present_any = ["command", "kselftest", "kunit"], conflicts_with = "command")]
    test: Option<String>,
    /// A command to run in each kernel instead, which passes if it exits with 0 and the kernel has no fault
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["kselftest", "kunit"])]
    command: Vec<String>,
    /// For a flaky test: a commit is good only if it passes this many times
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// Forget what an interrupted run has found
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    build: BuildFlags,
}

struct Search {
    bench: Workbench,
    suites: Suites,
    /// Kselftests are built from this, the bad end, so that every commit meets the same ones.
    bad_end: Content,
    repeat: u32,
    /// By commit. It is kept in `file` until the search has ended.
    known: BTreeMap<String, CommitResult>,
    file: PathBuf,
    /// Of the commit that last failed, for the reports.
    last_failure: Vec<Run>,
}

impl Bisect {
    pub fn run(mut self) -> Result<u8> {
        let mut bench = Workbench::open(&self.tree, &self.flags)?;
        let git = bench.source.git();
        let (good, bad) = (git.commit(&self.good)?, git.commit(&self.bad)?);
        if git.run(&["merge-base", "--is-ancestor", &bad, &good]).is_ok() {
            return Err(Error::usage(format_args!(
                "the bad commit, {}, does not come after the good one, {}",
                self.bad, self.good
            ))
            .help("swap them if they are the wrong way round"));
        }
        let reporter = crate::reporter::Reporter::begin(self.flags.report_dir.clone())?;
        self.flags.allow = self.test.iter().cloned().collect();
        let suites = self.suites()?;
        // What was found with another reproducer, or other settings, says nothing now.
        let files = suites.prepared().flat_map(|prepared| prepared.inputs.clone());
        let what = format!(
            "{:?}",
            (
                &self.test,
                &self.command,
                &self.targets,
                self.repeat,
                &self.flags.suite,
                &self.flags.deny,
                &suites.settings.vm
            )
        );
        let bad_end = content_of(&bench, &bad)?;
        bench.recipe = self.build.apply(suites.needs()?.recipe_for(&bad_end)?);
        let files = files
            .chain(suites.settings.file.clone())
            .chain(bench.recipe.config.clone())
            .chain(bench.recipe.fragments.clone());
        let words = [good.clone(), bad.clone(), what, format!("{:?} {}", bench.recipe, bench.source.arch())];
        let vm = &suites.settings.vm;
        let root = vm.resolve_root(&Cache::open(&vm.cache)?, false)?;
        let words = words.into_iter().chain(root.map(|root| of_path(root.dir())));
        let inputs = words.chain(files.filter(|file| file.is_file()).map(|file| of_path(&file)));
        let file = bench.source.notes().join(format!("bisect-{}.json", key(inputs)));
        let known = fs::read(&file)
            .ok()
            .filter(|_| !self.restart)
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();

        let mut search =
            Search { bench, suites, bad_end, repeat: self.repeat, known, file, last_failure: Vec::new() };
        let result = search.run(&good, &bad);
        if interrupts::caught().is_some() {
            say("the same command will go on from here");
            interrupts::die_if_caught();
        }
        if !result.as_ref().is_err_and(|error| error.kind() == kernbed_vm::ErrorKind::Infrastructure) {
            let _ = fs::remove_file(&search.file);
        }
        if !search.last_failure.is_empty() {
            reporter.write(&search.last_failure)?;
        }
        drop(search.bad_end);
        crate::kernels::leave(search.bench.source).and(result)
    }

    fn suites(&self) -> Result<Suites> {
        let mut settings = crate::settings::load(&self.flags.vm)?;
        let Some(suite) = crate::suites::typed::suite_of(&self.command)? else {
            let flags = self.flags.clone();
            return match &self.targets.tests()[..] {
                [] if tree_suites::are_configured(&settings) => {
                    Suites::prepare(settings, flags, Screen::Stderr)
                }
                [] => tree_suites::prepare(&[Tests::BpfCases], settings, flags, Screen::Stderr),
                tests => tree_suites::prepare(tests, settings, flags, Screen::Stderr),
            };
        };
        settings.suites = vec![suite];
        Suites::prepare(settings, self.flags.clone(), Screen::Stderr)
    }
}

fn content_of(bench: &Workbench, commit: &str) -> Result<Content> {
    Ok(bench.content(bench.source.git().run(&["rev-parse", &format!("{commit}^{{tree}}")])?))
}

impl Search {
    fn git(&self, args: &[&str]) -> Result<String> {
        self.bench.source.git().run(args)
    }

    fn title(&self, commit: &str) -> Result<String> {
        self.git(&["log", "-1", "--format=%h %s", commit]).map(|title| one_line(&title))
    }

    fn run(&mut self, good: &str, bad: &str) -> Result<u8> {
        let wrong_end = |end: &str, outcome: CommitResult| {
            let error = match outcome.own {
                Behaviour::NotRun if outcome.why == symptom::NO_SUCH_TEST => {
                    Error::usage(format_args!("at the {end} end, {}", outcome.why))
                        .help("check its spelling; to bisect a command, put it after --")
                }
                Behaviour::NotRun => {
                    Error::infrastructure(format_args!("at the {end} end, the test cannot be run"))
                        .detail(outcome.why)
                }
                Behaviour::DoesNotBuild => {
                    Error::usage(format_args!("the {end} end does not build")).detail(outcome.why)
                }
                _ => Error::usage(format_args!("at the {end} end, the test gives: {outcome}")),
            };
            error.help("choose another commit; if the test is flaky, add --repeat N")
        };
        let at_bad = self.outcome(bad)?;
        if !at_bad.is_bad() {
            return Err(wrong_end("bad", at_bad));
        }
        let at_good = self.outcome(good)?;
        let Some(symptom) = Symptom::between(&at_good, &at_bad).filter(|_| at_good.own == Behaviour::Pass)
        else {
            return Err(wrong_end("good", at_good));
        };

        // git needs a HEAD to come back to, and what a killed search left is replayed from our own notes.
        self.git(&["update-ref", "--no-deref", "HEAD", bad])?;
        let _ = self.git(&["bisect", "reset"]);
        let mut said = self.bisect(&["start", "--no-checkout", bad, good])?;
        loop {
            if let Some(commit) = said.lines().find_map(|line| {
                line.strip_suffix(" is the first bad commit")
                    .or(line.strip_suffix(" is the first 'bad' commit"))
            }) {
                let why = self.known.get(commit).map(ToString::to_string).unwrap_or_default();
                print(format_args!(
                    "{commit} is the first bad commit\n  {}\n  {}",
                    self.title(commit)?,
                    one_line(&why)
                ));
                return Ok(0);
            }
            if said.contains("commit could be any of") {
                print("the first bad commit is one of these, some of which cannot be tested:");
                for commit in said.lines().filter(|line| {
                    line.len() == bad.len() && line.bytes().all(|byte| byte.is_ascii_hexdigit())
                }) {
                    print(format_args!("  {}", self.title(commit)?));
                }
                return Ok(1);
            }
            let Some(progress) = said.lines().find_map(|line| line.strip_prefix("Bisecting: ")) else {
                return Err(Error::usage("git cannot bisect between these commits").detail(said));
            };
            say(progress);
            let commit = self.git(&["rev-parse", "BISECT_HEAD"])?;
            let outcome = self.outcome(&commit)?;
            said = self.bisect(&[symptom.verdict(&outcome), &commit])?;
        }
    }

    /// All that `git bisect` says, as it has answers that it gives with a bad status.
    fn bisect(&self, args: &[&str]) -> Result<String> {
        let output = self
            .bench
            .source
            .git()
            .command("scratch.index")
            .env("LC_ALL", "C")
            .arg("bisect")
            .args(args)
            .output()
            .cannot("run git bisect")?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    fn try_out(&mut self, content: &Content, name: &str) -> Result<Vec<Run>, BuildError> {
        let (mut built, mut runs) = (self.bench.build(content, name)?, Vec::new());
        let pass = Pass { repeat: NonZeroU32::new(self.repeat), ..Pass::default() };
        for suite in self.suites.all.clone() {
            let tests_from = targets::are_kselftests(&suite.settings).then_some(&self.bad_end);
            let new = built.run(&mut self.suites, &suite, Order { pass, tests_from, reuse: false })?;
            runs.extend(new.into_iter().map(|it| it.run));
        }
        Ok(runs)
    }

    fn outcome(&mut self, commit: &str) -> Result<CommitResult> {
        let title = self.title(commit)?;
        if let Some(known) = self.known.get(commit) {
            say(format_args!("{title}: {known}, as found before"));
            return Ok(known.clone());
        }
        let content = content_of(&self.bench, commit)?;
        let outcome = match self.try_out(&content, title.split(' ').next().unwrap_or_default()) {
            Err(BuildError::Other(error)) => return Err(error),
            _ if interrupts::caught().is_some() => return Err(Error::infrastructure("interrupted")),
            Err(BuildError::DoesNotBuild(error)) => {
                CommitResult::new(Behaviour::DoesNotBuild, error.to_string())
            }
            Ok(runs) => {
                let outcome = CommitResult::of(&runs, &self.suites.flags.selection()?);
                if outcome.is_bad() {
                    self.last_failure = runs.into_iter().map(judge_plainly).collect();
                }
                outcome
            }
        };
        say(format_args!("{title}: {outcome}"));
        // That may be this machine's fault, and mended by the next try.
        if outcome.own != Behaviour::NotRun {
            self.known.insert(commit.into(), outcome.clone());
            write_atomically(&self.file, &serde_json::json!(self.known).to_string())
                .cannot("write to the cache")?;
        }
        Ok(outcome)
    }
}
