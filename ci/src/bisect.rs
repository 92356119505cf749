//! `kernbed bisect`: `git bisect` in the private repository, with a test in a guest as its judge.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use kernbed::internal::{SuiteKind, SuiteSettings};
use kernbed_results::text::one_line;
use kernbed_results::{Run, Status, write_atomically};
use kernbed_vm::internal::{Context, key, of_path, say};
use kernbed_vm::{Error, Result};

use crate::print;
use crate::suites::{Driver, Flags, Orders, interruption};
use crate::workbench::{self, BuildFlags, Trial, Workbench};

const NOTES: &str = "\
The test must pass at the good end, and fail or skip at the bad one. A commit that does not build or
boot is skipped. The tree is never written to. After an interruption, the same command goes on from
where it was.

Exit status: 0 the commit is found; 1 skipped commits leave several; 2 usage, or an end is not as
given; 3 infrastructure.

Examples:
  kernbed bisect --tree ~/linux --good v6.11 --bad v6.12 perf_skip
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
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    test: Option<String>,
    /// A command to run in each kernel instead, which passes if it exits with 0 and the kernel has no fault
    #[arg(last = true, value_name = "CMD")]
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
    build: BuildFlags,
}

/// What the test did at a commit: `pass`, `fail`, `skip`, or `untestable`. And why.
type Outcome = (String, String);
const UNTESTABLE: &str = "untestable";

struct Search {
    bench: Workbench,
    driver: Driver,
    repeat: u32,
    /// By commit. It is kept in `file` until the search has ended.
    known: BTreeMap<String, Outcome>,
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
        let reporter = crate::report::Reporter::begin(self.flags.report_dir.clone())?;
        self.flags.allow = self.test.iter().cloned().collect();
        let driver = self.driver()?;
        let binaries = driver
            .suites
            .iter()
            .flat_map(|suite| suite.fixed.iter().flatten())
            .map(|prepared| of_path(&prepared.program));
        let what = format!(
            "{:?}",
            (&self.test, &self.command, self.repeat, &self.flags.suite, &driver.settings.vm, &self.build)
        );
        let file = bench.source.notes().join(format!(
            "bisect-{}.json",
            key([good.clone(), bad.clone(), what].into_iter().chain(binaries))
        ));
        let known = fs::read(&file)
            .ok()
            .filter(|_| !self.restart)
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        bench.configure(&driver, self.build)?;

        let mut search = Search { bench, driver, repeat: self.repeat, known, file, last_failure: Vec::new() };
        let result = search.run(&good, &bad);
        if let Some(signal) = interruption() {
            say("the same command will go on from here");
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        if !result.as_ref().is_err_and(|error| error.kind() == kernbed_vm::ErrorKind::Infrastructure) {
            let _ = fs::remove_file(&search.file);
        }
        if !search.last_failure.is_empty() {
            reporter.write(&search.last_failure)?;
        }
        search.bench.source.leave().and(result)
    }

    fn driver(&self) -> Result<Driver> {
        let Some((program, args)) = self.command.split_first() else {
            return workbench::driver(self.flags.clone());
        };
        let (mut settings, here) = (crate::settings(&self.flags.vm)?, crate::current_dir()?);
        let program =
            if program.contains('/') { here.join(program).display().to_string() } else { program.clone() };
        let suite = SuiteSettings {
            kind: SuiteKind::Command,
            command: [&[program], args].concat(),
            dir: Some(here.display().to_string()),
            ..SuiteSettings::default()
        };
        settings.suites = vec![("command".into(), suite)];
        Driver::new(settings, self.flags.clone(), None)
    }
}

impl Search {
    fn git(&self, args: &[&str]) -> Result<String> {
        self.bench.source.git().run(args)
    }

    fn title(&self, commit: &str) -> Result<String> {
        self.git(&["log", "-1", "--format=%h %s", commit]).map(|title| one_line(&title))
    }

    fn run(&mut self, good: &str, bad: &str) -> Result<u8> {
        let wrong_end = |end: &str, (what, why): Outcome| {
            let summary = format!(
                "at the {end} end, the test {}",
                if what == UNTESTABLE { "cannot be run".into() } else { format!("gives: {what}") }
            );
            Error::usage(summary)
                .detail(why)
                .help("choose another commit; if the test is flaky, add --repeat N")
        };
        let symptom = match self.outcome(bad)? {
            outcome if outcome.0 == "pass" || outcome.0 == UNTESTABLE => {
                return Err(wrong_end("bad", outcome));
            }
            (symptom, _) => symptom,
        };
        match self.outcome(good)? {
            (what, _) if what == "pass" => {}
            outcome => return Err(wrong_end("good", outcome)),
        }

        // git needs a HEAD to come back to, and what a killed search left is replayed from our own notes.
        self.git(&["update-ref", "--no-deref", "HEAD", bad])?;
        let _ = self.git(&["bisect", "reset"]);
        let mut said = self.bisect(&["start", "--no-checkout", bad, good])?;
        loop {
            if let Some(commit) = said.lines().find_map(|line| {
                line.strip_suffix(" is the first bad commit")
                    .or(line.strip_suffix(" is the first 'bad' commit"))
            }) {
                let why = self.known.get(commit).map(|(_, why)| why.clone()).unwrap_or_default();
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
            let (what, _) = self.outcome(&commit)?;
            said = self.bisect(&[
                if what == "pass" {
                    "good"
                } else if what == symptom {
                    "bad"
                } else {
                    "skip"
                },
                &commit,
            ])?;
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

    fn outcome(&mut self, commit: &str) -> Result<Outcome> {
        let title = self.title(commit)?;
        if let Some(known) = self.known.get(commit) {
            say(format_args!("{title}: {}, as found before", known.0));
            return Ok(known.clone());
        }
        let (content, name) = (
            self.git(&["rev-parse", &format!("{commit}^{{tree}}")])?,
            title.split(' ').next().unwrap_or_default(),
        );
        let (what, why) = match self.bench.try_out(
            &self.driver,
            &content,
            name,
            Orders { repeat: Some(self.repeat), ..Orders::default() },
            false,
        )? {
            _ if interruption().is_some() => return Err(Error::infrastructure("interrupted")),
            Trial::DoesNotBuild(error) => (UNTESTABLE, error.to_string()),
            Trial::Ran(mut runs) => {
                let outcome = sum_up(&runs);
                if outcome.0 == "fail" {
                    crate::report::judge_plainly(&mut runs);
                    self.last_failure = runs;
                }
                outcome
            }
        };
        say(format_args!(
            "{title}: {what}{}",
            why.lines().next().map(|line| format!(" ({})", one_line(line))).unwrap_or_default()
        ));
        self.known.insert(commit.into(), (what.into(), why.clone()));
        write_atomically(&self.file, &serde_json::json!(self.known).to_string())
            .cannot("write to the cache")?;
        Ok((what.into(), why))
    }
}

fn sum_up(runs: &[Run]) -> (&'static str, String) {
    let with = |wanted: fn(Status) -> bool| {
        runs.iter()
            .flat_map(|run| &run.tests)
            .find(|test| wanted(test.status))
            .map(|test| test.reason.clone().unwrap_or_default())
    };
    let fault = || {
        runs.iter().flat_map(|run| &run.faults).next().map(|fault| format!("kernel fault: {}", fault.title))
    };
    let trouble = || {
        runs.iter()
            .find_map(|run| run.error.clone())
            .or(runs.is_empty().then(|| "no suite has that test".into()))
    };
    let outcomes = [
        ("fail", with(Status::is_failure).or_else(fault)),
        (UNTESTABLE, trouble()),
        ("skip", with(|status| status == Status::Skip)),
    ];
    outcomes.into_iter().find_map(|(what, why)| Some((what, why?))).unwrap_or(("pass", String::new()))
}
