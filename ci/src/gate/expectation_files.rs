//! The expectations and the baseline of one kernel: reading them, judging by them, and blessing.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::gate::{Baseline, Blessing, Expectations, Standard, judge};
use kernbed_results::text::{self, MAX_BLESSED_MIB, one_line};
use kernbed_results::{Finding, Run, write_atomically};

use crate::suites::SelectedRun;

pub struct ExpectationFiles {
    /// `NAME.expect`. The entries are also those of `all.expect`.
    expect_file: PathBuf,
    pub expectations: Expectations,
    baseline_file: PathBuf,
    pub baseline: Option<Baseline>,
}

impl ExpectationFiles {
    pub fn read(dir: &Path, kernel: &str) -> Result<Self> {
        let mistake = |text: String| {
            let (summary, line) = text.split_once('\n').unwrap_or((&text, ""));
            Error::usage(summary).detail(line)
        };
        let expect_file = dir.join(format!("{kernel}.expect"));
        let mut expectations = Expectations::default();
        expectations.add_file(&expect_file).map_err(mistake)?;
        expectations.add_file(&dir.join("all.expect")).map_err(mistake)?;
        let baseline_file = dir.join(format!("{kernel}.baseline"));
        let baseline = Baseline::read(&baseline_file).map_err(mistake)?;
        Ok(Self { expect_file, expectations, baseline_file, baseline })
    }

    /// With a baseline that has been emptied, every test would be new, and none could vanish.
    pub fn refuse_empty_baseline(&self) -> Result<()> {
        if self.baseline.as_ref().is_some_and(Baseline::is_empty) {
            return Err(Error::usage(format_args!("{} has no test in it", self.baseline_file.display()))
                .help("restore it, or write it anew with --bless"));
        }
        Ok(())
    }

    pub fn judge(&self, runs: &[SelectedRun]) -> Vec<Run> {
        let (expectations, baseline) = (&self.expectations, self.baseline.as_ref());
        let judged = |SelectedRun { run, selection, .. }: &SelectedRun| {
            judge(run.clone(), Standard::Gate { expectations, baseline, selection })
        };
        runs.iter().map(judged).collect()
    }

    /// Accepts what `runs` show. `narrowed` says that tests were left out this once, and keep their lines.
    pub fn bless(&self, runs: &[SelectedRun], narrowed: bool) -> Result<()> {
        let mut baseline = self.baseline.clone().unwrap_or_default();
        for SelectedRun { run, selection, .. } in runs {
            let unreached = baseline.update(run, selection, narrowed);
            if unreached > 0 {
                let (suite, kernel) = (&run.suite, &run.kernel.name);
                say(format_args!(
                    "{suite} on {kernel} stopped before {unreached} of its results, which keep their lines"
                ));
            }
        }
        let judged = self.judge(runs);
        for run in &judged {
            let is_kept = |finding: &Finding| baseline.has(&run.suite, finding);
            let is_accepted =
                |finding: &&Finding| finding.blocks && (finding.now.is_some() || !is_kept(finding));
            for finding in run.findings.iter().flatten().filter(is_accepted) {
                let (judgement, name) = (finding.judgement.words(), one_line(&finding.name()));
                say(format_args!("blessing {name} ({} on {}, {judgement})", run.suite, run.kernel.name));
            }
        }
        let blessing = Blessing::new(&self.expectations, &self.expect_file, &judged);
        for line in &blessing.suggested {
            say(format_args!(
                "a test passed only on a retry. To let it fail, add to {}:\n  {line}",
                self.expect_file.display()
            ));
        }
        let mut files = Vec::new();
        if !baseline.is_empty() {
            files.push((&self.baseline_file, baseline.render()));
        }
        files.extend(
            blessing.apply_to(&self.expect_file).map_err(Error::usage)?.map(|text| (&self.expect_file, text)),
        );
        // Each line may get a carriage return.
        let is_too_large = |text: &str| (text.len() + text.lines().count()) as u64 > MAX_BLESSED_MIB << 20;
        if let Some((file, _)) = files.iter().find(|(_, text)| is_too_large(text)) {
            return Err(Error::usage(format_args!(
                "{} would be larger than the limit of {MAX_BLESSED_MIB} MiB",
                file.display()
            ))
            .help("deny some tests, or give the suites gates of their own"));
        }
        files.iter().try_for_each(|(file, text)| write_if_changed(file, text))
    }
}

fn write_if_changed(file: &Path, content: &str) -> Result<()> {
    if text::read_up_to(file, MAX_BLESSED_MIB).is_ok_and(|old| old == content) {
        return Ok(());
    }
    // A file that is saved with Windows' line ends keeps them.
    let has_windows_ends = fs::read(file).is_ok_and(|old| old.ends_with(b"\r\n"));
    let content = if has_windows_ends { &content.replace('\n', "\r\n") } else { content };
    let real = file.canonicalize().unwrap_or(file.into());
    fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| write_atomically(&real, content))
        .cannot_write(file.display())?;
    say(format_args!("wrote {}", file.display()));
    Ok(())
}
