//! Finds the folder that a kernel's modules are built in: its build tree, or the headers that apt has for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernbed_messages::{Context, Error, Result, notice};

use super::download::{Client, Remote, key_of};
use super::spec::Spec;
use super::{Kernel, toolchain};
use crate::cache::{Cache, Entry, Shelf};
use crate::files::{entries_of, name_of};
use crate::{child, cross, fingerprint};

/// Debian splits the tree in two, and joins the halves by a path under /usr that we lack. This takes the place of
/// the Makefile that does so. It also puts first any compiler that was fetched with the headers.
const MAKEFILE: &str = "\
here := $(patsubst %/,%,$(dir $(realpath $(lastword $(MAKEFILE_LIST)))))
.PHONY: forward $(MAKECMDGOALS)
forward:
\t+@PATH='$(here)/../../bin':\"$$PATH\" KBUILD_OUTPUT='$(here)' $(MAKE) --no-print-directory -C '$(here)/../COMMON' $(MAKECMDGOALS)
$(MAKECMDGOALS): forward
\t@:
";

/// What `/lib/modules/RELEASE` leads to where a kernel's headers are installed.
pub struct Headers {
    /// The folder for `make -C`.
    pub build: PathBuf,
    /// The folder with the headers that no configuration changes.
    pub source: PathBuf,
    _entry: Option<Entry>,
}

fn common_half(dir: &Path) -> Option<PathBuf> {
    entries_of(&dir.join("usr/src")).into_iter().find(|tree| tree.to_string_lossy().ends_with("-common"))
}

impl Kernel {
    pub fn headers(&self, cache: &Cache) -> Result<Headers> {
        let installed = Path::new("/lib/modules").join(self.release());
        let of_host = || {
            installed
                .join("build")
                .canonicalize()
                .ok()
                .filter(|_| matches!(Spec::parse(self.spec.as_ref()), Ok(Spec::Host)))
        };
        if let Some(build) = self.build_tree().map(Path::to_owned).or_else(of_host) {
            let source = [build.join("source"), installed.join("source")]
                .into_iter()
                .find_map(|link| link.canonicalize().ok());
            return Ok(Headers { source: source.unwrap_or(build.clone()), build, _entry: None });
        }
        let entry = self.packaged_headers(cache)?;
        let build = entry.path().join(format!("usr/src/linux-headers-{}", self.release()));
        Ok(Headers { source: common_half(entry.path()).unwrap_or(build.clone()), build, _entry: Some(entry) })
    }

    /// Runs the kernel's build system on `dir`, which holds a `Kbuild` file and gets the `.ko`. A
    /// module that offers anything to BPF needs its `btf`, which takes pahole.
    pub fn build_module(&self, cache: &Cache, dir: &Path, btf: bool) -> Result<()> {
        if btf && crate::search::find_program("pahole").is_none() {
            return Err(Error::infrastructure("pahole is not installed, and a module's BTF is made with it")
                .help("install the package pahole (or dwarves)"));
        }
        let headers = self.headers(cache)?;
        let built = child::run(self.make_modules(&headers, dir, btf), || {});
        built.map(drop).cannot(format_args!("build the module in {}", dir.display()))
    }

    pub(super) fn make_modules(&self, headers: &Headers, dir: &Path, btf: bool) -> Command {
        let (mut make, config) = (Command::new("make"), self.config().unwrap_or_default());
        make.arg("-C").arg(&headers.build).args(cross::kbuild_variables(self.arch()));
        if config.get("CC_IS_CLANG").is_some() && std::env::var_os("LLVM").is_none() {
            make.arg(if config.get("LD_IS_LLD").is_some() { "LLVM=1" } else { "CC=clang" });
        }
        // The headers are shared between runs, and a caller's make is none of this one's business.
        make.env("KBUILD_EXTMOD", dir).env_remove("MAKEFLAGS");
        make.args((!btf).then_some("CONFIG_DEBUG_INFO_BTF_MODULES=")).arg("modules");
        make
    }

    /// The compiler that it was built with, unless this machine has that.
    fn missing_compiler(&self) -> Option<String> {
        let config = self.config()?;
        let program = config.get("CC_VERSION_TEXT")?.trim_matches('"').split(' ').next()?;
        let (gcc, arch) = (&program[program.find("gcc-")?..], self.arch());
        let (program, package) = if arch.is_foreign() {
            let triple = arch.tools.triple;
            (format!("{triple}-{gcc}"), format!("{gcc}-{}", triple.replace('_', "-")))
        } else {
            (program.into(), gcc.into())
        };
        crate::search::find_program(program).is_none().then_some(package)
    }

    /// Where the compiler is missing, the entry has that too, in `usr/bin`.
    fn packaged_headers(&self, cache: &Cache) -> Result<Entry> {
        let Some(packages) = self.packages.as_ref().filter(|packages| !packages.headers.is_empty()) else {
            return Err(Error::infrastructure(format_args!(
                "there is neither a build tree nor a package of headers for {}",
                self.spec
            ))
            .help("name a kernel from apt, a source tree, or a build tree in which `make modules` has run"));
        };
        let compiler = self.missing_compiler();
        let kind = if compiler.is_some() { "with a compiler" } else { "alone" };
        let key = format!("{}-{}", key_of(&packages.headers), fingerprint::key([kind, MAKEFILE]));
        cache.get_or_make(Shelf::Headers, &key, |dir| {
            let mut needs = Vec::new();
            for remote in &packages.headers {
                let its_needs = unpack(remote, dir)?;
                needs.extend(remote.name().starts_with("linux-kbuild-").then_some(its_needs));
            }
            if let Some(compiler) = compiler {
                notice::say(format_args!(
                    "fetching {compiler}, which the headers of {} ask for",
                    self.release()
                ));
                needs.extend([compiler, "pahole | dwarves".into()]);
                for remote in packages.packages_for(&needs.join(", "), cache)? {
                    unpack(&remote, dir)?;
                }
                toolchain::run_on_its_own_libraries(dir).cannot("prepare the compiler")?;
            }
            if let Some(common) = common_half(dir) {
                let text = MAKEFILE.replace("COMMON", &name_of(&common));
                let file = common.with_file_name(format!("linux-headers-{}/Makefile", self.release()));
                fs::write(file, text).cannot("write to the cache")?;
            }
            Ok(())
        })
    }
}

/// Returns what the package depends on.
fn unpack(remote: &Remote, dir: &Path) -> Result<String> {
    let file = remote.fetch(Client::Apt, dir)?;
    // These need their links, so dpkg unpacks them. The archive has vouched for them.
    let dpkg = |action: &str, last: &Path| {
        let mut dpkg = Command::new("dpkg-deb");
        dpkg.arg(action).arg(&file).arg(last);
        child::run(dpkg, || {})
    };
    let needs = dpkg("--extract", dir).and_then(|_| dpkg("--field", "Depends".as_ref()));
    let needs = needs.and_then(|needs| fs::remove_file(&file).map(|()| needs.trim().to_owned()));
    needs.cannot(format_args!("unpack {}", remote.name()))
}
