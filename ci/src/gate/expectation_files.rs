//! The expectations and the baseline of one kernel: reading them, judging by them, and blessing.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_kernels::Context;
use kernbed_kernels::notice::say;
use kernbed_results::gate::{Baseline, Expectations, Standard, judge};
use kernbed_results::text::{self, one_line};
use kernbed_results::{Run, write_atomically};
use kernbed_vm::{Error, Result};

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

    pub fn judge(&self, runs: &[SelectedRun]) -> Vec<Run> {
        let (expectations, baseline) = (&self.expectations, self.baseline.as_ref());
        let judged = |SelectedRun { run, selection }: &SelectedRun| {
            judge(run.clone(), Standard::Gate { expectations, baseline, selection })
        };
        runs.iter().map(judged).collect()
    }

    /// Accepts what `runs` show. `narrowed` says that tests were left out this once, and keep their lines.
    pub fn bless(&self, runs: &[SelectedRun], narrowed: bool) -> Result<()> {
        let mut baseline = self.baseline.clone().unwrap_or_default();
        for SelectedRun { run, selection } in runs {
            baseline.update(run, |test, subtest| narrowed && !selection.includes(test, subtest));
        }
        let judged = self.judge(runs);
        for run in &judged {
            for finding in run.findings.iter().flatten().filter(|finding| finding.blocks) {
                let (judgement, name) = (finding.judgement.words(), one_line(&finding.name()));
                say(format_args!("blessing {name} ({} on {}, {judgement})", run.suite, run.kernel.name));
            }
        }
        let expected = self.expectations.blessed(&self.expect_file, &judged).map_err(Error::usage)?;
        write_if_changed(&self.baseline_file, &baseline.render())?;
        match expected {
            Some(expected) => write_if_changed(&self.expect_file, &expected),
            None => Ok(()),
        }
    }
}

fn write_if_changed(file: &Path, content: &str) -> Result<()> {
    if text::read(file).is_ok_and(|old| old == content) {
        return Ok(());
    }
    // A file that is saved with Windows' line ends keeps them.
    let has_windows_ends = fs::read(file).is_ok_and(|old| old.ends_with(b"\r\n"));
    let content = if has_windows_ends { &content.replace('\n', "\r\n") } else { content };
    let real = file.canonicalize().unwrap_or(file.into());
    fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| write_atomically(&real, content))
        .cannot(format_args!("write {}", file.display()))?;
    say(format_args!("wrote {}", file.display()));
    Ok(())
}
