//! Chooses the suites and the configuration for a change.

use kernbed_kernels::{BuildError, KernelConfig, Recipe};
use kernbed_messages::Result;
use kernbed_messages::notice::say;
use kernbed_results::text::one_line;
use kernbed_results::validation::{Pick, Validation};

use crate::diff::{Diff, LIMITS};
use crate::pick::{Picked, Tests, pick};
use crate::tree_suites::{BPF_SUITE, suites_of};
use crate::workbench::Workbench;

/// Those of the flags, else those of the settings, else those that suit `diff`. Gives the reason for each of the last.
pub fn choose_suites(bench: &mut Workbench, diff: &Diff) -> Result<Vec<Pick>> {
    let (flags, mut tests) = (&bench.flags.judging, bench.flags.targets.tests());
    if let Some(suites) = (!tests.is_empty()).then(|| suites_of(&tests)).or(bench.configured.take()) {
        return bench.request.add_suites(suites).map(|()| Vec::new());
    }
    let bpf = |why: String| Picked { tests: Tests::BpfCases, why };
    let mut picked = if diff.is_too_large {
        vec![bpf(format!("no tests are looked for in a change of more than {LIMITS}"))]
    } else {
        pick(diff)?
    };
    let may_name_bpf =
        flags.suite.iter().any(|name| name == BPF_SUITE) || flags.suite.is_empty() && !flags.allow.is_empty();
    if may_name_bpf && diff.after.has_bpf_cases()? && picked.iter().all(|it| it.tests != Tests::BpfCases) {
        picked.push(bpf("the flags may name one of them".into()));
    }
    tests.extend(picked.iter().map(|it| it.tests.clone()));
    let mut picks: Vec<_> =
        picked.into_iter().map(|it| Pick { tests: it.tests.to_string(), why: it.why }).collect();
    if picks.is_empty() {
        let why = if diff.has_kernel_code() {
            "no test was found for the change; --kselftest and --kunit choose some".into()
        } else {
            "the change touches no source file of the kernel, and no test".into()
        };
        picks.push(Pick { tests: "a boot alone".into(), why });
    }
    for Pick { tests, why } in &picks {
        say(one_line(&format!("picked {tests}, as {why}")));
    }
    bench.request.add_suites(suites_of(&tests)).map(|()| picks)
}

/// The configuration of the content after `diff`, unless a command of the user's own makes it, or Kconfig refuses it.
fn configuration(diff: &Diff, recipe: &Recipe) -> Result<Option<KernelConfig>> {
    match diff.after.source.configuration(&diff.after.id, recipe) {
        // The build will say so.
        Err(BuildError::DoesNotBuild(_)) => Ok(None),
        result => Ok(result?),
    }
}

/// Has `bench` turn on the options that the lines of `diff` stand under.
pub fn build_the_changed_lines(bench: &mut Workbench, diff: &Diff) -> Result<()> {
    let Some(without) = configuration(diff, &bench.recipe)? else { return Ok(()) };
    let unmet = diff.unmet_conditions(&without);
    bench.recipe.conditions.extend(unmet.iter().map(|(condition, _)| condition.clone()));
    let with = configuration(diff, &bench.recipe)?.unwrap_or_default();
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
    let debug = plain.debug.then(|| "the debug options".to_owned());
    let fragments = plain.fragments.iter().map(|file| file.display().to_string());
    validation.configuration =
        [start].into_iter().chain(debug).chain(fragments).collect::<Vec<_>>().join(", with ");
    if let Some(config) = configuration(diff, &bench.recipe)? {
        validation.options = config.beyond(&configuration(diff, plain)?.unwrap_or_default());
        validation.compiler = config.get("CC_VERSION_TEXT").unwrap_or_default().trim_matches('"').into();
    }
    Ok(())
}
