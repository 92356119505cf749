//! What the command must know to compile BPF programs for a guest.

use kernbed_build::internal::Target;
use kernbed_kernels::CrossLibraries;
use kernbed_kernels::cache::Cache;
use kernbed_messages::Result;
use kernbed_vm::Vm;

/// That of the guests of `vm`. The headers of another architecture stay in the cache while the libraries are held.
pub fn of(vm: &Vm) -> Result<(Target, Option<CrossLibraries>)> {
    let arch = vm.kernel.arch();
    let libraries =
        arch.is_foreign().then(|| CrossLibraries::fetch(&vm.kernel, &Cache::open(&vm.cache)?)).transpose()?;
    Ok((Target { arch: arch.name.into(), root: libraries.as_ref().map(CrossLibraries::root) }, libraries))
}
