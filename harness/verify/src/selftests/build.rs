//! Compiles a tree's annotated files and its test module, in the cache.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_bpf::Capability;
use kernbed_build::internal::{Clang, Compiler, Source};
use kernbed_kernels::Kernel;
use kernbed_kernels::cache::Cache;
use kernbed_messages::notice::{progress, say};
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{AnnotatedObject, Work};
use kernbed_results::{Selection, SubtestFilter, write_atomically};
use kernbed_runner::suite::{Adapter, Listing, Parser, Place, TestList};
use kernbed_vm::Vm;

use super::{Selftests, read};
use crate::objects::Objects;

const NOT_COMPILED: &str = "it was not compiled";
const MODULE: &str = "bpf_testmod";

impl Adapter for Selftests {
    fn equip(&self, vm: &mut Vm, selection: &Selection, place: Place) -> Result<Option<Arc<dyn Adapter>>> {
        let objects = self.build(selection, vm, place)?;
        objects.equip(vm, selection, place)?;
        Ok(Some(Arc::new(objects)))
    }

    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        Ok(self.files.keys().map(|name| TestInfo::named(name).into()).collect())
    }

    fn command(&self, _test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Err(Error::usage(NOT_COMPILED))
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        None
    }
}

impl Selftests {
    /// Builds what is selected for the kernel that the tests run in. `vm` gets the test module.
    fn build(&self, selection: &Selection, vm: &mut Vm, place: Place) -> Result<Objects> {
        let numbered = self.files.keys().zip(1..);
        let selected: Vec<_> = numbered
            .filter(|(name, number)| selection.select(name, *number).is_some())
            .map(|(name, _)| name)
            .collect();
        let mut objects = Objects::default();
        for name in self.files.keys() {
            objects.by_name.insert(name.clone(), Err(Error::usage(NOT_COMPILED)));
        }
        if selected.is_empty() {
            return Ok(objects);
        }

        let clang = Clang::choose(None).map_err(Error::infrastructure)?;
        let cache = Cache::open(&vm.cache)?;
        let kernel = (place != Place::ThisKernel).then(|| vm.resolve_kernel()).transpose()?;
        let identity =
            kernel.as_ref().map_or_else(|| read(Path::new("/proc/version")), |kernel| kernel.sha256().into());
        let tree = self.tree.as_os_str().as_encoded_bytes();
        let of_kernel = cache.workshop([b"selftests' module", tree, identity.as_bytes()])?;
        let kept = of_kernel.path().join("vmlinux.h");
        if !kept.exists() {
            write_atomically(&kept, &crate::types::header(kernel.as_ref().map(|_| &*vm))?)
                .cannot("write to the cache")?;
        }
        // Most changes to a kernel leave its types alone, and so the objects.
        let types = read(&kept);
        let workshop = cache.workshop([b"selftests", tree, types.as_bytes()])?;
        let header = workshop.path().join("include/vmlinux.h");
        if !header.exists() {
            fs::create_dir_all(workshop.path().join("include"))
                .and_then(|()| write_atomically(&header, &types))
                .cannot("write to the cache")?;
        }
        let module = kernel.map(|kernel| self.build_module(&kernel, &cache, &of_kernel.path().join(MODULE)));
        match &module {
            Some(Ok(module)) => vm.modules.extend(module.clone().map(|file| (file.into(), String::new()))),
            Some(Err(error)) => {
                say(error.clone().within(format_args!(
                    "going on without {MODULE}.ko, so the cases that fail for want of it skip"
                )));
            }
            None => {}
        }
        let lacks_module = matches!(module, Some(Err(_)));
        let libbpf = self.build_libbpf(vm, &cache)?;
        let (target, _headers) = crate::bpf_target::of(vm)?;

        let makefile = read(&self.dir.join("Makefile"));
        let compiler = Compiler::new(
            clang,
            &target,
            self.common_flags(&makefile, workshop.path()),
            workshop.path(),
            false,
        )
        .map_err(Error::infrastructure)?;
        let sources = self.sources(&selected, &makefile);
        let bar = std::io::stderr()
            .is_terminal()
            .then(|| progress(format_args!("compiling {} files", sources.len()), None));
        let results = compiler.build_all(&sources);
        drop(bar);
        if let count @ 1.. = results.iter().flatten().filter(|built| built.recompiled).count() {
            say(format_args!("compiled {count} of {} files", sources.len()));
        }
        for (source, result) in sources.iter().zip(results) {
            // Some are compiled only for their BTF.
            let Some(treatment) = self.files.get(&source.name) else { continue };
            let object = AnnotatedObject {
                path: compiler.output(&source.name, "bpf.o"),
                dropped_capabilities: Capability::mask(&treatment.dropped) | self.dropped_capabilities,
                cannot_run: treatment
                    .prepared_in_c
                    .then(|| "the tree's runner first fills this file's maps, in C".into()),
                name: source.name.clone(),
                libbpf: libbpf.as_ref().map(|(file, _)| file.clone()),
                lacks: (lacks_module && read(&source.path).contains("testmod"))
                    .then(|| format!("{MODULE}.ko")),
                ..AnnotatedObject::default()
            };
            objects.by_name.insert(source.name.clone(), result.map(|_| object).map_err(not_compiled));
        }
        objects.held.push(Box::new([of_kernel.leave()?, workshop.leave()?]));
        objects.held.push(Box::new(libbpf));
        Ok(objects)
    }

    /// The files to test, and those whose BTF they name in a `__btf_path` or a `__btf_func_path`.
    fn sources(&self, selected: &[&String], makefile: &str) -> Vec<Source> {
        let path = |name: &str| self.dir.join(format!("progs/{name}.c"));
        let mut names = BTreeSet::new();
        for name in selected {
            let text = read(&path(name));
            let named = ["__btf_path(\"", "__btf_func_path(\""]
                .into_iter()
                .flat_map(|annotation| text.split(annotation).skip(1))
                .filter_map(|rest| rest.split('"').next()?.strip_suffix(".bpf.o"));
            names.extend(named.filter(|name| !name.contains('/')).chain([&name[..]]).map(str::to_owned));
        }
        let source = |name: String| Source {
            path: path(&name),
            args: variable(makefile, &format!("progs/{name}.c-CFLAGS")).map(Into::into).collect(),
            name,
        };
        names.into_iter().map(source).collect()
    }

    /// As the tree's Makefile has them, but that a warning is no error.
    fn common_flags(&self, makefile: &str, workshop: &Path) -> Vec<OsString> {
        let tools = self.tree.join("tools");
        let places = [
            ("$(CURDIR)", self.dir.clone()),
            ("$(APIDIR)", tools.join("include/uapi")),
            ("$(TOOLSINCDIR)", tools.join("include")),
        ];
        // The tree's own libbpf headers come before ours, which have the one that its build would generate.
        let mut flags = vec![
            OsString::from("-DENABLE_ATOMICS_TESTS"),
            "-I".into(),
            tools.join("lib").into(),
            "-I".into(),
            workshop.join("include/bpf").into(),
        ];
        for word in variable(makefile, "BPF_CFLAGS") {
            let folder = word.strip_prefix("-I").and_then(|rest| {
                places.iter().find_map(|(name, place)| {
                    Some(place.join(rest.strip_prefix(name)?.trim_start_matches('/')))
                })
            });
            match folder {
                Some(folder) => flags.extend(["-I".into(), folder.into()]),
                None if ["-std=", "-f", "-Wno-"].iter().any(|start| word.starts_with(start))
                    && !word.contains('$') =>
                {
                    flags.push(word.into())
                }
                None => {}
            }
        }
        flags
    }

    /// The module's file, if the tree has such a module.
    fn build_module(&self, kernel: &Kernel, cache: &Cache, dir: &Path) -> Result<Option<PathBuf>> {
        let Some(home) = [MODULE, "test_kmods"]
            .map(|folder| self.dir.join(folder))
            .into_iter()
            .find(|home| home.join(format!("{MODULE}.c")).exists())
        else {
            return Ok(None);
        };
        let files = fs::read_dir(&home)
            .cannot(format_args!("read {}", home.display()))?
            .flatten()
            .map(|entry| entry.file_name());
        let is_source = |name: &OsString| {
            name.to_str().is_some_and(|name| name.ends_with(".h") || name == format!("{MODULE}.c"))
        };
        let mut sources: Vec<_> =
            files.filter(is_source).map(|name| (dir.join(&name), read(&home.join(name)))).collect();
        sources.push((dir.join("Kbuild"), format!("obj-m := {MODULE}.o\nccflags-y := -I$(src)\n")));

        let (module, done) = (dir.join(format!("{MODULE}.ko")), dir.join("done"));
        if !done.exists() || sources.iter().any(|(copy, text)| read(copy) != *text) {
            let _spinner = progress(format_args!("building {MODULE}.ko for {}", kernel.release()), None);
            let _ = fs::remove_dir_all(dir);
            fs::create_dir_all(dir)
                .and_then(|()| sources.iter().try_for_each(|(copy, text)| fs::write(copy, text)))
                .cannot("write to the cache")?;
            kernel.build_module(cache, dir, true)?;
            fs::write(done, "").cannot("write to the cache")?;
        }
        Ok(Some(module))
    }
}

fn not_compiled(said: String) -> Error {
    let (summary, rest) = said.split_once('\n').unwrap_or((&said, ""));
    Error::usage(summary).detail(rest)
}

/// The words that a Makefile assigns or appends to a variable, at the start of a line.
fn variable<'a>(makefile: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    let (mut words, mut goes_on) = (Vec::new(), false);
    for line in makefile.lines() {
        let assigned =
            || line.strip_prefix(name)?.trim_start().trim_start_matches([':', '+', '?']).strip_prefix('=');
        let Some(value) = goes_on.then_some(line).or_else(assigned) else { continue };
        goes_on = value.trim_end().ends_with('\\');
        words.extend(
            value.split('#').next().unwrap_or_default().split_whitespace().filter(|word| *word != "\\"),
        );
    }
    words.into_iter()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_variables_words_are_gathered_across_lines() {
        let makefile = "FLAGS = -a \\\r\n\t-b # why\nFLAGS_TOO := -x\nOTHER = $(FLAGS)\nFLAGS += -c\n";
        assert_eq!(super::variable(makefile, "FLAGS").collect::<Vec<_>>(), ["-a", "-b", "-c"]);
    }
}
