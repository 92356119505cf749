//! BPF objects whose programs are each a case: those that carry their own expectations, and those of real tools.

mod attach;
mod case;
mod chatter;
mod complaint;
mod elf;
mod execute;
mod jited;
mod libbpf;
pub mod linked;
mod load;
mod old_maps;
mod pattern;
mod program_type;
mod real;
mod registers;
mod spec;
mod stand_ins;
mod subject;
mod tags;
mod target;
pub mod tool;
mod xlated;

use kernbed_agent::{AnnotatedObject, Error, Result, subtest};

use self::case::CaseRunner;
use self::spec::Mode;
use self::subject::{Subject, read};
use crate::guards::DroppedCapabilities;

/// What can be told of an object without a kernel.
pub struct Inspection {
    pub programs: Vec<String>,
    /// What the `SEC` of each says.
    pub titles: Vec<String>,
    /// It has no annotation at all, so it is someone's real object and no test of the verifier.
    pub is_plain: bool,
    /// For the user, of what will be changed for it to load.
    pub notes: Vec<&'static str>,
}

/// The error says what is wrong with the object or its annotations.
pub fn inspect(settings: &AnnotatedObject) -> Result<Inspection> {
    let bytes = read(&settings.path)?;
    let subject = Subject::without_a_kernel(settings, &bytes)?;
    let object = tags::open(subject.lib, settings, &subject.bytes)?;
    let (programs, titles) = object.programs().map(|program| (program.name(), program.title())).unzip();
    let mut notes = stand_ins::size_maps(&object);
    if program_type::to_give(&object, settings).keys().any(|program| !settings.types.contains_key(program)) {
        notes.push("a program whose title libbpf does not know gets its type from the title's start, or else from its context, where __sk_buff stands for tc");
    }
    Ok(Inspection { programs, titles, is_plain: subject.is_plain, notes })
}

pub fn run_file(object: &AnnotatedObject) -> Result<()> {
    run(object, &subject::while_reading(object, read(&object.path))?)
}

/// In a test's process: runs each case of `object`, whose content is `bytes`, as a subtest.
pub fn run(object: &AnnotatedObject, bytes: &[u8]) -> Result<()> {
    let subject = Subject { hosts: real::hosts::load_for(object), ..Subject::new(object, bytes)? };
    let (specs, mut cases) = (&subject.specs, CaseRunner::new(&subject));
    if specs.iter().any(|spec| spec.has(Mode::Unprivileged)) {
        cases.allow_unprivileged();
    }
    let _dropped = DroppedCapabilities::of_mask(object.dropped_capabilities)?;
    if !object.plans.is_empty() {
        return real::run(&subject).map_err(Error::nowhere);
    }
    for spec in specs.iter().filter(|spec| !spec.auxiliary) {
        for mode in Mode::BOTH.into_iter().filter(|mode| spec.has(*mode)) {
            subtest(spec.case_name(mode), || cases.run(spec, mode).map_err(Error::nowhere));
        }
    }
    Ok(())
}
