//! What the user sees: a list, or a run in one of the two dialects.

use kernbed_kernels::Recipe;
use kernbed_messages::Result;
use kernbed_results::text::one_line;
use kernbed_results::{Run, remarks, test_progs};
use kernbed_vm::Vm;

use super::feed::{Boot, Feed};
use super::{Ending, libtest, to_error};
use crate::args::{Args, Format};
use crate::error::RunError;
use crate::plan::{self, Plan};
use crate::suite::Suite;

pub fn list(suite: &Suite, args: &Args) -> Result<()> {
    // The suites that are run by themselves know their tests without a guest.
    let all = plan::list(suite, &Vm::new())?;
    let jobs = plan::select(&all, &args.selection()?, &args.filters()).map_err(RunError::into_error)?;
    if args.libtest.list_requirements {
        let mut recipe = Recipe::default();
        suite.agent.add_requirements(&mut recipe);
        println!("{}", serde_json::json!([recipe.options, recipe.modules]));
    } else if args.count {
        println!("{}", jobs.len());
    } else if args.list_names {
        for job in &jobs {
            println!("{}", job.test.name);
        }
    } else {
        libtest::list(&jobs);
    }
    Ok(())
}

/// Follows the run to its end.
pub fn show(mut feed: Feed, args: &Args) -> Result<(Ending, Run)> {
    let plan = feed.plan.clone();
    // Standard output is for the format's own reader, where that is a program.
    let aside = |text: &str| match args.format() {
        Format::Pretty | Format::Terse => println!("{text}"),
        Format::Json | Format::TestProgs => eprintln!("{text}"),
    };
    if let Some(boot) = feed.await_boot() {
        aside(&header(&plan, boot));
    } else if let Some(error) = feed.abort().map(to_error) {
        return feed.finish().and(Err(error));
    }
    if args.format() == Format::TestProgs {
        for index in 0..plan.jobs.len() {
            print!("{}", test_progs::lines(feed.await_verdict(index)));
        }
        print!("{}", test_progs::summary(feed.await_end()));
    } else {
        feed = libtest::show(feed, args);
    }

    let run = feed.await_end();
    for remark in remarks(run) {
        aside(&remark);
    }
    let failed = run.failed();
    let ending = match feed.abort() {
        Some(abort) => Ending::CutShort(abort.kind),
        None if failed => Ending::Failed,
        None => Ending::Passed,
    };
    warn_if_nothing_ran(&plan);
    feed.finish().map(|run| (ending, run))
}

fn warn_if_nothing_ran(plan: &Plan) {
    let options = &plan.options;
    if !plan.jobs.is_empty() || plan.filtered_out == 0 || options.shard.is_some() {
        return;
    }
    let hint = if options.filters.names.iter().any(|filter| filter.contains('/')) {
        "; select subtests with -a"
    } else if options.selection.is_given() {
        "; a test must match both the filters and the lists"
    } else {
        ""
    };
    eprintln!("warning: no test matches, so nothing ran; `--list` shows the names{hint}");
}

fn header(plan: &Plan, Boot { kernel, accelerator, side_by_side }: &Boot) -> String {
    let how = match &accelerator[..] {
        "kvm" => "accelerator kvm",
        "tcg" => "accelerator tcg (emulation)",
        _ => "no VM",
    };
    let spec = if kernel.spec == "apt:" { "the newest from apt" } else { &kernel.spec };
    let mut header = format!("kernel {} ({spec}), {how}", kernel.release);
    if *side_by_side > 1 {
        header += &format!(", {side_by_side} side by side");
    }
    if let Some(seed) = plan.options.shuffle_seed {
        header += &format!(", in the order of --shuffle-seed {seed}");
    }
    one_line(&header)
}
