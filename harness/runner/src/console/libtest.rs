//! libtest's three formats, by way of libtest-mimic, whose trials await our verdicts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use kernbed_results::text::one_line;
use kernbed_results::{Planned, PlannedTest, Status, Test, explain};
use libtest_mimic::{Arguments, Completion, Failed, FormatSetting, Trial};

use super::feed::Feed;
use crate::flags::{Format, RunFlags};
use crate::plan::Job;

/// Trials of this name stand for the tests that we have left out, so that they are counted.
const LEFT_OUT: &str = "\0";

/// How a test has failed on a kernel that has been shown.
#[derive(Clone)]
pub struct Told {
    kernel: String,
    test: String,
    messages: Vec<String>,
}

impl Told {
    /// `None` unless its messages are all that there is to it.
    pub fn of(test: &Test, kernel: &str) -> Option<Self> {
        let is_plain = test.status == Status::Fail && test.faults.is_empty() && !test.failures.is_empty();
        let messages = test.failures.iter().map(|failure| failure.message.clone());
        is_plain.then(|| Self {
            kernel: kernel.into(),
            test: test.name.clone(),
            messages: messages.collect(),
        })
    }
}

pub fn list(jobs: &[Job]) {
    let trials = jobs.iter().map(|job| Trial::test(&job.test.name, || Ok(()))).collect();
    let _ = libtest_mimic::run(&Arguments { list: true, ..Arguments::default() }, trials);
}

pub fn show(feed: Feed, planned: &Planned, flags: &RunFlags, told: &[Told]) -> Feed {
    let format = match flags.output.format() {
        Format::Json => FormatSetting::Json,
        Format::Terse => FormatSetting::Terse,
        _ => FormatSetting::Pretty,
    };
    // One thread prints in order. The tests themselves are the scheduler's business.
    let (test_threads, skip) = (Some(1), vec![LEFT_OUT.into()]);
    let arguments = Arguments {
        test_threads,
        skip,
        color: flags.output.color,
        format: Some(format),
        ..Arguments::default()
    };
    let (feed, error_shown) = (Arc::new(Mutex::new(feed)), Arc::new(AtomicBool::new(false)));

    let trial = |(index, job): (usize, &PlannedTest)| {
        let (feed, error_shown, captured) = (feed.clone(), error_shown.clone(), flags.policy.captures());
        let reason_if_ignored = job.ignored.clone();
        let earlier = Vec::from_iter(told.iter().filter(|told| told.test == job.name).cloned());
        Trial::ignorable_test(&job.name, move || {
            let mut feed = feed.lock().unwrap_or_else(PoisonError::into_inner);
            let test = feed.await_verdict(index).clone();
            let error = (test.status == Status::NotRun).then(|| feed.await_end().error.clone()).flatten();
            if let Some(now) = Told::of(&test, "")
                && let Some(same) = earlier.iter().find(|told| told.messages == now.messages)
            {
                return Err(format!("it fails as it does on {}", one_line(&same.kernel)).into());
            }
            match (error, reason_if_ignored.as_deref()) {
                (_, Some("")) => Ok(Completion::ignored()),
                (_, Some(reason)) => Ok(Completion::ignored_with(one_line(reason))),
                // A run that was cut short must not close with `ok`.
                (Some(error), _) if !error_shown.swap(true, Ordering::Relaxed) => {
                    Err(format!("not run: {error}").into())
                }
                _ => completion(Test { output: if captured { test.output } else { String::new() }, ..test }),
            }
        })
    };
    let left_out = std::iter::repeat_with(|| Trial::test(LEFT_OUT, || Ok(()))).take(planned.filtered_out);
    let _ =
        libtest_mimic::run(&arguments, planned.tests.iter().enumerate().map(trial).chain(left_out).collect());

    let mut feed = Arc::into_inner(feed)
        .expect("the trials are gone")
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    let run = feed.await_end();
    if planned.shows_output {
        for test in run.tests.iter().filter(|test| !test.status.is_failure() && !test.output.is_empty()) {
            let text = format!("---- {} stdout ----\n{}\n", test.name, test.output.trim_end());
            if format == FormatSetting::Json { eprintln!("{text}") } else { println!("{text}") }
        }
    }
    // libtest has no place for a failure that belongs to no test, so those make a second run.
    let mut own = run.own_failures();
    own.truncate(own.len() - usize::from(error_shown.load(Ordering::Relaxed)));
    if !own.is_empty() {
        let trials =
            own.into_iter().map(|test| Trial::ignorable_test(test.name.clone(), || completion(test)));
        let _ = libtest_mimic::run(&arguments, trials.collect());
    }
    feed
}

fn completion(test: Test) -> Result<Completion, Failed> {
    let reason = one_line(test.reason.as_deref().unwrap_or_default());
    match test.status {
        Status::Pass => Ok(Completion::Completed),
        Status::Skip => Ok(Completion::ignored_with(format!("skipped: {reason}"))),
        Status::NotRun => Ok(Completion::ignored_with(format!("not run: {reason}"))),
        Status::Fail | Status::Timeout | Status::Crash => Err(explain(&test).into()),
    }
}
