//! Compiles BPF sources to objects and skeletons, unless nothing that went into one has changed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;
use std::{env, fs, thread};

use crate::clang::Clang;
use crate::error::{Result, cannot};
use crate::files::write_if_changed;
use crate::skeleton;
use crate::target::Target;

/// A clang, its arguments, and the folder that it fills.
pub struct Compiler {
    clang: Clang,
    args: Vec<OsString>,
    out_dir: PathBuf,
    skeletons: bool,
}

/// One file to compile.
pub struct Source {
    /// What its outputs are called.
    pub name: String,
    /// Where it is.
    pub path: PathBuf,
    /// For this file alone.
    pub args: Vec<OsString>,
}

/// One file that has been compiled.
pub struct Built {
    /// The source and every header that it includes.
    pub inputs: Vec<PathBuf>,
    /// Kept from the compilation, so that they are shown until they are mended.
    pub warnings: String,
    /// Whether that was now, and not in an earlier build.
    pub recompiled: bool,
}

impl Compiler {
    /// Headers are looked for where `args` say, then in `out_dir/include`, which gets libbpf's.
    pub fn new(
        clang: Clang,
        target: &Target,
        args: Vec<OsString>,
        out_dir: &Path,
        skeletons: bool,
    ) -> Result<Self> {
        let include = out_dir.join("include");
        for (name, text) in libbpf_rs::libbpf_sys::API_HEADERS {
            write_if_changed(&include.join("bpf").join(name), text)?;
        }
        // `-g` gives the BTF, and the verifier takes only optimised code.
        let flags =
            ["--target=bpf", "-mcpu=v3", "-g", "-O2", "-Wall", "-fno-stack-protector", &target.define()?];
        let mut args: Vec<OsString> = flags.map(Into::into).into_iter().chain(args).collect();
        args.extend(["-I".into(), include.into()]);
        args.extend(target.includes(&clang)?.into_iter().flat_map(|dir| ["-idirafter".into(), dir.into()]));
        Ok(Self { clang, args, out_dir: out_dir.to_owned(), skeletons })
    }

    /// One of the files made of the source `name`. The object is `bpf.o`.
    pub fn output(&self, name: &str, extension: &str) -> PathBuf {
        self.out_dir.join(format!("{name}.{extension}"))
    }

    /// Builds side by side, and gives each source's result.
    pub fn build_all(&self, sources: &[Source]) -> Vec<Result<Built>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|index| *index < sources.len());
            mine.map(|index| (index, self.build(&sources[index]))).collect::<Vec<_>>()
        };
        let jobs = env::var("NUM_JOBS")
            .ok()
            .and_then(|jobs| jobs.parse().ok())
            .or(thread::available_parallelism().ok());
        let mut results: Vec<_> = thread::scope(|scope| {
            let workers: Vec<_> = (0..jobs.map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
            workers.into_iter().flat_map(|worker| worker.join().expect("building does not panic")).collect()
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn build(&self, source: &Source) -> Result<Built> {
        let read = |extension| fs::read_to_string(self.output(&source.name, extension)).unwrap_or_default();
        let inputs = || prerequisites(&read("d"));
        let recompiled =
            read("stamp") != self.stamp(source, &inputs()) || !self.output(&source.name, "bpf.o").exists();
        if recompiled {
            let stamp = self.output(&source.name, "stamp");
            // Emptied first, which also gives the time by the clock that stamps files.
            let start = fs::write(&stamp, "\n")
                .and_then(|()| stamp.metadata()?.modified())
                .map_err(cannot("write", &stamp))?;
            self.compile(source)?;
            let is_newer = |input: &PathBuf| {
                input.metadata().and_then(|meta| meta.modified()).is_ok_and(|time| time > start)
            };
            // A file that was saved meanwhile may not be in the object.
            if !inputs().iter().any(is_newer) {
                fs::write(&stamp, self.stamp(source, &inputs())).map_err(cannot("write", &stamp))?;
            }
        }
        Ok(Built { inputs: inputs(), warnings: read("log"), recompiled })
    }

    /// Differs whenever the compiler, its arguments or one of the files has changed.
    fn stamp(&self, source: &Source, inputs: &[PathBuf]) -> String {
        let describe = |file: &Path| {
            let meta = file.metadata().ok()?;
            Some((meta.len(), meta.modified().ok()?.duration_since(UNIX_EPOCH).ok()?))
        };
        // The build script itself counts, as it holds the generator of skeletons.
        let script = env::current_exe().ok().filter(|_| self.skeletons).and_then(|script| describe(&script));
        let files: Vec<_> = inputs.iter().map(|file| describe(file)).collect();
        format!(
            "{}\n{:?}\n{:?} {:?}\n{script:?}\n{files:?}",
            self.clang.version, self.args, source.path, source.args
        )
    }

    fn compile(&self, Source { name, path, args }: &Source) -> Result<()> {
        let [raw, linked, object, log] =
            ["raw.o", "linked.o", "bpf.o", "log"].map(|extension| self.output(name, extension));
        let mut clang = Command::new(&self.clang.program);
        clang
            .args(&self.args)
            .args(args)
            .arg("-MD")
            .arg("-MF")
            .arg(self.output(name, "d"))
            .args(["-MT", "object", "-c"]);
        let output =
            clang.arg(path).arg("-o").arg(&raw).output().map_err(cannot("run", &self.clang.program))?;
        let said = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            return Err(format!("cannot compile {}\n{said}", path.display()));
        }
        fs::write(&log, &*said).map_err(cannot("write", &log))?;

        // Linking drops the DWARF, which would be most of what is embedded.
        let link = || {
            let mut linker = libbpf_rs::Linker::new(&linked)?;
            linker.add_file(&raw).and_then(|()| linker.link())
        };
        link().map_err(|error| format!("libbpf cannot link {}: {error:#}", path.display()))?;
        // By a rename, as another run may be reading the old one.
        fs::rename(&linked, &object)
            .and_then(|()| fs::remove_file(&raw))
            .map_err(cannot("write", &object))?;
        if !self.skeletons {
            return Ok(());
        }
        skeleton::generate(name, &object, &self.output(name, "skel.rs"))
            .map_err(|error| format!("cannot make a skeleton of {}: {error}", path.display()))
    }
}

/// The files that a rule for `make`, as clang writes it, depends on.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.strip_prefix("object:").unwrap_or_default().replace("\\\n", " ").replace("\\ ", "\0");
    let words = list.split([' ', '\n']).filter(|word| !word.is_empty());
    words.map(|word| word.replace('\0', " ").replace("\\#", "#").replace("$$", "$").into()).collect()
}
