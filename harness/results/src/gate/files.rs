//! The expectations, the baseline, the costs and the times of one kernel: reading them, judging by them, and blessing.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};

use super::baseline::Baseline;
use super::bless::Blessing;
use super::costs::Costs;
use super::expectations::read_with;
use super::expectations::{Expectations, read_or_empty};
use super::judge::{Standard, judge};
use super::times::Times;
use crate::atomic_write::{Draft, take_turn_in};
use crate::text::{self, MAX_BLESSED_MIB, one_line};
use crate::{Finding, Recorded, Run, Selection};

#[derive(Default)]
pub struct ExpectationFiles {
    dir: PathBuf,
    kernel: String,
    /// Of `NAME.expect`.
    own_text: String,
    /// Those of `NAME.expect` and of `all.expect`.
    pub expectations: Expectations,
    pub baseline: Option<Baseline>,
    pub costs: Option<Costs>,
    pub times: Times,
}

impl ExpectationFiles {
    pub fn read(dir: &Path, kernel: &str) -> Result<Self> {
        let mut files = Self { dir: dir.into(), kernel: kernel.into(), ..Self::default() };
        files.own_text = read_or_empty(&files.file("expect"))?;
        files.expectations.add(&files.file("expect"), &files.own_text)?;
        files.expectations.add_file(&dir.join("all.expect"))?;
        files.baseline = read_with(&files.file("baseline"), Baseline::parse)?;
        files.costs = read_with(&files.file("costs"), Costs::parse)?;
        files.times = read_with(&files.file("times"), Times::parse)?.unwrap_or_default();
        Ok(files)
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.dir.join(format!("{}.{ending}", self.kernel))
    }

    /// With a baseline that has been emptied, every test would be new, and none could vanish.
    pub fn refuse_empty_baseline(&self) -> Result<()> {
        if self.baseline.as_ref().is_some_and(Baseline::is_empty) {
            return Err(Error::usage(format_args!("{} has no test in it", self.file("baseline").display()))
                .help("restore it, or write it anew with --bless"));
        }
        Ok(())
    }

    /// The suites of the baseline that have no run, and of which `selection` leaves a test. Those have vanished too.
    pub fn suites_beyond(&self, runs: &[Recorded], selection: &Selection) -> Vec<String> {
        let Some(baseline) = &self.baseline else { return Vec::new() };
        let names = baseline.suite_names().filter(|name| baseline.has_any(name, selection));
        names.filter(|name| runs.iter().all(|it| it.run.suite != *name)).map(Into::into).collect()
    }

    pub fn judge(&self, runs: &[Recorded]) -> Vec<Run> {
        let (expectations, baseline, costs) =
            (&self.expectations, self.baseline.as_ref(), self.costs.as_ref());
        let judged = |Recorded { run, selection, .. }: &Recorded| {
            judge(run.clone(), Standard::Gate { expectations, baseline, costs, selection })
        };
        runs.iter().map(judged).collect()
    }

    /// Accepts what `runs` show, and judges them by the files that come of that.
    pub fn bless(&self, runs: &[Recorded]) -> Result<Vec<Run>> {
        if runs.iter().any(|it| it.run.is_incomplete()) {
            say(format_args!(
                "the files of {} stay as they are, since not everything ran on it",
                self.kernel
            ));
            return Ok(self.judge(runs));
        }
        // The files may have changed during the run, by hand or by another blessing.
        let _turn = take_turn_in(&self.dir).cannot_write(self.dir.display())?;
        Self::read(&self.dir, &self.kernel)?.accept(runs)?;
        let judged = Self::read(&self.dir, &self.kernel)?.judge(runs);
        let has_fault_that_blocks =
            |run: &Run| !run.faults.is_empty() && run.findings.iter().flatten().any(|finding| finding.blocks);
        if judged.iter().any(has_fault_that_blocks) {
            say(format_args!(
                "a kernel fault is never blessed, so it still fails the gate. To accept one, add `fault SUITE TITLE # REASON` to {}",
                self.file("expect").display()
            ));
        }
        Ok(judged)
    }

    fn accept(&self, runs: &[Recorded]) -> Result<()> {
        let [expect_file, baseline_file, costs_file, times_file] =
            ["expect", "baseline", "costs", "times"].map(|ending| self.file(ending));
        let mut baseline = self.baseline.clone().unwrap_or_default();
        let (mut costs, mut times) = (self.costs.clone().unwrap_or_default(), self.times.clone());
        for Recorded { run, selection, .. } in runs {
            let unreached = baseline.update(run, selection);
            costs.update(run, &baseline);
            times.update(run, &baseline);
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
                let why = finding
                    .note
                    .lines()
                    .next()
                    .map(|note| format!(": {:.300}", one_line(note)))
                    .unwrap_or_default();
                say(format_args!("blessing {name} ({} on {}, {judgement}){why}", run.suite, run.kernel.name));
            }
        }
        let blessing = Blessing::new(&self.expectations, self.baseline.as_ref(), &expect_file, &judged);
        for line in &blessing.suggested {
            say(format_args!(
                "a test both fails and passes. To let it fail, add to {}:\n  {line}",
                expect_file.display()
            ));
        }
        let mut files = Vec::new();
        if !baseline.is_empty() {
            files.push((&baseline_file, baseline.render()));
        }
        if !costs.is_empty() || self.costs.is_some() {
            files.push((&costs_file, costs.render()));
        }
        files.extend((times != self.times).then(|| (&times_file, times.render())));
        files.extend(blessing.apply_to(&self.own_text).map(|text| (&expect_file, text)));
        // Each line may get a carriage return.
        let is_too_large = |text: &str| (text.len() + text.lines().count()) as u64 > MAX_BLESSED_MIB << 20;
        if let Some((file, _)) = files.iter().find(|(_, text)| is_too_large(text)) {
            return Err(Error::usage(format_args!(
                "{} would be larger than the limit of {MAX_BLESSED_MIB} MiB",
                file.display()
            ))
            .help("deny some tests, or give the suites gates of their own"));
        }
        files.retain(|(file, text)| !text::read_up_to(file, MAX_BLESSED_MIB).is_ok_and(|old| old == *text));
        // A full disk then leaves all as they were.
        let drafts = files.iter().map(|(file, text)| draft(file, text).cannot_write(file.display()));
        for (draft, (file, _)) in drafts.collect::<Result<Vec<_>>>()?.into_iter().zip(&files) {
            draft.put_in_place().cannot_write(file.display())?;
            say(format_args!("wrote {}", file.display()));
        }
        Ok(())
    }
}

fn draft(file: &Path, content: &str) -> std::io::Result<Draft> {
    // A file that is saved with Windows' line ends keeps them.
    let has_windows_ends = fs::read(file).is_ok_and(|old| old.ends_with(b"\r\n"));
    let content = if has_windows_ends { &content.replace('\n', "\r\n") } else { content };
    let real = file.canonicalize().unwrap_or(file.into());
    Draft::new(&real, |out| out.write_all(content.as_bytes()))?.save()
}
