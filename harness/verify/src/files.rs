//! Makes tests of the files that a suite names.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kernbed_build::internal::{Clang, Source, compiler};
use kernbed_kernels::cache::Cache;
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::AnnotatedObject;
use kernbed_results::text::one_line;
use kernbed_vm::Vm;

use crate::loading::Loading;
use crate::objects::Objects;
use crate::study::{Study, study};
use crate::{embedded, targets};

const MAX_EXECUTABLE_BYTES: u64 = 2 << 30;
/// So many objects are named in a note.
const MOST_NAMED: usize = 3;

pub fn objects_of(files: &[PathBuf], dir: &Path, loading: &Loading, vm: &Vm) -> Result<Objects> {
    // Each file as it was given, and its whole path.
    let mut named: BTreeMap<String, (&PathBuf, PathBuf)> = BTreeMap::new();
    for file in files {
        let (name, path) = (stem(file), dir.join(file).components().collect::<PathBuf>());
        if named.insert(name.clone(), (file, path.clone())).is_some_and(|(_, other)| other != path) {
            return Err(twins(&name));
        }
    }
    let is_source = |path: &Path| path.extension() == Some("c".as_ref()) && path.is_file();
    let sources = named.iter().filter(|(_, (_, path))| is_source(path));
    let sources: Vec<_> = sources
        .map(|(name, (_, path))| Source { name: name.clone(), path: path.clone(), args: Vec::new() })
        .collect();

    let scratch = Cache::open(&vm.cache)?.stage()?;
    let mut compiled =
        if sources.is_empty() { BTreeMap::new() } else { compile(&sources, vm, scratch.path())? };
    let (like, mut studies) = (loading.common(), Vec::new());
    for (name, (file, path)) in named {
        let objects = match compiled.remove(&name) {
            Some(path) => vec![AnnotatedObject { path, strict: true, name, ..like.clone() }],
            None => unpack(AnnotatedObject { path, name, ..like.clone() }, scratch.path())?,
        };
        for object in objects {
            let refusal =
                |cause| Error::usage(format_args!("cannot verify {}", file.display())).detail(cause);
            studies.push(study(object, &loading.set).map_err(refusal)?);
        }
    }
    refuse_strange_names(loading, &studies)?;
    tell_of(&studies);

    let mut objects = Objects { held: vec![Box::new(scratch)], ..Objects::default() };
    let given = loading.target.iter().cloned().collect();
    for study in &studies {
        let mut object =
            AnnotatedObject { targets: targets::of(study, &studies, &given)?, ..study.object.clone() };
        object.types.retain(|program, _| study.inspection.programs.contains(program));
        if objects.by_name.insert(object.name.clone(), Ok(object)).is_some() {
            return Err(twins(&study.object.name));
        }
    }
    Ok(objects)
}

fn twins(name: &str) -> Error {
    Error::usage(format_args!("two objects are called {name}"))
        .help("a test has its object's name, so rename one, or verify them apart")
}

/// The objects that an executable stands for, written to `out_dir`. Any other file stands for itself.
fn unpack(file: AnnotatedObject, out_dir: &Path) -> Result<Vec<AnnotatedObject>> {
    let is_readable =
        file.path.metadata().is_ok_and(|meta| meta.is_file() && meta.len() <= MAX_EXECUTABLE_BYTES);
    let content = is_readable.then(|| fs::read(&file.path).ok()).flatten().unwrap_or_default();
    let inside = embedded::objects_in(&content);
    if inside.is_empty() {
        return Ok(vec![file]);
    }
    let write = |(bytes, number)| {
        let name = if inside.len() == 1 { file.name.clone() } else { format!("{}.{number}", file.name) };
        let path = out_dir.join(format!("{name}.inside.o"));
        fs::write(&path, bytes).cannot_write(path.display())?;
        Ok(AnnotatedObject { path, name, ..file.clone() })
    };
    inside.iter().zip(1..).map(write).collect()
}

fn refuse_strange_names(loading: &Loading, studies: &[Study]) -> Result<()> {
    let is_set = |name: &String| studies.iter().any(|study| study.names_set.contains(name));
    if let Some((name, _)) = loading.set.iter().find(|(name, _)| !is_set(name)) {
        return Err(
            Error::usage(format_args!("no object has a global variable called {name}")).help("correct --set")
        );
    }
    let is_a_program = |name: &String| studies.iter().any(|study| study.inspection.programs.contains(name));
    for (flag, pairs) in [("--target", &loading.target), ("--type", &loading.types)] {
        if let Some((name, _)) = pairs.iter().find(|(name, _)| !is_a_program(name)) {
            return Err(Error::usage(format_args!("no object has a program called {name}"))
                .help(format_args!("correct {flag}")));
        }
    }
    Ok(())
}

/// Says once what several objects have in common.
fn tell_of(studies: &[Study]) {
    let mut notes: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for Study { object, inspection, cut_short, .. } in studies {
        let budget = cut_short
            .iter()
            .map(|program| format!("the search for settings of {program} has used up its budget"));
        for note in inspection.notes.iter().map(ToString::to_string).chain(budget) {
            notes.entry(note).or_default().push(&object.name);
        }
    }
    for (note, objects) in notes {
        let (named, others) = objects.split_at(objects.len().min(MOST_NAMED));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        say(one_line(&format!("note: in {}{others}, {note}", named.join(", "))));
    }
}

/// Compiles C files as `progs/` would, and gives their objects by name.
fn compile(sources: &[Source], vm: &Vm, out_dir: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let (target, _headers) = crate::bpf_target::of(vm)?;
    let compiler = Clang::choose(None)
        .and_then(|clang| compiler(clang, &target, Vec::new(), out_dir, false))
        .map_err(Error::infrastructure)?;
    for built in compiler.build_all(sources) {
        built.map_err(Error::usage)?.warnings.lines().for_each(say);
    }
    Ok(sources.iter().map(|source| (source.name.clone(), compiler.output(&source.name, "bpf.o"))).collect())
}

/// The name of its test.
pub fn stem(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [".bpf.o", ".o", ".bpf.c", ".c"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .filter(|stem| !stem.is_empty())
        .unwrap_or(&name)
        .to_owned()
}
