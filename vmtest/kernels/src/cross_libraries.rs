//! The C libraries that a test binary links, for another architecture. They are unpacked in the cache, since
//! installing them would change the host's apt.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use kernbed_messages::{Context, Result};

use crate::arch::Arch;
use crate::cache::{Cache, Entry, Shelf};
use crate::root::{Root, debian};
use crate::{KernelSettings, cross, fingerprint, tree};

const PACKAGES: &[&str] = &["install", "libelf-dev", "zlib1g-dev", "libcap-ng-dev", "libgcc-s1"];
const LIBRARIES: [&str; 3] = ["libelf.so", "libz.so", "libcap-ng.so"];

/// They stay in the cache while this is held.
pub struct CrossLibraries {
    arch: &'static Arch,
    packages: Root,
}

/// A cross compiler that finds them. It stays in the cache while this is held.
pub struct CrossCompiler {
    libraries: CrossLibraries,
    entry: Entry,
}

impl CrossLibraries {
    pub fn fetch(settings: &KernelSettings, cache: &Cache) -> Result<Self> {
        let arch = settings.arch();
        let packages = debian::of_own_release(&[PACKAGES], settings, cache, false)
            .map_err(|error| error.within(format_args!("cannot get the C libraries for {arch}")))?;
        Ok(Self { arch, packages })
    }

    /// The folder that has their `usr/include` and `usr/lib`.
    pub fn root(&self) -> PathBuf {
        self.packages.dir().into()
    }

    /// The program that starts another on these libraries.
    pub fn loader(&self) -> PathBuf {
        self.folder().join(self.arch.tools.loader)
    }

    /// The folder with the shared libraries.
    pub fn folder(&self) -> PathBuf {
        self.root().join("usr/lib").join(self.arch.tools.triple)
    }
}

impl CrossCompiler {
    /// What is missing of the cross compiler is named before anything is fetched.
    pub fn prepare(settings: &KernelSettings, cache: &Cache) -> Result<Self> {
        let gcc = cross::linker(settings.arch())?;
        let libraries = CrossLibraries::fetch(settings, cache)?;
        // Only those three come from the packages. The C library must be the compiler's own.
        let script = format!(
            "#!/bin/sh\nhere=${{0%/*}}\nexec {} \"$@\" -idirafter \"$here/root/usr/include\" -L \"$here/lib\" \
             -Xlinker -rpath-link -Xlinker \"$here/root/usr/lib/{}\"\n",
            shlex::try_quote(&gcc).unwrap_or_default(),
            libraries.arch.tools.triple
        );
        let key = fingerprint::key([script.as_bytes(), libraries.root().as_os_str().as_encoded_bytes()]);
        let entry = cache.get_or_make(Shelf::Workshops, &key, |dir| {
            lay_out(dir, &script, &libraries).cannot("write to the cache")
        })?;
        Ok(Self { libraries, entry })
    }

    /// The program, which takes GCC's arguments.
    pub fn program(&self) -> PathBuf {
        self.entry.path().join("gcc")
    }

    /// The variables with which Cargo, and the build scripts that compile C, use it. Those that the user has set stay.
    pub fn variables_for_cargo(&self) -> Vec<(String, OsString)> {
        let target = self.libraries.arch.tools.rust_target.replace('-', "_");
        let names = [format!("CARGO_TARGET_{}_LINKER", target.to_uppercase()), format!("CC_{target}")];
        let unset = names.into_iter().filter(|name| std::env::var_os(name).is_none());
        unset.map(|name| (name, self.program().into())).collect()
    }
}

fn lay_out(dir: &Path, script: &str, libraries: &CrossLibraries) -> std::io::Result<()> {
    let root = libraries.root();
    symlink(&root, dir.join("root"))?;
    fs::create_dir(dir.join("lib"))?;
    for name in LIBRARIES {
        // A package's own link may be an absolute one.
        let link = Path::new("usr/lib").join(libraries.arch.tools.triple).join(name);
        symlink(tree::locate(&root, &link)?, dir.join("lib").join(name))?;
    }
    fs::write(dir.join("gcc"), script)?;
    fs::set_permissions(dir.join("gcc"), fs::Permissions::from_mode(0o755))
}
