//! Loads modules by name or alias. The kernel calls this, so the host needs no kmod.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::{distribution, sys, wire};

/// `modprobe [-q] [--] NAME|FILE [PARAMETER…]`, or `modprobe -r NAME`
pub fn main() -> Result<()> {
    let mut words = std::env::args().skip(1).skip_while(|word| word == "-q" || word == "--");
    match (words.next(), words.collect::<Vec<_>>().join(" ")) {
        (Some(flag), name) if flag == "-r" => {
            sys::unload_module(&stem(&name)).cannot(format_args!("unload the module {name}"))
        }
        (Some(file), parameters) if file.starts_with('/') => {
            insert_in_place_of_any(file.as_ref(), &parameters)
        }
        (Some(name), parameters) if !name.starts_with('-') => probe(&name, &parameters),
        _ => Err("usage: modprobe [-r] NAME [PARAMETER...]; install kmod on the host for more".into()),
    }
}

/// Loads one file. A module that is already there counts as loaded.
pub fn insert(path: &Path, parameters: &str) -> Result<()> {
    try_to_insert(path, parameters).map(drop)
}

/// Returns `false` if the kernel has a module of its name already.
fn try_to_insert(path: &Path, parameters: &str) -> Result<bool> {
    let compressed = path.extension().is_some_and(|end| end == "xz" || end == "zst" || end == "gz");
    let module = stem(&path.to_string_lossy());
    let parameters = kept_parameters(&module) + &parameters_from_the_boot(&module) + parameters;
    match File::open(path).and_then(|file| sys::load_module(&file, &parameters, compressed)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true).cannot(format_args!("load the module {}", path.display())),
    }
}

/// kmod reads this folder too, by the order of names, and the last value holds.
const OPTIONS: &str = "/run/modprobe.d";

fn file_of_options(module: &str) -> PathBuf {
    Path::new(OPTIONS).join(format!("zz-kernbed-{module}.conf"))
}

/// Has `module` get these `parameters` whenever it is loaded again.
pub fn keep_parameters(module: &str, parameters: &str) -> Result<()> {
    if parameters.trim().is_empty() {
        return Ok(());
    }
    fs::create_dir_all(OPTIONS)
        .and_then(|()| fs::write(file_of_options(module), format!("options {module} {parameters}\n")))
        .cannot(format_args!("keep the parameters of {module}"))
}

/// They end in a space.
fn kept_parameters(module: &str) -> String {
    let line = fs::read_to_string(file_of_options(module)).unwrap_or_default();
    line.splitn(3, ' ').nth(2).unwrap_or_default().replace('\n', " ")
}

/// The kernel hands `MODULE.NAME=VALUE` only to what is built in, and leaves the rest to us. Each ends in a space.
pub fn parameters_from_the_boot(module: &str) -> String {
    let (arguments, mut is_quoted) = (fs::read_to_string("/proc/cmdline").unwrap_or_default(), false);
    let words = arguments.split(|letter: char| {
        is_quoted ^= letter == '"';
        letter.is_whitespace() && !is_quoted
    });
    let own =
        words.filter_map(|word| word.split_once('.')).filter(|(name, _)| name.replace('-', "_") == module);
    own.flat_map(|(_, parameter)| [parameter, " "]).collect()
}

/// Loads a file of the user's. From now on it also stands in for the kernel's own file of its name.
pub fn insert_in_place_of_any(path: &Path, parameters: &str) -> Result<()> {
    let (name, index) = (stem(&path.to_string_lossy()), Index::open());
    let is_loaded = !index.has_built_in(&name)
        && (try_to_insert(path, parameters)? || unload(&name).is_ok() && try_to_insert(path, parameters)?);
    distribution::mount_file_system(&name);
    if !is_loaded {
        return Err(format!(
            "cannot load {}, as a module of its name is built in or in use
give yours another name, or build the kernel with it",
            path.display()
        ));
    }
    let Some((own, _)) = index.files(&name) else { return Ok(()) };
    sys::mount(path, index.dir.join(own), "", sys::MS_BIND, "")
        .cannot(format_args!("put {} in its place", path.display()))
}

/// Loads one of the kernel's modules even if it is loaded already, which its `parameters` would not reach.
pub fn load_anew(name: &str, parameters: &str) -> Result<()> {
    let (index, name) = (Index::open(), name.replace('-', "_"));
    let mut modules = index.aliased(&name).into_iter().chain([name.clone()]).rev();
    let module =
        modules.find(|it| index.files(it).is_some()).ok_or_else(|| match index.has_built_in(&name) {
            true => format!(
                "{name} is built into this kernel, so give its parameters as --kernel-arg {name}.NAME=VALUE"
            ),
            false => format!("this kernel has no module {name}"),
        })?;
    if Path::new("/sys/module").join(&module).exists() {
        unload(&module).cannot(format_args!("load {module} again with its parameters"))?;
    }
    index.load(&module, parameters)?;
    keep_parameters(&module, parameters)
}

/// Loads the module that `name` names, or every module that has it as an alias.
pub fn probe(name: &str, parameters: &str) -> Result<()> {
    let index = Index::open();
    let name = name.replace('-', "_");
    if index.files(&name).is_some() {
        return index.load(&name, parameters);
    }
    let aliased = index.aliased(&name);
    let mut results: Vec<_> = aliased.iter().map(|module| index.load(module, parameters)).collect();
    if results.iter().any(Result::is_ok) || index.has_built_in(&name) {
        return Ok(());
    }
    results.pop().unwrap_or_else(|| Err(format!("this kernel has no module {name}")))
}

/// Makes way for another build of the module, or for other parameters.
fn unload(name: &str) -> std::io::Result<()> {
    // A driver's devices do not count as its users, and the guest would be cut off.
    if name.contains("virtio") || name == "8250_pci" {
        return Err(ErrorKind::ResourceBusy.into());
    }
    distribution::unmount_file_system(name);
    sys::unload_module(name)
}

struct Index {
    dir: PathBuf,
    dependencies: String,
}

impl Index {
    fn open() -> Self {
        let dir = Path::new(wire::GUEST_MARKER).join("modules");
        let dependencies = fs::read_to_string(dir.join("modules.dep")).unwrap_or_default();
        Self { dir, dependencies }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap_or_default()
    }

    fn has_built_in(&self, name: &str) -> bool {
        self.read("modules.builtin").lines().any(|file| stem(file) == name)
    }

    /// A module's file, and the files that it needs, last to be loaded first.
    fn files(&self, name: &str) -> Option<(&str, &str)> {
        let mut entries = self.dependencies.lines().filter_map(|line| line.split_once(':'));
        entries.find(|(file, _)| stem(file) == name)
    }

    fn aliased(&self, name: &str) -> Vec<String> {
        let aliases = self.read("modules.alias");
        let entries = aliases.lines().filter_map(|line| line.strip_prefix("alias ")?.rsplit_once(' '));
        let matching = entries.filter(|(pattern, _)| matches(pattern.as_bytes(), name.as_bytes()));
        matching.map(|(_, module)| module.to_owned()).collect()
    }

    fn load(&self, name: &str, parameters: &str) -> Result<()> {
        let (file, needed) = self.files(name).ok_or_else(|| format!("this kernel has no module {name}"))?;
        let soft = self.read("modules.softdep");
        for file in needed.split_whitespace().rev() {
            self.load_wanted_before(&stem(file), &soft);
            insert(&self.dir.join(file), "")?;
        }
        self.load_wanted_before(name, &soft);
        insert(&self.dir.join(file), parameters)
    }

    /// Loads the `pre:` soft dependencies of `name`. They are wishes, so failures do not count.
    fn load_wanted_before(&self, name: &str, soft: &str) {
        let prefix = format!("softdep {name} pre: ");
        let lists = soft.lines().filter_map(|line| line.strip_prefix(&prefix));
        for wish in lists.flat_map(|list| list.split(' ').take_while(|word| *word != "post:")) {
            let wish = wish.replace('-', "_");
            for module in self.aliased(&wish).into_iter().chain([wish]) {
                if let Some((file, needed)) = self.files(&module) {
                    let mut files = needed.split_whitespace().rev().chain([file]);
                    let _ = files.try_for_each(|file| insert(&self.dir.join(file), ""));
                }
            }
        }
    }
}

pub fn stem(file: &str) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.split(".ko").next().unwrap_or(name).replace('-', "_")
}

/// Matches an alias, in which `*` and `?` are wildcards and `-` equals `_`.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| matches(rest, &name[skip..])),
        ([want, pattern @ ..], [have, name @ ..]) => {
            (want == have || *want == b'?' || (*want, *have) == (b'-', b'_')) && matches(pattern, name)
        }
        _ => false,
    }
}
