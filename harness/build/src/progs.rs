//! Turns a folder of BPF programs into skeletons.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::cargo::{rerun_if_changed, run};
use crate::clang::Clang;
use crate::error::{Result, cannot};
use crate::files::{find, module_name, write_if_changed};
use crate::object::{Built, Compiler, Source};
use crate::target::Target;

const HEADERS: [(&str, &str); 4] = [
    ("kernbed.h", include_str!("../include/kernbed.h")),
    ("kernbed/expect.h", include_str!("../include/kernbed/expect.h")),
    ("kernbed/shorthand.h", include_str!("../include/kernbed/shorthand.h")),
    ("kernbed/types.h", include_str!("../include/kernbed/types.h")),
];

/// Compiles every `*.bpf.c` in a folder and its subfolders.
///
/// `$OUT_DIR/progs.rs` gets, for `perf_skip.bpf.c`, a module `perf_skip` that holds libbpf-cargo's
/// skeleton, and the name `PerfSkip` to pass to `kernbed::load!`. The crate that includes it must
/// depend on `libbpf-rs`.
///
/// A file that has annotations is also a test, in every test binary that links that crate.
#[derive(Debug)]
#[must_use]
pub struct Progs {
    dir: PathBuf,
    clang: Option<PathBuf>,
    args: Vec<OsString>,
}

impl Progs {
    /// `dir` is relative to the package.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), clang: None, args: Vec::new() }
    }

    /// The clang to use, unless `KERNBED_CLANG` names one. The default is the newest in `PATH`.
    pub fn clang(mut self, program: impl Into<PathBuf>) -> Self {
        self.clang = Some(program.into());
        self
    }

    /// Adds an argument to clang's, such as `-Iinclude` or `-Werror`.
    pub fn clang_arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    /// Compiles what has changed. clang's warnings and errors become Cargo's.
    pub fn build(self) {
        println!("cargo::rerun-if-env-changed=KERNBED_CLANG");
        rerun_if_changed(&self.dir);
        run(|out_dir| {
            let built = self.build_in(out_dir)?;
            let inputs: BTreeSet<_> = built.iter().flat_map(|built| &built.inputs).collect();
            for file in left_out(&self.dir, &built)? {
                println!(
                    "cargo::warning={} is not compiled, as its name does not end in .bpf.c",
                    file.display()
                );
            }
            // Our own headers are written during the build, so Cargo would see them as changed since.
            for input in inputs.into_iter().filter(|input| !input.starts_with(out_dir)) {
                rerun_if_changed(input);
            }
            for line in built.iter().flat_map(|built| built.warnings.lines()) {
                println!("cargo::warning={line}");
            }
            Ok(())
        });
    }

    fn build_in(&self, out_dir: &Path) -> Result<Vec<Built>> {
        let dir = self.dir.canonicalize().map_err(cannot("find the folder of BPF programs", &self.dir))?;
        let mut sources: Vec<Source> = Vec::new();
        for path in find(&dir, ".bpf.c")? {
            let name = module_name(&path, ".bpf.c")?;
            if let Some(other) = sources.iter().find(|other| type_name(&other.name) == type_name(&name)) {
                let (first, second) = (other.path.display(), path.display());
                return Err(format!("{first} and {second} would have the same name\n  help: rename one"));
            }
            sources.push(Source { name, path, args: Vec::new() });
        }
        let mut args = self.args.clone();
        args.extend(["-I".into(), dir.clone().into()]);
        let compiler = compiler(
            Clang::choose(self.clang.as_deref())?,
            &Target::of_cargo(),
            args,
            &out_dir.join("progs"),
            true,
        )?;
        let (built, errors): (Vec<_>, Vec<_>) =
            compiler.build_all(&sources).into_iter().partition(Result::is_ok);
        if !errors.is_empty() {
            return Err(errors.into_iter().filter_map(Result::err).collect::<Vec<_>>().join("\n"));
        }

        let mut code = String::new();
        for Source { name, .. } in &sources {
            let (skeleton, short) = (compiler.output(name, "skel.rs"), type_name(name));
            let _ = writeln!(
                code,
                "/// The skeleton of `{name}.bpf.c`.\n#[allow(missing_docs, clippy::all, clippy::restriction)]\n\
                 pub mod r#{name} {{ include!({:?}); }}\n\
                 /// `{name}.bpf.c`, for `load!` and `open!`.\n#[allow(dead_code)]\npub type {short} = r#{name}::{short}SkelBuilder;",
                skeleton.to_string_lossy()
            );
        }
        write_if_changed(&out_dir.join("progs.rs"), &code).map(|()| built.into_iter().flatten().collect())
    }
}

/// A compiler that finds `<kernbed.h>`.
pub fn compiler(
    clang: Clang,
    target: &Target,
    args: Vec<OsString>,
    out_dir: &Path,
    skeletons: bool,
) -> Result<Compiler> {
    let include = out_dir.join("include");
    HEADERS.iter().try_for_each(|(name, text)| write_if_changed(&include.join(name), text))?;
    Compiler::new(clang, target, args, out_dir, skeletons)
}

/// The C files that went into no object. Their annotated cases would be missing without a word.
fn left_out(dir: &Path, built: &[Built]) -> Result<Vec<PathBuf>> {
    let inputs = built.iter().flat_map(|built| &built.inputs);
    let used: BTreeSet<_> = inputs
        .filter(|input| input.extension() == Some("c".as_ref()))
        .flat_map(|input| input.canonicalize())
        .collect();
    let mut files = find(dir, ".c")?;
    files.retain(|file| file.canonicalize().is_ok_and(|file| !used.contains(&file)));
    Ok(files)
}

/// As libbpf-cargo names a skeleton: `perf_skip` gives `PerfSkip`.
fn type_name(module: &str) -> String {
    module
        .split('_')
        .filter(|word| !word.is_empty())
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const PROGRAM: &str = "#include <kernbed.h>\nSEC(\"socket\") int run(void *context) { return VALUE; }\n";

    #[test]
    fn only_what_changed_is_rebuilt_and_clang_is_heard() {
        let dir = tempfile::Builder::new().prefix("a b#$").tempdir().unwrap();
        let (sources, out) = (dir.path().join("src"), dir.path().join("out"));
        fs::create_dir(&sources).unwrap();
        let write = |name: &str, text: &str| fs::write(sources.join(name), text).unwrap();
        let build = || Progs::new(&sources).build_in(&out);
        let recompiled = || build().unwrap().iter().map(|built| built.recompiled).collect::<Vec<_>>();
        write("value.h", "#define VALUE 1\n");
        write("a.bpf.c", &format!("#include \"value.h\"\n{PROGRAM}"));
        write("b_two.bpf.c", &format!("#define VALUE 2\n#warning mind this\n{PROGRAM}"));
        assert_eq!(recompiled(), [true, true]);
        assert!(
            fs::read_to_string(out.join("progs.rs"))
                .unwrap()
                .contains("pub type BTwo = r#b_two::BTwoSkelBuilder;")
        );
        assert_eq!(recompiled(), [false, false]);
        write("value.h", "#define VALUE 33\n");
        assert_eq!(recompiled(), [true, false]);
        assert!(build().unwrap()[1].warnings.contains("b_two.bpf.c:2:2: warning: mind this"));
        write("stray.c", "");
        assert_eq!(left_out(&sources, &build().unwrap()).unwrap(), [sources.join("stray.c")]);

        write("value.h", "");
        assert!(build().err().unwrap().contains("error: use of undeclared identifier 'VALUE'"));
        assert!(build().is_err(), "a failure is not remembered as a success");
    }
}
