//! A tree's kselftests. A target is one folder of them, as `make TARGETS=…` takes it.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_kernels::cache::Entry;
use kernbed_kernels::content::{folder_of, is_kernel_code, lies_in};
use kernbed_kernels::{BUILD_LOG, Blob, BuildError, Content, Recipe, cross, fingerprint, search};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_results::text;

use super::libraries;

pub const FOLDER: &str = "tools/testing/selftests";
/// Its Makefile builds a runner of its own, and no kselftests.
pub const BPF: &str = "bpf";
pub const LIST: &str = "kselftest-list.txt";
/// Beside a target that has been built. It says what was missing for that. Beside the headers, it says what they are made of.
const DONE: &str = "done";

/// The targets that the tree's Makefile lists, and the other folders that are built as those are.
pub fn all(content: &Content) -> Result<Vec<String>> {
    let makefile = content.read(&format!("{FOLDER}/Makefile"))?;
    let lines = makefile.lines().filter_map(|line| line.split_once('='));
    let lists = lines.filter(|(variable, _)| variable.trim_end_matches([' ', '\t', '+']) == "TARGETS");
    let mut targets: Vec<String> =
        lists.flat_map(|(_, words)| words.split_whitespace()).map(Into::into).collect();
    for (path, _) in content.grep(&["-e", r"^include .*lib\.mk"], &[&format!("{FOLDER}/*/Makefile")]) {
        let own = &folder_of(&path)[FOLDER.len() + 1..];
        let mut is_built_already = targets.iter().any(|target| target == own);
        // A target builds the folders in it that its Makefile names.
        if let Some(outer) = targets
            .iter()
            .filter(|it| lies_in(own, it))
            .max_by_key(|it| it.len())
            .filter(|_| !is_built_already)
        {
            let folder = own[outer.len() + 1..].split('/').next().unwrap_or_default();
            let makefile = content.read(&format!("{FOLDER}/{outer}/Makefile"))?;
            is_built_already = makefile.split_whitespace().any(|word| word.trim_end_matches('/') == folder);
        }
        targets.extend((!is_built_already).then(|| own.into()));
    }
    Ok(targets)
}

pub fn exists(content: &Content, target: &str) -> Result<bool> {
    content.has(&format!("{FOLDER}/{target}/Makefile"))
}

/// Whether `path` is one of the files of `target`.
pub fn holds(target: &str, path: &str) -> bool {
    lies_in(path, &format!("{FOLDER}/{target}"))
}

/// Adds the options that `target` asks for.
pub fn add_needs(content: &Content, target: &str, recipe: &mut Recipe) -> Result<()> {
    if target == BPF {
        return Err(Error::usage("the BPF selftests are no kselftests")
            .help("use kind = \"verify\" or \"test_progs\""));
    }
    if !exists(content, target)? {
        let mut alike = all(content)?;
        alike.retain(|other| other.contains(target) || target.contains(&other[..]));
        let example = if alike.is_empty() { "prctl".into() } else { alike.join(" or ") };
        return Err(Error::usage(format_args!("the tree has no kselftests called {target:?}"))
            .help(format_args!("name a folder of {FOLDER}, such as {example}")));
    }
    for name in ["config".to_owned(), format!("config.{}", content.source.arch().name)] {
        recipe.fragments_of_tests.push(content.read(&format!("{FOLDER}/{target}/{name}"))?);
    }
    Ok(())
}

/// Whether one of `targets` builds modules, and so needs the folder that the kernel was built in.
pub fn have_modules(content: &Content, targets: &[String]) -> Result<bool> {
    let makefiles = targets.iter().map(|target| content.read(&format!("{FOLDER}/{target}/Makefile")));
    Ok(makefiles.collect::<Result<Vec<_>>>()?.iter().any(|text| text.contains("TEST_GEN_MODS_DIR")))
}

/// The name and the file of each program that is installed in `top`.
pub fn listed_in(top: &Path) -> Result<Vec<(String, PathBuf)>> {
    let list = top.join(LIST);
    let names = text::read(&list).map_err(|cause| {
        Error::usage(format_args!("cannot read {}", list.display()))
            .detail(cause)
            .help("`make -C tools/testing/selftests install` makes such a folder")
    })?;
    let program = |name: &str| match name.split_once(':') {
        Some((folder, file)) => Ok((name.to_owned(), top.join(folder).join(file))),
        None => Err(Error::usage(format_args!("{} has the line {name:?}", list.display()))
            .help("a line is FOLDER:PROGRAM")),
    };
    names.lines().map(str::trim).filter(|name| !name.is_empty()).map(program).collect()
}

/// A target in the cache, where it stays while this is held.
pub struct Installed(Entry);

impl Installed {
    /// The folder that has `kselftest-list.txt`.
    pub fn dir(&self) -> PathBuf {
        self.0.path().join("installed")
    }

    /// Why not all of its programs were built, as a clause.
    pub fn what_is_missing(&self) -> Option<String> {
        fs::read_to_string(self.0.path().join(DONE)).ok().filter(|text| !text.is_empty())
    }
}

/// Differs whenever the programs of `target` may. An edit of the kernel's C files leaves most as they are.
fn id_of_inputs(content: &Content, target: &str) -> Result<String> {
    let folder = format!("{FOLDER}/{target}");
    let is_a_link = |(path, blob): (&String, &Blob)| blob.mode == "120000" && lies_in(path, &folder);
    let names_a_source = ["-e", r"\.\./\.\./\.\./.*\.[cS]\b"];
    let uses_the_kernels_code =
        content.files()?.iter().any(is_a_link) || !content.grep(&names_a_source, &[&folder]).is_empty();
    let is_an_input = |path: &str| uses_the_kernels_code || !is_kernel_code(path) || path.ends_with(".h");
    let variables = ["CC", "LLVM", "CFLAGS", "USERCFLAGS", "USERLDFLAGS"].map(std::env::var_os);
    let arch = content.source.arch();
    let gcc = if arch.is_foreign() { cross::linker(arch)? } else { "gcc".into() };
    let compiler = search::find_program(gcc).map(|program| fingerprint::of_path(&program));
    let files = content.source.git().id_of_files(&content.id, is_an_input)?;
    Ok(format!("{files} {variables:?} {compiler:?} {:?}", libraries::installed()))
}

/// Gives the folder that has the kernel's headers for programs, which are made anew for other `inputs`.
fn install_headers(content: &Content, inputs: &str) -> Result<PathBuf, BuildError> {
    let source = &content.source;
    let headers = source.notes().join(format!("headers-{}", source.arch().name));
    let done = headers.join(DONE);
    if fs::read_to_string(&done).ok().as_deref() != Some(inputs) {
        let _ = fs::remove_file(&done);
        source.make(
            &content.id,
            &[format!("O={}", headers.display()), "headers".into()],
            &headers,
            "the headers for programs",
        )?;
        fs::write(done, inputs).cannot("write to the cache")?;
    }
    Ok(headers)
}

/// What a build of a target may leave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leeway {
    /// The programs that need a library which this machine lacks.
    Libraries,
    /// Any that do not build.
    Broken,
}

/// Builds and installs `target`. Its modules are for `kernel`, which is a checksum and a build folder.
pub fn install(
    content: &Content,
    target: &str,
    kernel: Option<(&str, &Path)>,
    leeway: Leeway,
) -> Result<Installed, BuildError> {
    let source = &content.source;
    let kernel = if have_modules(content, &[target.into()])? { kernel } else { None };
    let inputs =
        source.once(&content.id, &format!("the inputs of {target}"), || id_of_inputs(content, target))?;
    let checksum = kernel.map_or("", |(checksum, _)| checksum);
    let workshop =
        source.cache().workshop(["kselftests", &inputs, target, checksum, &format!("{leeway:?}")])?;
    let (installed, done) = (workshop.path().join("installed"), workshop.path().join(DONE));
    if done.exists() {
        return Ok(Installed(workshop.leave()?));
    }

    let _ = fs::remove_dir_all(&installed);
    let headers = install_headers(content, &inputs)?;
    let mut args = vec![
        format!("--directory={FOLDER}"),
        "install".into(),
        format!("TARGETS={target}"),
        "SKIP_TARGETS=".into(),
        // Otherwise a target that does not build is left out without a word.
        "FORCE_TARGETS=1".into(),
        format!("INSTALL_PATH={}", installed.display()),
        format!("KHDR_INCLUDES=-isystem {}/usr/include", headers.display()),
        // By default, modules are built for this machine's own kernel.
        format!("KDIR={}", kernel.map_or(Path::new("/nonexistent"), |(_, dir)| dir).display()),
        "--keep-going".into(),
    ];
    // Many of these Makefiles can build only in the source, and few know all that a program depends on.
    source.clean(&content.id, &format!("{FOLDER}/{target}"))?;
    let make = |args: &[String]| {
        source.make(&content.id, args, workshop.path(), &format!("the kselftest target {target}"))
    };
    let mut missing = String::new();
    if let Err(error) = make(&args) {
        let log = text::read(&workshop.path().join(BUILD_LOG)).unwrap_or_default();
        missing = match (libraries::missing_in(&log), error) {
            ((Some(libraries), None), _) => libraries,
            ((libraries, other), BuildError::DoesNotBuild(error)) if leeway == Leeway::Broken => {
                let said = format!("its build says: {}", text::one_line(other.unwrap_or(error.cause())));
                libraries.map_or(said.clone(), |libraries| format!("{said}; also, {libraries}"))
            }
            (_, error) => return Err(error),
        };
        say(format_args!("a part of the {target} kselftests does not build, as {missing}"));
        args.push("--ignore-errors".into());
        make(&args)?;
    }
    fs::write(done, missing).cannot("write to the cache")?;
    Ok(Installed(workshop.leave()?))
}
