//! The settings of a VM. Each is a flag, a key of `[vm]`, and a key of a kernel of the gate.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::{Share, relative_to};
use kernbed_vm::internal::{Disk, is_a_path, is_module_file};
use kernbed_vm::{Accel, Vm};
use serde::Deserialize;

use super::units::{self, at_home, parse_disk, parse_mib, split_module};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VmKeys {
    /// The guest's architecture: x86-64 or arm64 [default: the kernel's own, else this machine's]
    #[arg(long, value_parser = Arch::parse)]
    #[serde(deserialize_with = "units::arch")]
    pub arch: Option<&'static Arch>,
    /// auto, kvm or tcg [env: KERNBED_ACCEL]
    #[arg(long)]
    #[serde(deserialize_with = "units::word")]
    accel: Option<Accel>,
    #[arg(skip)]
    qemu: Option<PathBuf>,
    /// The guest's CPUs [default: 2]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// The guest's memory, such as 512M or 4G [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    #[serde(deserialize_with = "units::size")]
    memory: Option<u64>,
    /// Run in another userland: a folder, oci:REF or apt:SUITE
    #[arg(long, value_name = "ROOT")]
    pub root: Option<PathBuf>,
    /// How the guest sees the host's files: virtiofs or 9p [default: the first that the kernel has]
    #[arg(long, value_name = "KIND")]
    #[serde(deserialize_with = "units::word")]
    share: Option<Share>,
    /// Let writes under this folder reach the host
    #[arg(long, value_name = "DIR")]
    rw: Vec<PathBuf>,
    /// Let the guest have a store of credentials, or a variable with a token
    #[arg(long, value_name = "PATH|VARIABLE")]
    expose: Vec<PathBuf>,
    /// Add a disk: a blank one such as 2G, one with ext4 such as 2G:/mnt/x, or an image
    #[arg(long = "disk", value_name = "SIZE[:DIR]|FILE", value_parser = parse_disk)]
    #[serde(deserialize_with = "units::disks")]
    disks: Vec<Disk>,
    /// Split the CPUs and the memory over this many NUMA nodes
    #[arg(long, value_name = "N")]
    numa: Option<u32>,
    /// Put the kernel's headers at /lib/modules/RELEASE/build
    #[arg(long, num_args = 0, default_missing_value = "true")]
    headers: Option<bool>,
    /// Fetch a packaged kernel's debugging information, for stack frames, gdb and dumps
    #[arg(long, num_args = 0, default_missing_value = "true")]
    symbols: Option<bool>,
    /// Write the memory of a kernel that dies to this file, for drgn or crash
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Find out which lines of BPF programs and of your own modules run; the guest is then emulated
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub coverage: Option<bool>,
    /// Give the guest a network
    #[arg(long, num_args = 0, default_missing_value = "true")]
    net: Option<bool>,
    /// Boot the kernel, instead of restoring a snapshot
    #[arg(long, num_args = 0, default_missing_value = "true")]
    cold: Option<bool>,
    /// Load a module first: a name, a .ko file or a ./folder with its source, then any parameters
    #[arg(long = "module", value_name = "'NAME [PARAM…]'")]
    modules: Vec<String>,
    /// Add to the kernel's command line
    #[arg(long = "kernel-arg", value_name = "ARG", allow_hyphen_values = true)]
    kernel_args: Vec<String>,
    /// Add one argument to QEMU's; implies --cold
    #[arg(long = "qemu-arg", value_name = "ARG", allow_hyphen_values = true)]
    qemu_args: Vec<String>,
    /// Ignore kernel faults whose title contains this
    #[arg(long = "allow-fault", value_name = "TEXT")]
    allow_faults: Vec<String>,
    #[arg(skip)]
    #[serde(deserialize_with = "units::seconds")]
    boot_timeout: Option<Duration>,
}

impl VmKeys {
    /// `vm`, with what these settings change. Lists add up, and paths start at `base`.
    pub fn apply(&self, mut vm: Vm, base: &Path) -> Vm {
        let place = |path: &Path| base.join(at_home(path));
        // A bare name is for `PATH`, or the kernel's own modules, to find.
        let name_or_place =
            |name: &Path| if is_module_file(&name.to_string_lossy()) { place(name) } else { name.into() };
        vm.kernel.arch = self.arch.or(vm.kernel.arch);
        vm.accel = self.accel.unwrap_or(vm.accel);
        vm.qemu = self.qemu.as_deref().map(name_or_place).or(vm.qemu);
        vm.cpus = self.cpus.unwrap_or(vm.cpus);
        vm.memory_mib = self.memory.unwrap_or(vm.memory_mib);
        vm.root = self.root.as_ref().map(|root| relative_to(base, at_home(root).as_os_str())).or(vm.root);
        vm.share = self.share.or(vm.share);
        vm.writable.extend(self.rw.iter().map(|dir| place(dir)));
        let word_or_place =
            |word: &PathBuf| if is_a_path(word.as_os_str()) { place(word) } else { word.clone() };
        vm.exposed.extend(self.expose.iter().map(|word| word_or_place(word).into()));
        vm.disks.extend(self.disks.iter().map(|disk| match disk {
            Disk::Image(file) => Disk::Image(place(file)),
            blank => blank.clone(),
        }));
        vm.numa_nodes = self.numa.unwrap_or(vm.numa_nodes);
        vm.headers = self.headers.unwrap_or(vm.headers);
        vm.symbols = self.symbols.unwrap_or(vm.symbols);
        vm.dump = self.dump.as_ref().and_then(|file| std::path::absolute(place(file)).ok()).or(vm.dump);
        vm.network = self.net.unwrap_or(vm.network);
        vm.coverage = self.coverage.unwrap_or(vm.coverage);
        vm.cold = self.cold.unwrap_or(vm.cold);
        for (name, parameters) in self.modules.iter().map(|text| split_module(text)) {
            vm = vm.module(name_or_place(name.as_ref()), parameters);
        }
        vm.kernel_args.extend(self.kernel_args.iter().cloned());
        vm.qemu_args.extend(self.qemu_args.iter().map(Into::into));
        vm.allowed_faults.extend(self.allow_faults.iter().cloned());
        vm.boot_timeout = self.boot_timeout.unwrap_or(vm.boot_timeout);
        vm
    }
}

// Those settings as flags, with the flags that are no keys of `[vm]`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kernel and VM")]
pub struct VmFlags {
    /// The kernel: apt:6.12, oci:REF, mainline:6.6, host, an image, a build or source tree, a package, or a URL#sha256=… [env: KERNBED_KERNEL]
    #[arg(short, long, value_name = "K")]
    pub kernel: Vec<OsString>,
    /// The settings file, in place of the nearest kernbed.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub keys: VmKeys,
    /// Print the command that attaches gdb to the kernel; a test waits for it
    #[arg(long)]
    pub gdb: bool,
}

impl VmFlags {
    /// `vm`, with what these flags change.
    pub fn apply(&self, mut vm: Vm) -> Vm {
        if let Some(kernel) = self.kernel.last() {
            vm = vm.kernel(kernel);
        }
        self.keys.apply(vm, Path::new("")).gdb(self.gdb)
    }
}
