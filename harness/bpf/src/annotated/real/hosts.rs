//! Loads the programs whose functions an object's own programs replace or trace.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use kernbed_agent::{AnnotatedObject, Error, Result, Target};

use super::loader::Loader;
use crate::annotated::load::COUNTS;
use crate::annotated::subject::{Subject, read};
use crate::sys;

/// By the names of the programs of `object` that have one.
pub fn load_for(object: &AnnotatedObject) -> BTreeMap<String, Result<OwnedFd, String>> {
    let host = |(name, target): (&String, &Target)| {
        let Target::Program { object, program, function } = target else { return None };
        Some((
            name.clone(),
            load(object, program, function).map_err(|error| format!("it is for {target}, and {error}")),
        ))
    };
    object.targets.iter().filter_map(host).collect()
}

/// Loads `program` under the first setting that leaves `function` in it.
fn load(object: &AnnotatedObject, program: &str, function: &str) -> Result<OwnedFd> {
    let bytes = read(&object.path)?;
    let subject = Subject::new(object, &bytes)?;
    let (mut loader, settings) =
        (Loader::new(&subject), object.plans.get(program).map_or(&[][..], |plan| &plan.settings));
    for assignments in [&[][..]].into_iter().chain(settings.iter().map(|setting| &setting.assignments[..])) {
        let load = loader.alone(program, assignments, COUNTS)?;
        let Some(fd) = load.fd() else { continue };
        let name_of = |id| Some(load.object.types()?.get(id)?.name);
        if sys::function_records(fd)?
            .iter()
            .any(|record| name_of(record.type_id).as_deref() == Some(function))
        {
            return Ok(fd.try_clone_to_owned()?);
        }
    }
    Err(Error::msg(format_args!("{program} does not load with that function in it")))
}
