//! What `--target` means for each program of a suite, and which other program an extension is for.

use std::collections::BTreeMap;

use kernbed_messages::{Error, Result};
use kernbed_protocol::Target;

use crate::study::Study;

const NO_TARGET: &str = "none";
const WITH_A_TARGET: [&str; 11] = [
    "fentry",
    "fexit",
    "fmod_ret",
    "freplace",
    "fsession",
    "iter",
    "kprobe",
    "kretprobe",
    "lsm",
    "lsm_cgroup",
    "tp_btf",
];
const EXTENSION: &str = "freplace/";

/// The targets of the programs of `own`, which is one of `all`. `given` has what the user has written.
pub fn of(own: &Study, all: &[Study], given: &BTreeMap<String, String>) -> Result<BTreeMap<String, Target>> {
    let mut targets = BTreeMap::new();
    for (program, title) in own.inspection.programs.iter().zip(&own.inspection.titles) {
        let title = own.object.types.get(program).unwrap_or(title);
        let target = match given.get(program).map(|text| (text, text.split_once('/'))) {
            Some((text, None)) if text == NO_TARGET => Some(Target::None),
            Some((_, in_an_object))
                if !takes_a_target(title) || in_an_object.is_some() && !title.starts_with('f') =>
            {
                return Err(Error::usage(format_args!("--target is for kprobes, extensions and tracing programs, and the title of {program} is {title}"))
                    .help(format_args!("leave it out, or say --target {program}=none; only fentry, fexit and freplace take OBJECT/FUNCTION")));
            }
            Some((text, None)) => Some(Target::Function(text.clone())),
            Some((text, Some((object, function)))) => {
                let objects = Vec::from_iter(all.iter().filter(|study| study.object.name == object));
                let absent = || {
                    Error::usage(format_args!("{program} cannot be for {text}, as no object called {object} has a program with a function {function}"))
                        .help("name that object too, or correct --target")
                };
                Some(program_with(function, &objects).ok_or_else(absent)?)
            }
            None => {
                let others = Vec::from_iter(all.iter().filter(|study| study.object.name != own.object.name));
                title.strip_prefix(EXTENSION).and_then(|function| program_with(function, &others))
            }
        };
        targets.extend(target.map(|target| (program.clone(), target)));
    }
    Ok(targets)
}

fn takes_a_target(title: &str) -> bool {
    let variety = title.trim_start_matches(['!', '?']).split('/').next().unwrap_or_default();
    WITH_A_TARGET.contains(&variety.trim_end_matches(".s"))
}

/// The first program that is `function` or calls it.
fn program_with(function: &str, objects: &[&Study]) -> Option<Target> {
    objects.iter().find_map(|Study { object, inspection, code, .. }| {
        let has_it = |(program, title): &(&String, &String)| {
            !title.starts_with(EXTENSION)
                && code.start_of(program).is_some_and(|start| code.calls(start, function))
        };
        let (program, _) = inspection.programs.iter().zip(&inspection.titles).find(has_it)?;
        Some(Target::Program {
            object: Box::new(object.clone()),
            program: program.clone(),
            function: function.into(),
        })
    })
}
