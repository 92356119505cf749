//! What the user sees: a list, or a run in one of the two dialects.

mod feed;
mod libtest;

use kernbed_results::text::one_line;
use kernbed_results::{Run, remarks, test_progs};
use kernbed_vm::internal::Recipe;
use kernbed_vm::{Error, Result};

pub use self::feed::Feed;
use super::args::{Args, Format};
use super::plan::{self, Plan};
use crate::registry::Suite;

pub fn list(suite: &Suite, args: &Args) -> Result<()> {
    let jobs = plan::select(suite, args, &args.selection()?)?;
    if args.libtest.list_requirements {
        let mut recipe = Recipe::default();
        suite.add_requirements(&mut recipe);
        println!("{}", serde_json::json!([recipe.options, recipe.modules]));
    } else if args.count {
        println!("{}", jobs.len());
    } else if args.list_names {
        jobs.iter().for_each(|job| println!("{}", job.test.name));
    } else {
        libtest::list(&jobs);
    }
    Ok(())
}

/// Follows the run to its end. Returns whether it passed.
pub fn show(mut feed: Feed) -> Result<bool> {
    let plan = feed.plan.clone();
    // Standard output is for the format's own reader, where that is a program.
    let aside = |text: &str| match plan.args.format() {
        Format::Pretty | Format::Terse => println!("{text}"),
        Format::Json | Format::TestProgs => eprintln!("{text}"),
    };
    match feed.await_boot() {
        run if run.accelerator.is_some() => aside(&header(&plan, run)),
        Run { error: Some(error), .. } => {
            let error = plan.cut_short.get().cloned().unwrap_or_else(|| Error::infrastructure(error));
            return feed.finish().and(Err(error));
        }
        _ => {}
    }
    let mut feed = match plan.args.format() {
        Format::TestProgs => {
            (0..plan.jobs.len()).for_each(|index| print!("{}", test_progs::lines(feed.await_verdict(index))));
            print!("{}", test_progs::summary(feed.await_end()));
            feed
        }
        _ => libtest::show(feed),
    };
    let run = feed.await_end();
    let passed = !run.failed();
    remarks(run).iter().for_each(|remark| aside(remark));
    if plan.jobs.is_empty() && plan.filtered_out > 0 && plan.args.shard.is_none() {
        let hint = if plan.args.libtest.filters.iter().any(|filter| filter.contains('/')) {
            "; select subtests with -a"
        } else if plan.selection.is_given() {
            "; a test must match both the filters and the lists"
        } else {
            ""
        };
        eprintln!("warning: no test matches, so nothing ran; `--list` shows the names{hint}");
    }
    feed.finish().map(|()| passed)
}

fn header(plan: &Plan, run: &Run) -> String {
    let how = match run.accelerator.as_deref() {
        Some("kvm") => "accelerator kvm",
        Some("tcg") => "accelerator tcg (emulation)",
        _ => "no VM",
    };
    let spec = match &run.kernel.spec[..] {
        "apt:" => "the newest from apt",
        spec => spec,
    };
    let workers =
        plan.side_by_side.get().filter(|count| **count > 1).map(|count| format!(", {count} side by side"));
    let order = plan.seed.map(|seed| format!(", in the order of --shuffle-seed {seed}"));
    one_line(&format!(
        "kernel {} ({spec}), {how}{}{}",
        run.kernel.release,
        workers.unwrap_or_default(),
        order.unwrap_or_default()
    ))
}
