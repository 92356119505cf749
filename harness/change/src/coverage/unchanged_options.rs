//! An option that is turned on for a change hides its `#else` branches, so the change is compiled without it too.

use std::collections::BTreeSet;

use kernbed_kernels::makefiles::is_compiled;
use kernbed_kernels::{BuildError, Recipe};

use super::survey::Survey;
use crate::diff::Diff;

/// Of the objects that have read one changed file.
const OBJECTS_EACH: usize = 2;

/// Compiles the files of `diff` by the `plain` recipe, if other lines of theirs are built by that than in `survey`.
pub fn compile_with_unchanged_options(
    diff: &Diff,
    survey: &Survey,
    plain: &Recipe,
) -> Result<(), BuildError> {
    let source = &diff.after.source;
    let Some(config) = source.configuration(&diff.after.id, plain)? else { return Ok(()) };
    let mut conditions =
        diff.code().flat_map(|(_, code)| code.places().filter_map(|place| code.condition_at(place)));
    if conditions.all(|condition| condition.holds(&config) == condition.holds(&survey.config)) {
        return Ok(());
    }
    let mut objects = BTreeSet::new();
    for file in survey.facts.files.values() {
        let mut compiled = Vec::new();
        for object in &file.readers {
            if compiled.len() < OBJECTS_EACH && is_compiled(&diff.after, object, &config)? {
                compiled.push(&object[..]);
            }
        }
        objects.extend(compiled);
    }
    if objects.is_empty() {
        return Ok(());
    }
    let what = "compiling the change without the options that were turned on for it";
    let Err(error) = source.compile(&diff.after.id, plain, &Vec::from_iter(objects.clone()), what) else {
        return Ok(());
    };
    // The change is to blame only if what it has started from does compile.
    let earlier = diff.before.files()?;
    objects.retain(|object| earlier.contains_key(&format!("{}c", object.trim_end_matches('o'))));
    let was_broken = !objects.is_empty()
        && source.compile(&diff.before.id, plain, &Vec::from_iter(objects), what).is_err();
    if was_broken { Ok(()) } else { Err(error) }
}
