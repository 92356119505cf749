//! Turns a folder of BPF programs into skeletons.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use crate::clang::Clang;
use crate::object::{Built, Compiler};
use crate::{Result, cannot, find, module_name, rerun_if_changed, run, write_if_changed};

const HEADERS: [(&str, &str); 3] = [
    ("kernbed.h", include_str!("../include/kernbed.h")),
    ("kernbed/shorthand.h", include_str!("../include/kernbed/shorthand.h")),
    ("kernbed/types.h", include_str!("../include/kernbed/types.h")),
];

/// Compiles every `*.bpf.c` in a folder and its subfolders.
///
/// `$OUT_DIR/progs.rs` gets, for `perf_skip.bpf.c`, a module `perf_skip` that holds libbpf-cargo's
/// skeleton, and the name `PerfSkip` to pass to `kernbed::load!`. The crate that includes it must
/// depend on `libbpf-rs`.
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
            // Our own headers are written during the build, so Cargo would see them as changed since.
            inputs
                .into_iter()
                .filter(|input| !input.starts_with(out_dir))
                .for_each(|input| rerun_if_changed(input));
            built
                .iter()
                .flat_map(|built| built.warnings.lines())
                .for_each(|line| println!("cargo::warning={line}"));
            Ok(())
        });
    }

    fn build_in(&self, out_dir: &Path) -> Result<Vec<Built>> {
        let dir = self.dir.canonicalize().map_err(cannot("find the folder of BPF programs", &self.dir))?;
        let mut sources: Vec<(String, PathBuf)> = Vec::new();
        for source in find(&dir, ".bpf.c")? {
            let name = module_name(&source, ".bpf.c")?;
            if let Some((_, other)) = sources.iter().find(|(other, _)| type_name(other) == type_name(&name)) {
                return Err(format!(
                    "{} and {} would have the same name\n  help: rename one",
                    other.display(),
                    source.display()
                ));
            }
            sources.push((name, source));
        }
        let compiler = self.compiler(&dir, &out_dir.join("progs"))?;
        let built = build_all(&compiler, &sources)?;

        let mut code = String::new();
        for (name, _) in &sources {
            let (skeleton, short) = (compiler.output(name, "skel.rs"), type_name(name));
            let _ = writeln!(
                code,
                "/// The skeleton of `{name}.bpf.c`.\n#[allow(missing_docs, clippy::all, clippy::restriction)]\n\
                 pub mod r#{name} {{ include!({:?}); }}\n\
                 /// `{name}.bpf.c`, for `load!` and `open!`.\n#[allow(dead_code)]\npub type {short} = r#{name}::{short}SkelBuilder;",
                skeleton.to_string_lossy()
            );
        }
        write_if_changed(&out_dir.join("progs.rs"), &code).map(|()| built)
    }

    fn compiler(&self, dir: &Path, out_dir: &Path) -> Result<Compiler> {
        let named = env::var_os("KERNBED_CLANG")
            .filter(|name| !name.is_empty())
            .map(PathBuf::from)
            .or(self.clang.clone());
        let clang = Clang::find(named.as_deref(), &env::var_os("PATH").unwrap_or_default())?;
        let include = out_dir.join("include");
        let libbpf =
            libbpf_rs::libbpf_sys::API_HEADERS.map(|(name, text)| (include.join("bpf").join(name), text));
        for (path, text) in HEADERS.map(|(name, text)| (include.join(name), text)).into_iter().chain(libbpf) {
            write_if_changed(&path, text)?;
        }
        // `-g` gives the BTF, and the verifier takes only optimised code.
        let flags =
            ["--target=bpf", "-mcpu=v3", "-g", "-O2", "-Wall", "-fno-stack-protector", "-D__TARGET_ARCH_x86"];
        let mut args: Vec<OsString> = flags.map(Into::into).into();
        args.extend(self.args.iter().cloned());
        args.extend(["-I".into(), dir.into(), "-I".into(), include.into()]);
        args.extend(clang.system_includes().into_iter().flat_map(|dir| ["-idirafter".into(), dir.into()]));
        Ok(Compiler { clang, args, out_dir: out_dir.to_owned() })
    }
}

/// As libbpf-cargo names a skeleton: `perf_skip` gives `PerfSkip`.
fn type_name(module: &str) -> String {
    module
        .split('_')
        .filter(|word| !word.is_empty())
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect()
}

/// Builds side by side, and reports every file that fails.
fn build_all(compiler: &Compiler, sources: &[(String, PathBuf)]) -> Result<Vec<Built>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mine = std::iter::from_fn(|| sources.get(next.fetch_add(1, Ordering::Relaxed)));
        mine.map(|(name, source)| (source, compiler.build(source, name))).collect::<Vec<_>>()
    };
    let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(2usize);
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.max(1)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("building does not panic")).collect()
    });
    results.sort_by_key(|(source, _)| *source);
    let errors: Vec<_> = results.iter().filter_map(|(_, result)| result.as_ref().err().cloned()).collect();
    if errors.is_empty() {
        results.into_iter().map(|(_, result)| result).collect()
    } else {
        Err(errors.join("\n"))
    }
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

        write("value.h", "");
        assert!(build().err().unwrap().contains("error: use of undeclared identifier 'VALUE'"));
        assert!(build().is_err(), "a failure is not remembered as a success");
    }
}
