//! `kernbed gate`: the suites on each kernel, judged against its expectations and its baseline.

use std::path::{Path, PathBuf};

use kernbed::internal::{Settings, parse_shard};
use kernbed_results::gate::{Baseline, Expectations, Standard, judge};
use kernbed_results::text::one_line;
use kernbed_results::{Run, Selection, write_atomically};
use kernbed_vm::internal::{Context, say};
use kernbed_vm::{Error, Result};

use crate::report::Reporter;
use crate::sides::Wanted;
use crate::suites::{Driver, Flags, Orders};

const NOTES: &str = "\
kernbed.toml names the kernels and the suites. For each kernel, the folder of expectations may have
NAME.expect, which a person edits, and NAME.baseline. all.expect holds for every kernel.

Exit status: 0 nothing got worse; 1 something did; 2 usage or configuration; 3 not everything could run.

Examples:
  kernbed gate
  kernbed gate -k apt:6.1 --suite prog_tests -a perf_skip
  kernbed gate --bless                         accept what happens now
  kernbed gate --shard 2/3 --report-dir out/2  then `kernbed report out/*`";

/// Run the suites on each kernel, and say whether anything got worse
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("kernel", |arg| arg.help("Run on this kernel, or on several: a name from kernbed.toml, or any kernel [env: KERNBED_KERNEL]")))]
#[command(mut_arg("gdb", |arg| arg.hide(true)))]
pub struct Gate {
    /// Run one of N even parts of the work, counting from 1
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<(u32, u32)>,
    /// Write each kernel's baseline, and add its failures to its expectations
    #[arg(long, conflicts_with = "shard")]
    bless: bool,
    #[command(flatten)]
    flags: Flags,
}

/// The files that one kernel is held against.
struct Books {
    own: PathBuf,
    expectations: Expectations,
    baseline_file: PathBuf,
    baseline: Option<Baseline>,
}

impl Books {
    fn read(dir: &Path, kernel: &str) -> Result<Self> {
        let (own, baseline_file, mut expectations) = (
            dir.join(format!("{kernel}.expect")),
            dir.join(format!("{kernel}.baseline")),
            Expectations::default(),
        );
        let mistake = |text: String| {
            let (summary, line) = text.split_once('\n').unwrap_or((&text, ""));
            Error::usage(summary).detail(line)
        };
        [&own, &dir.join("all.expect")]
            .into_iter()
            .try_for_each(|file| expectations.add_file(file))
            .map_err(mistake)?;
        Ok(Self {
            baseline: Baseline::read(&baseline_file).map_err(mistake)?,
            own,
            expectations,
            baseline_file,
        })
    }

    fn judge(&self, runs: &[(Run, Selection)]) -> Vec<Run> {
        let judged = |(run, selection): &(Run, Selection)| {
            let mut run = run.clone();
            judge(
                &mut run,
                Standard::Gate {
                    expectations: &self.expectations,
                    baseline: self.baseline.as_ref(),
                    selection,
                },
            );
            run
        };
        runs.iter().map(judged).collect()
    }

    /// `narrowed` says that tests were left out this once, and keep their lines.
    fn bless(&self, runs: &[(Run, Selection)], narrowed: bool) -> Result<()> {
        let (mut baseline, judged) = (self.baseline.clone().unwrap_or_default(), self.judge(runs));
        runs.iter().for_each(|(run, selection)| {
            baseline.update(run, |test, subtest| narrowed && !selection.includes(test, subtest))
        });
        for run in &judged {
            for finding in run.findings.iter().flatten().filter(|finding| finding.blocks) {
                let (verdict, name) = (finding.verdict.words(), one_line(&finding.name()));
                say(format_args!("blessing {name} ({} on {}, {verdict})", run.suite, run.kernel.name));
            }
        }
        let expected = self.expectations.blessed(&self.own, &judged).map_err(Error::usage)?;
        for (file, text) in [(&self.baseline_file, Some(baseline.render())), (&self.own, expected)] {
            let Some(text) =
                text.filter(|text| kernbed_results::text::read(file).ok().as_ref() != Some(text))
            else {
                continue;
            };
            // A file that is saved with Windows' line ends keeps them.
            let text = if std::fs::read(file).is_ok_and(|old| old.ends_with(b"\r\n")) {
                text.replace('\n', "\r\n")
            } else {
                text
            };
            let real = file.canonicalize().unwrap_or(file.clone());
            std::fs::create_dir_all(file.parent().unwrap_or(file))
                .and_then(|()| write_atomically(&real, &text))
                .cannot(format_args!("write {}", file.display()))?;
            say(format_args!("wrote {}", file.display()));
        }
        Ok(())
    }
}

impl Gate {
    pub fn run(self) -> Result<u8> {
        let (reporter, settings) = (
            Reporter::begin(self.flags.report_dir.clone())?,
            Settings::load(&self.flags.vm, &crate::current_dir()?)?,
        );
        let kernels = Wanted::all(&self.flags.vm.kernel, &settings)?;
        let dir = settings.place(settings.gate.expectations.as_deref().unwrap_or("expectations"));
        // A folder that is misspelt would let every test vanish unseen.
        if settings.gate.expectations.is_some() && !dir.is_dir() && !self.bless {
            return Err(Error::usage(format_args!("there is no folder of expectations {}", dir.display()))
                .help("correct gate.expectations, or make it with --bless"));
        }
        let all_books =
            kernels.iter().map(|kernel| Books::read(&dir, &kernel.name)).collect::<Result<Vec<_>>>()?;
        if self.flags.vm.kernel.is_empty() {
            warn_of_unused_kernels(&dir, &kernels, &Wanted::configured(&settings));
        }
        let (driver, mut judged) = (Driver::new(settings, self.flags, None)?, Vec::new());

        for (kernel, mut books) in kernels.iter().zip(all_books) {
            let orders = Orders {
                expectations: Some(&books.expectations),
                baseline: books.baseline.as_ref(),
                shard: self.shard,
                repeat: None,
            };
            let (runs, strangers) = kernel.with_side(&driver, |side| {
                let mut runs = driver.run_all(side, orders)?;
                let is_whole = driver.flags.suite.is_empty()
                    && driver.flags.allow.is_empty()
                    && runs.iter().all(|(run, _)| run.error.is_none());
                let names: Vec<_> = runs.iter().map(|(run, _)| run.suite.clone()).collect();
                // The tests of a suite that is gone have vanished too.
                for gone in books
                    .baseline
                    .iter()
                    .flat_map(Baseline::suite_names)
                    .filter(|name| is_whole && !names.iter().any(|known| known == name))
                {
                    let mut run = Run { suite: gone.into(), ..Run::default() };
                    driver.label(&mut run, side, orders);
                    runs.push((run, Selection::default()));
                }
                Ok((runs, if is_whole { books.expectations.for_other_suites(&names) } else { Vec::new() }))
            })?;
            if self.bless && runs.iter().all(|(run, _)| run.error.is_none()) {
                books.bless(&runs, driver.flags.narrow())?;
                books = Books::read(&dir, &kernel.name)?;
            } else if self.bless {
                say(format_args!(
                    "the files of {} stay as they are, since not everything ran on it",
                    kernel.name
                ));
            }
            if books.baseline.is_none() && !self.bless {
                say(format_args!(
                    "{} has no baseline, so a test that vanishes or skips goes unseen; --bless writes one",
                    kernel.name
                ));
            }
            let mut runs = books.judge(&runs);
            runs.iter_mut().take(1).for_each(|run| run.unmatched.extend(strangers.clone()));
            judged.extend(runs);
        }
        reporter.finish(&judged)
    }
}

/// Names what a green gate would be taken to cover, and does not.
fn warn_of_unused_kernels(dir: &Path, run: &[Wanted], configured: &[Wanted]) {
    let is_among = |kernels: &[Wanted], name: &str| kernels.iter().any(|kernel| kernel.name == name);
    for kernel in configured.iter().filter(|kernel| !is_among(run, &kernel.name)) {
        say(format_args!("warning: {} is left out, as KERNBED_KERNEL is set", kernel.name));
    }
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let file = entry.file_name().display().to_string();
        let name = file.strip_suffix(".expect").or(file.strip_suffix(".baseline"));
        if name.is_some_and(|name| name != "all" && !is_among(run, name) && !is_among(configured, name)) {
            say(format_args!("warning: {} is for no kernel of this gate", entry.path().display()));
        }
    }
}
