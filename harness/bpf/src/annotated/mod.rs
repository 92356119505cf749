//! Annotated programs: BPF objects that carry their own expectations, each program a case.

mod case;
mod jited;
pub mod linked;
mod load;
mod pattern;
mod spec;
mod tags;
mod xlated;

use std::path::Path;

use kernbed_agent::{AnnotatedObject, During, Error, Result, subtest};

use self::case::CaseRunner;
use self::spec::{Mode, Spec};
use crate::guards::DroppedCapabilities;

const MAX_OBJECT_BYTES: u64 = 256 << 20;

/// Says what is wrong with an object or its annotations, if anything is. It asks nothing of the kernel.
pub fn check_annotations(object: &AnnotatedObject) -> Result<()> {
    read_specs(&read(&object.path)?, object.strict).map(drop)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    match path.metadata()? {
        meta if !meta.is_file() => Err(Error::msg("it is not a file")),
        meta if meta.len() > MAX_OBJECT_BYTES => Err(Error::msg("it is larger than the limit of 256 MiB")),
        _ => Ok(std::fs::read(path)?),
    }
}

fn while_reading<T>(object: &AnnotatedObject, result: Result<T>) -> Result<T> {
    let name = object.path.file_name().unwrap_or_default();
    result.during(format_args!("reading {}", name.display())).map_err(Error::nowhere)
}

pub fn run_file(object: &AnnotatedObject) -> Result<()> {
    run(object, &while_reading(object, read(&object.path))?)
}

/// In a test's process: runs each case of `object`, whose content is `bytes`, as a subtest.
pub fn run(object: &AnnotatedObject, bytes: &[u8]) -> Result<()> {
    let specs = while_reading(object, read_specs(bytes, object.strict))?;
    let dir = object.path.parent().unwrap_or(Path::new("/"));
    let mut cases = CaseRunner::new(bytes, &specs, dir, object.cannot_run.as_deref());
    if specs.iter().any(|spec| spec.has(Mode::Unprivileged)) {
        cases.allow_unprivileged();
    }
    let _dropped = DroppedCapabilities::of_mask(object.dropped_capabilities)?;
    for spec in specs.iter().filter(|spec| !spec.auxiliary) {
        for mode in Mode::BOTH.into_iter().filter(|mode| spec.has(*mode)) {
            subtest(spec.case_name(mode), || cases.run(spec, mode).map_err(Error::nowhere));
        }
    }
    Ok(())
}

fn read_specs(object: &[u8], strict: bool) -> Result<Vec<Spec>> {
    let mut specs = Vec::new();
    for (program, tags) in tags::read(object)? {
        let spec = Spec::parse(&program, &tags).and_then(|spec| match spec.contradiction {
            Some(what) if strict => Err(format!("it has {what}; keep one")),
            _ => Ok(spec),
        });
        specs.push(spec.map_err(|cause| Error::msg(format_args!("program {program}: {cause}")))?);
    }
    match specs.iter().any(|spec| !spec.auxiliary) {
        true => Ok(specs),
        false => Err(Error::msg("it has no program to test")),
    }
}
