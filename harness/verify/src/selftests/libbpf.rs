//! Builds a tree's own libbpf, which knows whatever the tree's selftests use.

use std::path::PathBuf;
use std::process::Command;

use kernbed_kernels::cache::{Cache, Entry};
use kernbed_kernels::{CrossCompiler, child, cross};
use kernbed_messages::notice::progress;
use kernbed_messages::{Context, Result};
use kernbed_vm::Vm;

use super::{Selftests, read};

impl Selftests {
    /// The shared library, and what keeps it in the cache. `None` for a tree whose libbpf is older than 1.6, which
    /// lacks calls that we make. Ours knows all that such a tree uses.
    pub(super) fn build_libbpf(&self, vm: &Vm, cache: &Cache) -> Result<Option<(PathBuf, Entry)>> {
        let source = self.tree.join("tools/lib/bpf");
        if !read(&source.join("libbpf.map")).contains("bpf_object__prepare;") {
            return Ok(None);
        }
        let arch = vm.kernel.arch();
        let compiler = arch.is_foreign().then(|| CrossCompiler::prepare(&vm.kernel, cache)).transpose()?;
        let workshop =
            cache.workshop([b"libbpf", self.tree.as_os_str().as_encoded_bytes(), arch.name.as_bytes()])?;
        let library = workshop.path().join("libbpf.so");
        let _spinner = (!library.exists()).then(|| progress("building the tree's libbpf", None));
        let mut make = Command::new("make");
        make.arg("-C").arg(source).arg(format!("OUTPUT={}/", workshop.path().display())).arg(&library);
        make.args(cross::kbuild_variables(arch));
        make.args(compiler.as_ref().map(|compiler| format!("CC={}", compiler.program().display())));
        // Its calls to itself must not end up in the libbpf that is linked into us.
        make.args(["EXTRA_CFLAGS=-O2 -Wno-error", "LDFLAGS=-Wl,-Bsymbolic"]).env_remove("MAKEFLAGS");
        make.arg(format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from)));
        child::run(make, || {})
            .cannot("build the tree's libbpf")
            .map_err(|error| error.help("it needs make, a C compiler, python3, libelf-dev and zlib1g-dev"))?;
        Ok(Some((library, workshop.leave()?)))
    }
}
