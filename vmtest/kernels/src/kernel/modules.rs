//! Lays a kernel's modules out as `/lib/modules/RELEASE`, with the indexes that `depmod` would write.
//!
//! Packages hold no indexes, and the host may have no `depmod`. Modules are stored uncompressed,
//! because a kernel unpacks one format at most, and slowly under emulation.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, thread};

use object::{Object, ObjectSection, ReadCache};

use super::kmod_index;
use super::layout::{ModuleFiles, module_stem};
use crate::compression;

#[derive(Default)]
struct Module {
    /// Relative to the folder of modules.
    file: String,
    depends: Vec<String>,
    aliases: Vec<String>,
    softdeps: Vec<String>,
}

/// The name of the module in `file`. In names, `-` and `_` are the same.
pub(super) fn name_of(file: &str) -> String {
    let base = file.rsplit('/').next().unwrap_or(file);
    module_stem(base).unwrap_or(base).replace('-', "_")
}

pub fn install(source: Option<&ModuleFiles>, dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut modules = BTreeMap::new();
    if let Some(source) = source {
        for list in ["modules.builtin", "modules.builtin.modinfo", "modules.order"] {
            if let Ok(content) = fs::read(source.root.join(list)) {
                fs::write(dir.join(list), content)?;
            }
        }
        let is_build_tree = source.root.join(".config").exists();
        if let Ok(tree) = source.root.join(if is_build_tree { "." } else { "build" }).canonicalize() {
            std::os::unix::fs::symlink(tree, dir.join("build"))?;
        }
        let mut copied = copy_all(source, dir)?;
        // As for depmod, a module outside kernel/ is an update that overrides the stock one.
        copied.sort_by_key(|module| (!module.file.starts_with("kernel/"), module.file.clone()));
        modules.extend(copied.into_iter().map(|module| (name_of(&module.file), module)));
    }
    write_indexes(&modules, dir)
}

fn copy_all(source: &ModuleFiles, dir: &Path) -> io::Result<Vec<Module>> {
    let next = AtomicUsize::new(0);
    let work = || -> io::Result<Vec<Module>> {
        let files = std::iter::from_fn(|| source.files.get(next.fetch_add(1, Ordering::Relaxed)));
        let named = |file: &Path, error: io::Error| {
            io::Error::new(error.kind(), format!("{}: {error}", file.display()))
        };
        files.map(|file| copy(&source.root, file, dir).map_err(|error| named(file, error))).collect()
    };
    thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        let done = workers.into_iter().map(|worker| worker.join().expect("copying a module does not panic"));
        Ok(done.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

fn copy(root: &Path, file: &Path, dir: &Path) -> io::Result<Module> {
    let relative = file.to_string_lossy();
    let file_name = format!("{}.ko", module_stem(&relative).unwrap_or(&relative));
    let target = dir.join(&file_name);
    compression::save(compression::open(&root.join(file))?, &target)?;
    Ok(Module { file: file_name, ..read(&target)? })
}

/// `files`, with each one after those of them that it needs.
pub(super) fn in_order_of_need(files: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let names: Vec<_> = files.iter().map(|file| name_of(&file.to_string_lossy())).collect();
    let modules = names.iter().zip(files).map(|(name, file)| Ok((name.clone(), read(file)?)));
    let modules = modules.collect::<io::Result<_>>()?;
    let (mut seen, mut ordered) = (HashSet::new(), Vec::new());
    for name in &names {
        gather(&modules, name, &mut seen, &mut ordered);
    }
    Ok(ordered.into_iter().map(Into::into).collect())
}

fn read(file: &Path) -> io::Result<Module> {
    let mut module = Module { file: file.display().to_string(), ..Module::default() };
    let content = ReadCache::new(fs::File::open(file)?);
    let elf = object::File::parse(&content).map_err(io::Error::other)?;
    let info = elf.section_by_name(".modinfo").and_then(|section| section.data().ok()).unwrap_or_default();
    for field in String::from_utf8_lossy(info).split('\0').filter(|field| !field.contains('\n')) {
        match field.split_once('=') {
            Some(("depends", names)) => module.depends.extend(names.split_terminator(',').map(name_of)),
            Some(("alias", alias)) => module.aliases.push(alias.to_owned()),
            Some(("softdep", softdep)) => module.softdeps.push(softdep.to_owned()),
            _ => {}
        }
    }
    Ok(module)
}

/// Appends the files of all that `name` needs, each after what it needs itself.
fn gather<'a>(
    modules: &'a BTreeMap<String, Module>,
    name: &'a str,
    seen: &mut HashSet<&'a str>,
    files: &mut Vec<&'a str>,
) {
    if let Some(module) = modules.get(name).filter(|_| seen.insert(name)) {
        module.depends.iter().for_each(|needed| gather(modules, needed, seen, files));
        files.push(&module.file);
    }
}

fn write_indexes(modules: &BTreeMap<String, Module>, dir: &Path) -> io::Result<()> {
    let (mut dependencies, mut aliases) = (Vec::new(), Vec::new());
    let (mut alias_text, mut softdep, mut devname) = (String::new(), String::new(), String::new());
    for (name, module) in modules {
        let mut files = Vec::new();
        gather(modules, name, &mut HashSet::new(), &mut files);
        let needed: String = files.iter().rev().skip(1).map(|file| format!(" {file}")).collect();
        dependencies.push((name.clone(), format!("{}:{needed}", module.file)));
        for alias in &module.aliases {
            let _ = writeln!(alias_text, "alias {alias} {name}");
            aliases.push((normalise(alias), name.clone()));
        }
        for wanted in &module.softdeps {
            let _ = writeln!(softdep, "softdep {name} {wanted}");
        }
        if let Some(node) = static_node(&module.aliases) {
            let _ = writeln!(devname, "{name} {node}");
        }
    }
    let dep_text: String = dependencies.iter().map(|(_, line)| format!("{line}\n")).collect();
    let builtin = fs::read_to_string(dir.join("modules.builtin")).unwrap_or_default();
    let builtin = builtin.lines().map(|file| (name_of(file), String::new())).collect();
    for (file, text) in [("dep", dep_text), ("alias", alias_text), ("softdep", softdep), ("devname", devname)]
    {
        fs::write(dir.join(format!("modules.{file}")), text)?;
    }
    let indexes = [
        ("dep", dependencies),
        ("alias", aliases),
        ("builtin", builtin),
        ("symbols", vec![]),
        ("builtin.alias", vec![]),
    ];
    indexes.into_iter().try_for_each(|(file, pairs)| {
        fs::write(dir.join(format!("modules.{file}.bin")), kmod_index::encode(pairs))
    })
}

/// kmod looks aliases up with `_` for `-`, but for ranges in brackets.
fn normalise(alias: &str) -> String {
    let mut bracketed = false;
    let convert = |letter| {
        bracketed = letter == '[' || bracketed && letter != ']';
        if letter == '-' && !bracketed { '_' } else { letter }
    };
    alias.chars().map(convert).collect()
}

/// `net/tun c10:200`, for a module that asks for its node to exist before it is loaded.
fn static_node(aliases: &[String]) -> Option<String> {
    let name = aliases.iter().find_map(|alias| alias.strip_prefix("devname:"))?;
    aliases.iter().find_map(|alias| {
        let (kind, numbers) = alias.split_once("-major-")?;
        let (major, minor) = numbers.split_once('-')?;
        Some(format!(
            "{name} {}{}:{}",
            kind.get(..1)?,
            major.parse::<u32>().ok()?,
            minor.parse::<u32>().ok()?
        ))
    })
}

/// Reads back what [`install`] wrote.
pub struct Installed {
    dir: PathBuf,
    dependencies: String,
}

impl Installed {
    pub fn open(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            dependencies: fs::read_to_string(dir.join("modules.dep")).unwrap_or_default(),
        }
    }

    /// The files to load for the module `name`, in order. None if it is built in or unknown.
    pub fn files(&self, name: &str) -> Vec<PathBuf> {
        let mut entries = self.dependencies.lines().filter_map(|line| line.split_once(':'));
        let found = entries.find(|(file, _)| name_of(file) == name);
        let files =
            found.into_iter().flat_map(|(file, needed)| needed.split_whitespace().rev().chain([file]));
        files.map(|file| self.dir.join(file)).collect()
    }
}
