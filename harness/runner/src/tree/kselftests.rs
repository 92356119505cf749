//! A tree's kselftests. A target is one folder of them, as `make TARGETS=…` takes it.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_kernels::cache::Entry;
use kernbed_kernels::content::{folder_of, is_kernel_code, lies_in};
use kernbed_kernels::{Blob, BuildError, Content, Recipe, cross, fingerprint, search};
use kernbed_messages::{Context, Error, Result};

pub const FOLDER: &str = "tools/testing/selftests";
/// Its Makefile builds a runner of its own, and no kselftests.
pub const BPF: &str = "bpf";

/// The targets that the tree's Makefile lists, and the other folders that are built as those are.
pub fn all(content: &Content) -> Result<Vec<String>> {
    let makefile = content.read(&format!("{FOLDER}/Makefile"))?;
    let lines = makefile.lines().filter_map(|line| line.split_once('='));
    let lists = lines.filter(|(variable, _)| variable.trim_end_matches([' ', '\t', '+']) == "TARGETS");
    let mut targets: Vec<String> =
        lists.flat_map(|(_, words)| words.split_whitespace()).map(Into::into).collect();
    for (path, _) in content.grep(&["-e", r"^include .*lib\.mk"], &[&format!("{FOLDER}/*/Makefile")]) {
        if !targets.iter().any(|target| holds(target, &path)) {
            targets.push(folder_of(&path)[FOLDER.len() + 1..].into());
        }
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

/// Kselftests in the cache, where they stay while this is held.
pub struct Installed(Entry);

impl Installed {
    /// The folder that has `kselftest-list.txt`.
    pub fn dir(&self) -> PathBuf {
        self.0.path().join("installed")
    }
}

/// Differs whenever the programs of `targets` may. An edit of the kernel's C files leaves most as they are.
fn id_of_inputs(content: &Content, targets: &[String]) -> Result<String> {
    let folders: Vec<_> = targets.iter().map(|target| format!("{FOLDER}/{target}")).collect();
    let is_a_link =
        |(path, blob): (&String, &Blob)| blob.mode == "120000" && folders.iter().any(|it| lies_in(path, it));
    let names_a_source = ["-e", r"\.\./\.\./\.\./.*\.[cS]\b"];
    let uses_the_kernels_code = content.files()?.iter().any(is_a_link)
        || !content.grep(&names_a_source, &Vec::from_iter(folders.iter().map(String::as_str))).is_empty();
    let is_an_input = |path: &str| uses_the_kernels_code || !is_kernel_code(path) || path.ends_with(".h");
    let variables = ["CC", "LLVM", "CFLAGS", "USERCFLAGS", "USERLDFLAGS"].map(std::env::var_os);
    let arch = content.source.arch();
    let gcc = if arch.is_foreign() { cross::linker(arch)? } else { "gcc".into() };
    let compiler = search::find_program(gcc).map(|program| fingerprint::of_path(&program));
    Ok(format!("{} {variables:?} {compiler:?}", content.source.git().id_of_files(&content.id, is_an_input)?))
}

/// Builds and installs `targets`. Their modules are for `kernel`, which is a checksum and a build folder.
pub fn install(
    content: &Content,
    targets: &[String],
    kernel: Option<(&str, &Path)>,
) -> Result<Installed, BuildError> {
    let source = &content.source;
    let kernel = if have_modules(content, targets)? { kernel } else { None };
    let inputs = id_of_inputs(content, targets)?;
    let checksum = kernel.map_or("", |(checksum, _)| checksum);
    let workshop = source.cache().workshop(["kselftests", &inputs, &targets.join(" "), checksum])?;
    let (installed, done) = (workshop.path().join("installed"), workshop.path().join("done"));
    if done.exists() {
        return Ok(Installed(workshop.leave()?));
    }

    let headers = source.notes().join(format!("headers-{}", source.arch().name));
    let _ = fs::remove_dir_all(&installed);
    fs::create_dir_all(&headers).cannot("write to the cache")?;
    source.make(
        &content.id,
        &[format!("O={}", headers.display()), "headers".into()],
        &headers,
        "make headers",
    )?;
    let args = [
        format!("--directory={FOLDER}"),
        "install".into(),
        format!("TARGETS={}", targets.join(" ")),
        "SKIP_TARGETS=".into(),
        // Otherwise a target that does not build is left out without a word.
        "FORCE_TARGETS=1".into(),
        format!("INSTALL_PATH={}", installed.display()),
        format!("KHDR_INCLUDES=-isystem {}/usr/include", headers.display()),
        // By default, modules are built for this machine's own kernel.
        format!("KDIR={}", kernel.map_or(Path::new("/nonexistent"), |(_, dir)| dir).display()),
    ];
    // Many of these Makefiles can build only in the source, and few know all that a program depends on.
    for target in targets {
        source.clean(&content.id, &format!("{FOLDER}/{target}"))?;
    }
    source.make(
        &content.id,
        &args,
        workshop.path(),
        &format!("the kselftest target {}", targets.join(", ")),
    )?;
    fs::write(done, "").cannot("write to the cache")?;
    Ok(Installed(workshop.leave()?))
}
