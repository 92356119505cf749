//! Takes the compiler for a test. A change must bring no warning, and must compile with its options off too.

use std::collections::{BTreeMap, BTreeSet};

use kernbed_kernels::makefiles::{condition_of_file, is_compiled};
use kernbed_kernels::{BuildError, Checks, Condition, Content, Recipe, Start};
use kernbed_messages::{Error, Result};

use super::plan::configuration;
use crate::coverage::Survey;
use crate::diff::Diff;

/// Of the objects that have read a changed header.
const OBJECTS_EACH: usize = 2;

/// What is wrong with compiling a change.
pub struct Complaint {
    pub error: Error,
    pub is_a_warning: bool,
}

/// The first that the change has brought. `recipe` is that of the kernel in `survey`.
pub fn first_complaint(diff: &Diff, survey: &Survey, recipe: &Recipe) -> Result<Option<Complaint>> {
    let objects = objects_of(diff, survey);
    let mut bare = Recipe { start: Start::Bare, ..Recipe::default() };
    for object in &objects {
        bare.conditions.extend(condition_of_file(&diff.after, &source_of(object))?);
    }
    bare.conditions = Vec::from_iter(BTreeSet::from_iter(bare.conditions));
    let mut trials = Vec::new();
    if survey.has_warned() {
        // The checkers and the counters can bring warnings of their own.
        trials.push(("usual", Recipe { checks: Checks::None, variables: Vec::new(), ..recipe.clone() }, ""));
    }
    if let Some(config) = configuration(&diff.after, &bare)?.filter(|_| !objects.is_empty()) {
        let unmet =
            Vec::from_iter(diff.unmet_conditions(&config).into_iter().map(|(condition, _)| condition));
        let with_lines = Recipe { conditions: [&bare.conditions[..], &unmet].concat(), ..bare.clone() };
        trials.push(("bare", bare, "That is with every option off that the file can be built without."));
        if unmet.iter().any(|condition: &Condition| !condition.options().is_empty()) {
            trials.push((
                "lines",
                with_lines,
                "That is with every option off that the changed lines can be built without.",
            ));
        }
    }
    for (folder, recipe, how) in trials {
        if let Some(Complaint { error, is_a_warning }) = compile_both(diff, &recipe, &objects, folder)? {
            return Ok(Some(Complaint {
                error: error.details(Some(how).filter(|it| !it.is_empty())),
                is_a_warning,
            }));
        }
    }
    Ok(None)
}

fn source_of(object: &str) -> String {
    format!("{}c", object.trim_end_matches('o'))
}

fn objects_of(diff: &Diff, survey: &Survey) -> Vec<String> {
    let is_of_c = |object: &&String| diff.after.has(&source_of(object)).unwrap_or(false);
    let of_file = |(path, _)| {
        let mut readers = Vec::from_iter(survey.readers_of(path).iter().filter(is_of_c).cloned());
        // Those of the core need the fewest options.
        readers.sort_by_key(|object| {
            (source_of(object) != path, !object.starts_with("kernel/"), object.matches('/').count())
        });
        readers.into_iter().take(OBJECTS_EACH)
    };
    Vec::from_iter(BTreeSet::from_iter(
        diff.code().filter(|(_, code)| code.places().next().is_some()).flat_map(of_file),
    ))
}

/// What the compiler says of those `objects` that `content` builds by `recipe`. The inner error is its own.
fn compile(content: &Content, recipe: &Recipe, objects: &[String], folder: &str) -> Result<Result<String>> {
    let (config, mut built) = (configuration(content, recipe)?.unwrap_or_default(), Vec::new());
    for object in objects {
        if content.has(&source_of(object))? && is_compiled(content, object, &config)? {
            built.push(&object[..]);
        }
    }
    match (!built.is_empty()).then(|| content.source.compile(&content.id, recipe, &built, folder)) {
        Some(Err(BuildError::Other(error))) => Err(error),
        Some(Err(BuildError::DoesNotBuild(error))) => Ok(Err(error)),
        Some(Ok(said)) => Ok(Ok(said)),
        None => Ok(Ok(String::new())),
    }
}

/// The change is to blame only for what the content before it does not have.
fn compile_both(diff: &Diff, recipe: &Recipe, objects: &[String], folder: &str) -> Result<Option<Complaint>> {
    let after = compile(&diff.after, recipe, objects, folder)?;
    if after.as_ref().is_ok_and(|said| warnings_in(said).is_empty()) {
        return Ok(None);
    }
    Ok(match (compile(&diff.before, recipe, objects, folder)?, after) {
        (Ok(_), Err(error)) => Some(Complaint { error, is_a_warning: false }),
        (Ok(before), Ok(after)) => first_new_warning(&before, &after).map(|words| Complaint {
            error: Error::infrastructure("the compiler warns of the change").detail(words),
            is_a_warning: true,
        }),
        (Err(_), _) => None,
    })
}

/// The lines of each, by its file and its words. A change moves the numbers of the lines after it.
fn warnings_in(log: &str) -> BTreeMap<(&str, &str), Vec<String>> {
    let (lines, mut all) = (Vec::from_iter(log.lines()), BTreeMap::<_, Vec<_>>::new());
    for (at, line) in lines.iter().enumerate() {
        let Some((place, words)) = line.split_once(": warning: ") else { continue };
        let explains = |line: &&&str| {
            line.contains(" | ") || line.trim_end().ends_with('|') || line.contains(": note: ")
        };
        let block = [line].into_iter().chain(lines[at + 1..].iter().take_while(explains)).copied();
        all.entry((place.split(':').next().unwrap_or_default(), words))
            .or_default()
            .push(Vec::from_iter(block).join("\n"));
    }
    all
}

fn first_new_warning(before: &str, after: &str) -> Option<String> {
    let known = warnings_in(before);
    let is_new = |(key, blocks): &(_, Vec<String>)| blocks.len() > known.get(key).map_or(0, Vec::len);
    warnings_in(after).into_iter().find(is_new).map(|(_, blocks)| blocks.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_that_has_only_moved_is_not_new_and_a_second_of_its_kind_is() {
        let warning =
            |line| format!("a.c:{line}:2: warning: unused variable 'b'\n   {line} | int b;\n      |     ^");
        let log = |lines: &[u32]| {
            String::from_iter(lines.iter().map(|line| format!("  CC      a.o\n{}\n", warning(*line))))
        };
        assert_eq!(first_new_warning(&log(&[3]), &log(&[5])), None);
        assert_eq!(first_new_warning(&log(&[]), &log(&[5])), Some(warning(5)));
        assert!(first_new_warning(&log(&[3]), &log(&[5, 9])).is_some_and(|said| said.contains("a.c:9:")));
    }
}
