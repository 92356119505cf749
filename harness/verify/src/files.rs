//! Makes tests of the files that a suite names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernbed_bpf::{Inspection, inspect};
use kernbed_build::internal::{Clang, Source, compiler};
use kernbed_kernels::cache::Cache;
use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_protocol::AnnotatedObject;
use kernbed_results::text::one_line;
use kernbed_vm::Vm;

use crate::objects::Objects;

/// `like` has what all of them are to be loaded with.
pub fn objects_of(files: &[PathBuf], dir: &Path, like: &AnnotatedObject, vm: &Vm) -> Result<Objects> {
    // Each file as it was given, and its whole path.
    let mut named: BTreeMap<String, (&PathBuf, PathBuf)> = BTreeMap::new();
    for file in files {
        let (name, path) = (stem(file), dir.join(file).components().collect::<PathBuf>());
        if named.insert(name.clone(), (file, path.clone())).is_some_and(|(_, other)| other != path) {
            return Err(Error::usage(format_args!("two objects are called {name}"))
                .help("a test has its object's name, so rename one, or verify them apart"));
        }
    }
    let is_source = |path: &Path| path.extension() == Some("c".as_ref()) && path.is_file();
    let sources = named.iter().filter(|(_, (_, path))| is_source(path));
    let sources: Vec<_> = sources
        .map(|(name, (_, path))| Source { name: name.clone(), path: path.clone(), args: Vec::new() })
        .collect();

    let mut objects = Objects::default();
    let mut compiled = BTreeMap::new();
    if !sources.is_empty() {
        let scratch = Cache::open(&vm.cache)?.stage()?;
        compiled = compile(&sources, vm, scratch.path())?;
        objects.held.push(Box::new(scratch));
    }
    let (mut constants, mut programs) = (Vec::new(), Vec::new());
    for (name, (file, path)) in named {
        let object = match compiled.remove(&name) {
            Some(path) => AnnotatedObject { path, strict: true, name: name.clone(), ..like.clone() },
            None => AnnotatedObject { path, name: name.clone(), ..like.clone() },
        };
        let inspection = inspect(&object)
            .map_err(|cause| Error::usage(format_args!("cannot verify {}", file.display())).detail(cause))?;
        for note in &inspection.notes {
            say(one_line(&format!("note: in {name}, {note}")));
        }
        constants.extend(inspection.constants.iter().cloned());
        programs.extend(inspection.programs.iter().cloned());
        objects.by_name.insert(name, Ok(only_with(object, &inspection)));
    }
    if let Some(name) = like.constants.keys().find(|name| !constants.contains(name)) {
        return Err(
            Error::usage(format_args!("no object has a global variable called {name}")).help("correct --set")
        );
    }
    if let Some(name) = like.targets.keys().find(|name| !programs.contains(name)) {
        return Err(
            Error::usage(format_args!("no object has a program called {name}")).help("correct --target")
        );
    }
    Ok(objects)
}

/// Without the constants and the targets that are for other objects.
fn only_with(mut object: AnnotatedObject, inspection: &Inspection) -> AnnotatedObject {
    object.constants.retain(|name, _| inspection.constants.contains(name));
    object.targets.retain(|name, _| inspection.programs.contains(name));
    object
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
