//! Compiles one BPF source to an object and a skeleton, unless nothing that went into it has changed.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use crate::clang::Clang;
use crate::{Result, cannot, skeleton};

pub struct Compiler {
    pub clang: Clang,
    pub args: Vec<OsString>,
    pub out_dir: PathBuf,
}

pub struct Built {
    /// The source and every header that it includes.
    pub inputs: Vec<PathBuf>,
    /// Kept from the compilation, so that they are shown until they are mended.
    pub warnings: String,
    #[cfg_attr(not(test), expect(dead_code))]
    pub recompiled: bool,
}

impl Compiler {
    pub fn output(&self, name: &str, extension: &str) -> PathBuf {
        self.out_dir.join(format!("{name}.{extension}"))
    }

    pub fn build(&self, source: &Path, name: &str) -> Result<Built> {
        let read = |extension| fs::read_to_string(self.output(name, extension)).unwrap_or_default();
        let inputs = || prerequisites(&read("d"));
        let recompiled = read("stamp") != self.stamp(source, &inputs());
        if recompiled {
            let stamp = self.output(name, "stamp");
            // Emptied first, which also gives the time by the clock that stamps files.
            let start = fs::write(&stamp, "\n")
                .and_then(|()| stamp.metadata()?.modified())
                .map_err(cannot("write", &stamp))?;
            self.compile(source, name)?;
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
    fn stamp(&self, source: &Path, inputs: &[PathBuf]) -> String {
        let describe = |file: &Path| {
            let meta = file.metadata().ok()?;
            Some((meta.len(), meta.modified().ok()?.duration_since(UNIX_EPOCH).ok()?))
        };
        // The build script itself counts, as it holds the generator of skeletons.
        let script = std::env::current_exe().ok().and_then(|script| describe(&script));
        let files: Vec<_> = inputs.iter().map(|file| describe(file)).collect();
        format!("{}\n{:?}\n{source:?}\n{script:?}\n{files:?}", self.clang.version, self.args)
    }

    fn compile(&self, source: &Path, name: &str) -> Result<()> {
        let (raw, object, log) =
            (self.output(name, "raw.o"), self.output(name, "bpf.o"), self.output(name, "log"));
        let mut clang = Command::new(&self.clang.program);
        clang
            .args(&self.args)
            .arg("-MD")
            .arg("-MF")
            .arg(self.output(name, "d"))
            .args(["-MT", "object", "-c"]);
        let output =
            clang.arg(source).arg("-o").arg(&raw).output().map_err(cannot("run", &self.clang.program))?;
        let said = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            return Err(format!("cannot compile {}\n{said}", source.display()));
        }
        fs::write(&log, &*said).map_err(cannot("write", &log))?;

        // Linking drops the DWARF, which would be most of what is embedded.
        let link = || {
            let mut linker = libbpf_rs::Linker::new(&object)?;
            linker.add_file(&raw).and_then(|()| linker.link())
        };
        link().map_err(|error| format!("libbpf cannot link {}: {error:#}", source.display()))?;
        skeleton::generate(&object, &self.output(name, "skel.rs"))
            .map_err(|error| format!("cannot make a skeleton of {}: {error}", source.display()))
    }
}

/// The files that a rule for `make`, as clang writes it, depends on.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.strip_prefix("object:").unwrap_or_default().replace("\\\n", " ").replace("\\ ", "\0");
    let words = list.split([' ', '\n']).filter(|word| !word.is_empty());
    words.map(|word| word.replace('\0', " ").replace("\\#", "#").replace("$$", "$").into()).collect()
}
