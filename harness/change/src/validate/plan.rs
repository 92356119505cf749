//! Chooses the suites and the configuration for a change.

use std::collections::BTreeSet;

use kernbed_kernels::{BuildError, Checks, Content, KernelConfig, Recipe, checkers};
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::text::one_line;
use kernbed_results::validation::{Pick, Validation};
use kernbed_runner::RequestedSuite;
use kernbed_runner::tree::{InTree, kselftests};

use crate::diff::{Diff, LIMITS};
use crate::pick::{Candidate, Memory, Picked, Picks, Tests, pick};
use crate::tree_suites::{BPF_SUITE, suite_of_target, suites_of};
use crate::workbench::Workbench;

/// How many of the likeliest programs a plan shows.
const SHOWN: usize = 12;

/// Gives `bench` the suites of the flags, else those of the settings, else those that suit `diff`. Returns what it has
/// picked for the last. The kselftests among that are no suites of `bench`, as only some of their programs may run.
pub fn choose_suites(bench: &mut Workbench, diff: &Diff, memory: &Memory) -> Result<Option<Picks>> {
    let (flags, tests) = (&bench.flags.judging, bench.flags.targets.tests());
    if let Some(suites) = (!tests.is_empty()).then(|| suites_of(&tests)).or(bench.configured.take()) {
        return bench.request.add_suites(suites).map(|()| None);
    }
    let bpf = |why: String| Picked { tests: Tests::BpfCases, why };
    let mut picks = if diff.is_too_large {
        Picks {
            sets: vec![bpf(format!("no tests are looked for in a change of more than {LIMITS}"))],
            ..Picks::default()
        }
    } else {
        pick(diff, memory)?
    };
    if bench.request.selection.is_restricted() {
        picks.narrow_to(&bench.request.selection, &flags.allow, diff)?;
    }
    let may_name_bpf = flags.suite.iter().any(|name| name == BPF_SUITE)
        || flags.suite.is_empty()
            && flags.allow.iter().any(|word| !word.contains([':', '.']) || word.starts_with('@'));
    if may_name_bpf && diff.after.has_bpf_cases()? && picks.sets.iter().all(|it| it.tests != Tests::BpfCases)
    {
        picks.sets.push(bpf("the flags may name one of them".into()));
    }
    // A target that builds modules needs its kernel's build folder, and so runs whole or not at all.
    let mut with_modules = Vec::new();
    for target in BTreeSet::from_iter(picks.candidates.iter().map(|it| it.target.clone())) {
        if kselftests::have_modules(&diff.after, std::slice::from_ref(&target))? {
            with_modules.push(target);
        }
    }
    picks.candidates.retain(|it| !with_modules.contains(&it.target));

    let of_candidates = picks.candidates.iter().map(|it| Tests::Kselftests(it.target.clone()));
    bench.request.add_suites(suites_of(&Vec::from_iter(
        picks.sets.iter().map(|it| it.tests.clone()).chain(of_candidates),
    )))?;
    let is_of = |suite: &RequestedSuite, candidate: &Candidate| {
        suite.settings.name == suite_of_target(&candidate.target)
    };
    picks.candidates.retain(|it| bench.request.suites.iter().any(|suite| is_of(suite, it)));
    bench.request.suites.retain(|suite| picks.candidates.iter().all(|it| !is_of(suite, it)));
    let is_named =
        |target: &String| picks.sets.iter().any(|it| it.tests == Tests::Kselftests(target.clone()));
    let named = BTreeSet::from_iter(picks.candidates.iter().map(|it| it.target.clone()).filter(is_named));
    bench.other_needs = vec![InTree::Kselftests(Vec::from_iter(named))];
    Ok(Some(picks))
}

/// The sets among `picks`, for the reports.
pub fn announce(picks: &Picks, diff: &Diff) -> Vec<Pick> {
    let mut all =
        Vec::from_iter(picks.sets.iter().map(|it| Pick { tests: it.tests.to_string(), why: it.why.clone() }));
    if all.is_empty() && picks.candidates.is_empty() {
        let why = if diff.has_kernel_code() {
            "no test was found for the change; --kselftest and --kunit choose some"
        } else {
            "the change touches no source file of the kernel, and no test"
        };
        all.push(Pick { tests: "a boot alone".into(), why: why.into() });
    }
    all.iter().for_each(|pick| say(pick.sentence()));
    picks.without_tests.iter().for_each(|path| say(one_line(&format!("no test was found for {path}"))));
    all
}

/// What `--plan` prints.
pub fn text_of(bench: &Workbench, picks: Option<&Picks>) -> String {
    let Some(picks) = picks else {
        let names = Vec::from_iter(bench.request.suites.iter().map(|suite| &suite.settings.name[..]));
        return format!("These suites are named, so none is picked: {}", one_line(&names.join(", ")));
    };
    let mut lines = Vec::new();
    let mut list = |heading: &str, entries: Vec<String>| {
        lines.extend((!entries.is_empty()).then(|| heading.to_owned()));
        lines.extend(entries.iter().map(|entry| format!("  {}", one_line(entry))));
    };
    list("Picked:", picks.sets.iter().map(|it| format!("{}, as {}", it.tests, it.why)).collect());
    let programs =
        picks.candidates.iter().filter_map(|it| Some(format!("{}, as {}", it.likely_name()?, it.why)));
    list(
        "The likeliest programs, which are tried until the changed lines have run:",
        programs.take(SHOWN).collect(),
    );
    list("No test was found for:", picks.without_tests.clone());
    if lines.is_empty() {
        "The change touches no source file of the kernel, and no test.".into()
    } else {
        lines.join("\n")
    }
}

/// The configuration of `content`, unless a command of the user's own makes it, or Kconfig refuses it.
pub fn configuration(content: &Content, recipe: &Recipe) -> Result<Option<KernelConfig>> {
    match content.source.configuration(&content.id, recipe) {
        // The build will say so.
        Err(BuildError::DoesNotBuild(_)) => Ok(None),
        result => Ok(result?),
    }
}

/// Has `bench` turn on the options that the lines of `diff` stand under.
pub fn build_the_changed_lines(bench: &mut Workbench, diff: &Diff) -> Result<()> {
    let Some(without) = configuration(&diff.after, &bench.recipe)? else { return Ok(()) };
    let unmet = diff.unmet_conditions(&without);
    bench.recipe.conditions.extend(unmet.iter().map(|(condition, _)| condition.clone()));
    let with = configuration(&diff.after, &bench.recipe)?.unwrap_or_default();
    let mut named = Vec::new();
    for (condition, path) in unmet.iter().filter(|(condition, _)| condition.holds(&with)) {
        for option in condition.options() {
            if without.get(option).is_none() && with.get(option).is_some() && !named.contains(&option) {
                say(format_args!("turning on CONFIG_{option}, for the change in {}", one_line(path)));
                named.push(option);
            }
        }
    }
    Ok(())
}

/// Notes how `bench` builds kernels, beyond the user's own recipe.
pub fn describe(bench: &Workbench, diff: &Diff, validation: &mut Validation) -> Result<()> {
    let plain = &bench.flags.build.apply(bench.request.settings.vm.recipe());
    let start = match (&plain.config, &plain.command[..]) {
        (_, [program, ..]) => format!("what {program} makes"),
        (Some(file), _) => file.display().to_string(),
        (None, _) => "kernbed's lean one".into(),
    };
    let debug = (plain.checks == Checks::Debug).then(|| "the debug options".to_owned());
    let fragments = plain.fragments.iter().map(|file| file.display().to_string());
    validation.configuration =
        [start].into_iter().chain(debug).chain(fragments).collect::<Vec<_>>().join(", with ");
    if let Some(config) = configuration(&diff.after, &bench.recipe)? {
        let plain = Recipe { start: bench.recipe.start, checks: bench.recipe.checks, ..plain.clone() };
        validation.options = config.beyond(&configuration(&diff.after, &plain)?.unwrap_or_default());
        validation.checkers = checkers::names(&config).into_iter().map(Into::into).collect();
        validation.compiler = config.get("CC_VERSION_TEXT").unwrap_or_default().trim_matches('"').into();
    }
    Ok(())
}
