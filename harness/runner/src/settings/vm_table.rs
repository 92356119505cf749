//! The keys of `[vm]`, which a kernel of the gate may have too.

use std::path::Path;
use std::time::Duration;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::{Share, relative_to};
use kernbed_vm::internal::{Disk, is_module_file};
use kernbed_vm::{Accel, Vm};
use serde::{Deserialize, Deserializer};

use super::units::{at_home, disk_in, parse_disk, parsed, seconds, size, split_module};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VmTable {
    #[serde(deserialize_with = "arch")]
    pub arch: Option<&'static Arch>,
    #[serde(deserialize_with = "accel")]
    accel: Option<Accel>,
    qemu: Option<String>,
    cpus: Option<u32>,
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
    #[serde(deserialize_with = "share")]
    share: Option<Share>,
    pub(super) root: Option<String>,
    rw: Vec<String>,
    #[serde(deserialize_with = "disks")]
    disks: Vec<Disk>,
    numa: Option<u32>,
    headers: Option<bool>,
    symbols: Option<bool>,
    dump: Option<String>,
    net: Option<bool>,
    cold: Option<bool>,
    modules: Vec<String>,
    kernel_args: Vec<String>,
    qemu_args: Vec<String>,
    allow_faults: Vec<String>,
    #[serde(deserialize_with = "seconds")]
    boot_timeout: Option<Duration>,
}

fn arch<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'static Arch>, D::Error> {
    parsed(from, Arch::parse)
}

fn accel<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Accel>, D::Error> {
    parsed(from, |text| text.parse().map_err(|_| format!("{text:?} is no accelerator; use auto, kvm or tcg")))
}

fn share<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Share>, D::Error> {
    parsed(from, str::parse)
}

fn disks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Disk>, D::Error> {
    Vec::<String>::deserialize(from)?
        .iter()
        .map(|text| parse_disk(text).map_err(serde::de::Error::custom))
        .collect()
}

impl VmTable {
    /// `vm`, with what these keys change. Lists add up, and paths start at `base`.
    pub fn apply(&self, mut vm: Vm, base: &Path) -> Vm {
        let place = |text: &str| base.join(at_home(text));
        // A bare name is for `PATH`, or the kernel's own modules, to find.
        let name_or_place = |text: &str| if is_module_file(text) { place(text) } else { text.into() };
        vm.kernel.arch = self.arch.or(vm.kernel.arch);
        vm.accel = self.accel.unwrap_or(vm.accel);
        vm.qemu = self.qemu.as_deref().map(name_or_place).or(vm.qemu);
        vm.cpus = self.cpus.unwrap_or(vm.cpus);
        vm.memory_mib = self.memory.unwrap_or(vm.memory_mib);
        vm.share = self.share.or(vm.share);
        vm.root = self.root.as_deref().map(|root| relative_to(base, at_home(root).as_os_str())).or(vm.root);
        vm.writable.extend(self.rw.iter().map(|dir| place(dir)));
        vm.disks.extend(self.disks.iter().map(|disk| disk_in(base, disk)));
        vm.numa_nodes = self.numa.unwrap_or(vm.numa_nodes);
        vm.headers = self.headers.unwrap_or(vm.headers);
        vm.symbols = self.symbols.unwrap_or(vm.symbols);
        vm.dump = self.dump.as_deref().map(place).or(vm.dump);
        vm.network = self.net.unwrap_or(vm.network);
        vm.cold = self.cold.unwrap_or(vm.cold);
        for (name, parameters) in self.modules.iter().map(|text| split_module(text)) {
            vm = vm.module(name_or_place(name), parameters);
        }
        vm.kernel_args.extend(self.kernel_args.iter().cloned());
        vm.qemu_args.extend(self.qemu_args.iter().map(Into::into));
        vm.allowed_faults.extend(self.allow_faults.iter().cloned());
        vm.boot_timeout = self.boot_timeout.unwrap_or(vm.boot_timeout);
        vm
    }
}
