//! Annotated programs: BPF objects that carry their own expectations, each program a case.

mod case;
mod chatter;
mod complaint;
mod execute;
mod jited;
mod libbpf;
pub mod linked;
mod load;
mod pattern;
mod registers;
mod spec;
mod stand_ins;
mod tags;
mod target;
mod xlated;

use std::path::Path;

use kernbed_agent::{AnnotatedObject, During, Error, Result, subtest};

use self::case::CaseRunner;
use self::libbpf::Libbpf;
use self::load::Subject;
use self::spec::{Mode, Spec};
use crate::guards::DroppedCapabilities;

const MAX_OBJECT_BYTES: u64 = 256 << 20;

/// What can be told of an object without a kernel.
pub struct Inspection {
    pub programs: Vec<String>,
    /// Those of the constants that it has.
    pub constants: Vec<String>,
    /// For the user, of what will be changed for it to load.
    pub notes: Vec<String>,
}

/// The error says what is wrong with the object, its annotations or the values for its constants.
pub fn inspect(settings: &AnnotatedObject) -> Result<Inspection> {
    let bytes = read(&settings.path)?;
    let subject = study(settings, &bytes)?;
    let object = tags::open(subject.lib, settings, &bytes)?;
    Ok(Inspection {
        programs: subject.specs.into_iter().map(|spec| spec.program).collect(),
        constants: stand_ins::set_constants(&object, &settings.constants)?,
        notes: stand_ins::size_maps(&object),
    })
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
    let subject = while_reading(object, study(object, bytes))?;
    let (specs, mut cases) = (&subject.specs, CaseRunner::new(&subject));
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

fn study<'a>(settings: &'a AnnotatedObject, bytes: &'a [u8]) -> Result<Subject<'a>> {
    let lib = Libbpf::get(settings.libbpf.as_deref())?;
    let programs = tags::read(&tags::open(lib, settings, bytes)?)?;
    let is_plain = programs.iter().all(|(_, tags)| tags.is_empty());
    let mut specs = Vec::new();
    for (program, tags) in programs {
        let spec = Spec::parse(&program, &tags).and_then(|spec| match spec.contradiction {
            Some(what) if settings.strict => Err(format!("it has {what}; keep one")),
            _ => Ok(spec),
        });
        specs.push(spec.map_err(|cause| Error::msg(format_args!("program {program}: {cause}")))?);
    }
    match specs.iter().any(|spec| !spec.auxiliary) {
        true => Ok(Subject { lib, settings, bytes, specs, is_plain }),
        false => Err(Error::msg("it has no program to test")),
    }
}
