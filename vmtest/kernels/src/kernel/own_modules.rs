//! Builds the modules in a folder of the user's for a kernel. The build is of a copy, in the cache.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Error, Result, notice};
use walkdir::{DirEntry, WalkDir};

use super::module_inputs::{self, OutsideFiles};
use super::{Kernel, module_flags, modules};
use crate::cache::{Cache, Entry};
use crate::files::{entries_of, name_of, read_json, write_json};
use crate::{child, fingerprint, search};

/// It lists what a build that has ended was made from.
const DONE: &str = "done";
const MAX_FILES: usize = 20_000;
const MAX_BYTES: u64 = 512 << 20;
/// The endings of what an earlier build in that folder has left.
const BUILT: [&str; 7] = [".o", ".ko", ".mod", ".mod.c", ".cmd", "modules.order", "Module.symvers"];

pub struct OwnModules {
    /// In an order in which they can be loaded.
    pub files: Vec<PathBuf>,
    /// The copy of the source that they were built from.
    pub source: PathBuf,
    _entry: Entry,
}

/// The files below `dir`, up to one more than the limit. Hidden ones and Cargo's are no source.
fn sources_in(dir: &Path) -> Vec<PathBuf> {
    let is_left_out = |path: &Path| name_of(path).starts_with('.') || path.join("CACHEDIR.TAG").exists();
    let is_built = |path: &Path| BUILT.iter().any(|ending| name_of(path).ends_with(ending));
    let walk = WalkDir::new(dir).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let paths = walk.filter_entry(|entry| !is_left_out(entry.path())).flatten().map(DirEntry::into_path);
    paths.filter(|path| path.is_file() && !is_built(path)).take(MAX_FILES + 1).collect()
}

/// For a folder that has no such file: one module of all its C files.
fn kbuild_for(dir: &Path) -> Result<String> {
    let c_files = entries_of(dir).into_iter().filter_map(|file| {
        let stem = file.file_name()?.to_str()?.strip_suffix(".c")?;
        (!stem.ends_with(".mod")).then(|| stem.to_owned())
    });
    let stems: Vec<_> = c_files.collect();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    if stems.is_empty() || !stems.concat().chars().all(is_plain) {
        return Err(Error::usage(format_args!("there is no module to build in {}", dir.display()))
            .help("give it a Kbuild file, or C files whose names have only letters, digits, - and _"));
    }
    if let [only] = &stems[..] {
        return Ok(format!("obj-m := {only}.o\n"));
    }
    let mut name = name_of(dir).replace(|letter| !is_plain(letter), "_");
    if stems.contains(&name) {
        name += "_module";
    }
    Ok(format!("obj-m := {name}.o\n{name}-y := {}.o\n", stems.join(".o ")))
}

impl Kernel {
    /// `dir` is absolute, and is not changed. Nothing is built again until something that it was built from has changed.
    pub fn build_own_modules(&self, cache: &Cache, dir: &Path) -> Result<OwnModules> {
        let sources = sources_in(dir);
        let bytes: u64 = sources.iter().filter_map(|file| file.metadata().ok()).map(|meta| meta.len()).sum();
        if sources.len() > MAX_FILES || bytes > MAX_BYTES {
            return Err(Error::usage(format_args!(
                "{} has more than 20,000 files, or 512 MiB",
                dir.display()
            ))
            .help("name the folder that holds only the module's source"));
        }
        let has_recipe = ["Kbuild", "Makefile"].iter().any(|name| dir.join(name).is_file());
        let kbuild = if has_recipe { None } else { Some(kbuild_for(dir)?) };

        let mut inputs = Vec::from_iter(sources.iter().map(|file| fingerprint::of_path(file)));
        inputs
            .extend(module_inputs::variables(&sources).into_iter().chain([self.dir().display().to_string()]));
        // A guest may still be reading the modules of an earlier build, so each has its own folder.
        let (workshop, is_built) = loop {
            let workshop = cache.workshop(&inputs)?;
            let outside: Option<OutsideFiles> = read_json(&workshop.path().join(DONE));
            match outside.as_ref().and_then(OutsideFiles::change) {
                Some(change) => inputs.push(change),
                None => break (workshop, outside.is_some()),
            }
        };
        let copy = workshop.path().join("module");
        if !is_built {
            let headers = self.headers(cache)?;
            let _spinner =
                notice::progress(format_args!("building {} for {}", dir.display(), self.release()), None);
            copy_sources(dir, &sources, &copy, kbuild).cannot(format_args!("copy {}", dir.display()))?;
            let mut make = self.make_modules(&headers, &copy, search::find_program("pahole").is_some());
            make.arg(format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from)));
            // Many a Makefile finds its headers by $(PWD).
            make.arg(format!("M={}", copy.display())).arg(format!("PWD={}", copy.display()));
            let mut flags = std::env::var("KCFLAGS").unwrap_or_default();
            for (name, value) in module_flags::of_makefile(&copy) {
                match &name[..] {
                    "KCFLAGS" => flags = value,
                    _ => _ = make.arg(format!("{name}={value}")),
                }
            }
            make.env("KCFLAGS", format!("{flags} -g -fmacro-prefix-map={}/=", copy.display()));
            module_inputs::have_makefiles_named(&mut make);
            let began = std::time::SystemTime::now();
            let said = child::run(make, || {}).map_err(|cause| {
                Error::usage(format_args!("cannot build {} for {}", dir.display(), self.release()))
                    .detail(cause.to_string().replace(&*copy.to_string_lossy(), &dir.to_string_lossy()))
            })?;
            write_json(&workshop.path().join(DONE), &OutsideFiles::of_build(&copy, &headers, &said, began))
                .cannot("write to the cache")?;
        }
        let order = fs::read_to_string(copy.join("modules.order")).unwrap_or_default();
        // Linux 6.1 lists `.ko` files there, and later ones list `.o` files.
        let files: Vec<_> = order.lines().map(|line| copy.join(line).with_extension("ko")).collect();
        if files.is_empty() {
            return Err(Error::usage(format_args!(
                "{} makes no module for {}",
                dir.display(),
                self.release()
            ))
            .help("its Kbuild file or Makefile must set obj-m"));
        }
        let files = modules::in_order_of_need(&files).cannot("read the modules that were built")?;
        Ok(OwnModules { files, source: copy, _entry: workshop.leave()? })
    }
}

fn copy_sources(dir: &Path, sources: &[PathBuf], copy: &Path, kbuild: Option<String>) -> std::io::Result<()> {
    let _ = fs::remove_dir_all(copy);
    for file in sources {
        let place = copy.join(file.strip_prefix(dir).unwrap_or(file));
        fs::create_dir_all(place.parent().unwrap_or(copy))?;
        fs::copy(file, place)?;
    }
    kbuild.map_or(Ok(()), |text| fs::write(copy.join("Kbuild"), text))
}
