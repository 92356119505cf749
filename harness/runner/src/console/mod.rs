//! Shows a request of one suite as libtest or `test_progs` would: for a test binary, and for `kernbed verify`.

mod feed;
mod libtest;
mod rerun;

use std::path::Path;

use kernbed_messages::Result;
use kernbed_results::text::one_line;
use kernbed_results::{Accelerator, Boot, Planned, Recorder, Reports, RunId, remarks, test_progs};
use kernbed_vm::Vm;
use nix::sys::signal::{self, SigHandler, Signal};

use self::feed::Feed;
use self::libtest::Told;
pub use self::rerun::flags_for_rerun;
use crate::flags::{Filters, Format, RunFlags};
use crate::plan::{self, Job};
use crate::request::Request;
use crate::suite::Suite;

/// With this, `| head` ends the process quietly.
fn die_of_a_broken_pipe() {
    // SAFETY: the default action runs none of our code.
    let _ = unsafe { signal::signal(Signal::SIGPIPE, SigHandler::SigDfl) };
}

/// The tests of `suite` that are selected. The suites that are shown in this way know theirs without a guest.
pub(crate) fn select(suite: &Suite, flags: &RunFlags, filters: &Filters) -> Result<Vec<Job>> {
    let (all, selection) = (plan::list(suite, &Vm::new())?, flags.lists.read(Path::new(""))?);
    plan::select(&all, &selection, filters).map_err(|abort| abort.error().clone())
}

pub fn list(suite: &Suite, flags: &RunFlags, filters: &Filters) -> Result<()> {
    die_of_a_broken_pipe();
    let jobs = select(suite, flags, filters)?;
    if flags.listing.count {
        println!("{}", jobs.len());
    } else if flags.listing.list_names {
        jobs.iter().for_each(|job| println!("{}", job.test.name));
    } else {
        libtest::list(&jobs);
    }
    Ok(())
}

/// Carries `request` out, and shows its kernels one after another. It gives `reports` back, for the last write.
pub fn show(request: &Request, flags: &RunFlags, reports: Reports) -> Result<(Vec<Recorder>, Reports)> {
    die_of_a_broken_pipe();
    let mut feed = Feed::new(request.start()?, reports, flags);
    let mut told = Vec::new();
    for kernel in 0..request.kernels.len() {
        feed.turn_to(RunId { kernel, ..RunId::default() });
        feed = show_run(feed, request, flags, &told);
        if kernel + 1 < request.kernels.len() {
            let run = feed.await_end();
            told.extend(run.tests.iter().filter_map(|test| Told::of(test, &run.kernel.release)));
        }
    }
    feed.finish()
}

fn show_run(mut feed: Feed, request: &Request, flags: &RunFlags, told: &[Told]) -> Feed {
    // Standard output is for the format's own reader, where that is a program.
    let aside =
        |text: &str| if flags.output.is_for_a_person() { println!("{text}") } else { eprintln!("{text}") };
    let run = feed.await_boot();
    let planned = run.planned.clone().unwrap_or_default();
    if let Some(boot) = &run.boot {
        aside(&header(run, boot));
    } else if let Some(abort) = run.abort() {
        eprintln!("error: {}", abort.error());
        return feed;
    }
    if flags.output.format() == Format::TestProgs {
        for index in 0..planned.tests.len() {
            print!("{}", test_progs::lines(feed.await_verdict(index)));
        }
        print!("{}", test_progs::summary(feed.await_end()));
    } else {
        feed = libtest::show(feed, &planned, flags, told);
    }
    let run = feed.await_end();
    remarks(run).iter().for_each(|remark| aside(remark));
    warn_if_nothing_ran(&planned, request);
    run.unmatched.iter().for_each(|entry| eprintln!("warning: {entry} matches nothing"));
    feed
}

fn warn_if_nothing_ran(planned: &Planned, request: &Request) {
    if !planned.tests.is_empty() || planned.filtered_out == 0 || request.policy.shard.is_some() {
        return;
    }
    let mut filters = request.suites.iter().flat_map(|suite| &suite.settings.flags.filters.names);
    let hint = if filters.any(|filter| filter.contains('/')) {
        "; select subtests with -a"
    } else if request.selection.is_given() {
        "; a test must match both the filters and the lists"
    } else {
        ""
    };
    eprintln!("warning: no test matches, so nothing ran; `--list` shows the names{hint}");
}

fn header(Recorder { run, .. }: &Recorder, Boot { accelerator, side_by_side }: &Boot) -> String {
    let how = match accelerator {
        Accelerator::Kvm => "accelerator kvm",
        Accelerator::Tcg => "accelerator tcg (emulation)",
        Accelerator::None => "no VM",
    };
    let spec = if run.kernel.spec == "apt:" { "the newest from apt" } else { &run.kernel.spec };
    let mut header = format!("kernel {} ({spec}), {how}", run.kernel.release);
    if *side_by_side > 1 {
        header += &format!(", {side_by_side} side by side");
    }
    if let Some(seed) = run.shuffle_seed {
        header += &format!(", in the order of --shuffle-seed {seed}");
    }
    one_line(&header)
}
