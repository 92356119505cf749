//! The one command that runs a failed test again, on the same machine.

use std::path::Path;
use std::time::Duration;

use kernbed_results::{SubtestFilter, Test};

use super::plan::{Job, Plan};
use crate::registry::Suite;
use crate::settings::cargo_process;

/// `late_by` is how long after the test's end a fault of its making surfaced.
pub fn command(plan: &Plan, job: &Job, test: &Test, late_by: Option<Duration>) -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let mut words: Vec<String> = match cargo_process() {
        _ if !plan.suite.command.is_empty() => plan.suite.command.to_vec(),
        Some(_) => {
            let release = program.iter().any(|part| part == "release").then_some("--release");
            let (package, target) = (plan.suite.package, target_name(&plan.suite));
            ["cargo", "test"]
                .into_iter()
                .chain(release)
                .chain(["-p", package, "--test", &target, "--"])
                .map(Into::into)
                .collect()
        }
        None => vec![program.display().to_string()],
    };
    let (args, narrowed) = (&plan.args, job.subtests != SubtestFilter::default());
    if plan.suite.command.is_empty() {
        words.extend(["--exact", job.test.name].map(Into::into));
    } else if !job.subtests.is_narrowed() {
        words.extend(["-a".into(), kernbed_results::escape_entry(job.test.name)]);
    }
    words.extend(args.vm.words());
    if narrowed {
        words.extend(args.selection_words());
    }
    let failed_for_skipping = test.reason.as_ref().is_some_and(|reason| reason.starts_with("skipped: "));
    let switches = [
        (job.test.ignored.is_some(), "--ignored"),
        (args.no_vm, "--no-vm"),
        (args.no_skips || failed_for_skipping, "--no-skips"),
    ];
    words.extend(switches.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag.to_owned()));
    words.extend(args.timeout.iter().flat_map(|limit| ["-w".into(), limit.as_secs_f64().to_string()]));
    // Alone, the test must wait for a late fault as long as the tests after it made us wait.
    let settle = late_by.map(|late_by| late_by.as_secs() + 1).map(|seconds| seconds.to_string());
    let settle = settle.or(args.settle.map(|settle| settle.as_secs_f64().to_string()));
    words.extend(settle.into_iter().flat_map(|seconds| ["--settle".into(), seconds]));
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Cargo tells us the target's name only with `_` for every `-`.
fn target_name(suite: &Suite) -> String {
    let package = Path::new(suite.manifest_dir);
    let manifest = std::fs::read_to_string(package.join("Cargo.toml")).unwrap_or_default();
    let declared =
        manifest.split("[[test]]").skip(1).flat_map(|table| table.split(['"', '\''])).map(str::to_owned);
    declared
        .into_iter()
        .find(|name| name.replace('-', "_") == suite.name)
        .unwrap_or_else(|| suite.name.to_owned())
}
