//! The flags that describe the VM, which test binaries and the `kernbed` command share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use kernbed_kernels::arch::Arch;
use kernbed_kernels::{Share, relative_to};
use kernbed_vm::internal::{Disk, is_module_file};
use kernbed_vm::{Accel, Vm};

use super::units::{disk_in, parse_disk, parse_mib, split_module};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kernel and VM")]
pub struct VmFlags {
    /// The kernel: apt:6.12, oci:REF, mainline:6.6, host, an image, a build or source tree, a package, or a URL#sha256=… [env: KERNBED_KERNEL]
    #[arg(short, long, value_name = "K")]
    pub kernel: Vec<OsString>,
    /// The settings file, in place of the nearest kernbed.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The guest's architecture: x86-64 or arm64 [default: the kernel's own, else this machine's]
    #[arg(long, value_parser = Arch::parse)]
    pub arch: Option<&'static Arch>,
    /// auto, kvm or tcg [env: KERNBED_ACCEL]
    #[arg(long)]
    accel: Option<Accel>,
    /// The guest's CPUs [default: 2]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// The guest's memory, such as 512M or 4G [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    memory: Option<u64>,
    /// Run in another userland: a folder, oci:REF or apt:SUITE
    #[arg(long, value_name = "ROOT")]
    pub root: Option<OsString>,
    /// How the guest sees the host's files: virtiofs or 9p [default: the first that the kernel has]
    #[arg(long, value_name = "KIND")]
    share: Option<Share>,
    /// Let writes under this folder reach the host
    #[arg(long, value_name = "DIR")]
    rw: Vec<PathBuf>,
    /// Add a disk: a blank one such as 2G, one with ext4 such as 2G:/mnt/x, or an image
    #[arg(long, value_name = "SIZE[:DIR]|FILE", value_parser = parse_disk)]
    disk: Vec<Disk>,
    /// Split the CPUs and the memory over this many NUMA nodes
    #[arg(long, value_name = "N")]
    numa: Option<u32>,
    /// Put the kernel's headers at /lib/modules/RELEASE/build
    #[arg(long)]
    headers: bool,
    /// Fetch a packaged kernel's debugging information, for stack frames, gdb and dumps
    #[arg(long)]
    symbols: bool,
    /// Write the memory of a kernel that dies to this file, for drgn or crash
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Give the guest a network
    #[arg(long)]
    net: bool,
    /// Boot the kernel, instead of restoring a snapshot
    #[arg(long)]
    cold: bool,
    /// Load a module first: a name, a .ko file or a ./folder with its source, then any parameters
    #[arg(long, value_name = "'NAME [PARAM…]'")]
    module: Vec<String>,
    /// Add to the kernel's command line
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    kernel_arg: Vec<String>,
    /// Add one argument to QEMU's; implies --cold
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    qemu_arg: Vec<OsString>,
    /// Ignore kernel faults whose title contains this
    #[arg(long, value_name = "TEXT")]
    allow_fault: Vec<String>,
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
        vm.kernel.arch = self.arch.or(vm.kernel.arch);
        vm.accel = self.accel.unwrap_or(vm.accel);
        vm.cpus = self.cpus.unwrap_or(vm.cpus);
        vm.memory_mib = self.memory.unwrap_or(vm.memory_mib);
        vm.share = self.share.or(vm.share);
        vm.root = self.root.clone().or(vm.root);
        vm.writable.extend(self.rw.iter().cloned());
        vm.disks.extend(self.disk.iter().cloned());
        vm.numa_nodes = self.numa.unwrap_or(vm.numa_nodes);
        vm.headers |= self.headers;
        vm.symbols |= self.symbols;
        vm.dump = self.dump.as_ref().and_then(|file| std::path::absolute(file).ok()).or(vm.dump);
        vm.network |= self.net;
        vm.cold |= self.cold;
        for (name, parameters) in self.module.iter().map(|text| split_module(text)) {
            vm = vm.module(name, parameters);
        }
        vm.kernel_args.extend(self.kernel_arg.iter().cloned());
        vm.qemu_args.extend(self.qemu_arg.iter().cloned());
        vm.allowed_faults.extend(self.allow_fault.iter().cloned());
        vm.gdb(self.gdb)
    }

    /// The same flags, as if they had been typed in `dir`.
    pub(crate) fn relative_to(mut self, dir: &Path) -> Self {
        self.root = self.root.map(|root| relative_to(dir, &root));
        for writable in &mut self.rw {
            *writable = dir.join(&writable);
        }
        self.disk = self.disk.iter().map(|disk| disk_in(dir, disk)).collect();
        self.dump = self.dump.map(|file| dir.join(file));
        for module in &mut self.module {
            let (file, parameters) = split_module(module);
            if is_module_file(file) {
                *module = format!("{} {parameters}", dir.join(file).display());
            }
        }
        self
    }

    /// Those of the flags that replace a setting, where the others add to one.
    pub(crate) fn overriding_words(&self) -> Vec<String> {
        let accel = self.accel.map(|accel| format!("--accel={accel}"));
        let cpus = self.cpus.map(|count| format!("--cpus={count}"));
        let memory = self.memory.map(|mib| format!("--memory={mib}M"));
        [accel, cpus, memory].into_iter().flatten().collect()
    }

    /// The flags again, for a command that must get the same machine.
    pub fn words(&self) -> Vec<String> {
        let from_env = || std::env::var_os("KERNBED_KERNEL").filter(|kernel| !kernel.is_empty());
        let kernel = self.kernel.last().cloned().or_else(from_env);
        let flags: [(&str, Vec<String>); 16] = [
            ("-k", kernel.iter().map(|kernel| kernel.display().to_string()).collect()),
            ("--config", self.config.iter().map(|file| file.display().to_string()).collect()),
            ("--arch", self.arch.iter().map(ToString::to_string).collect()),
            ("--accel", self.accel.iter().map(Accel::to_string).collect()),
            ("--cpus", self.cpus.iter().map(u32::to_string).collect()),
            ("--memory", self.memory.iter().map(|mib| format!("{mib}M")).collect()),
            ("--root", self.root.iter().map(|root| root.display().to_string()).collect()),
            ("--share", self.share.iter().map(Share::to_string).collect()),
            ("--rw", self.rw.iter().map(|dir| dir.display().to_string()).collect()),
            ("--disk", self.disk.iter().map(Disk::to_string).collect()),
            ("--numa", self.numa.iter().map(u32::to_string).collect()),
            ("--dump", self.dump.iter().map(|file| file.display().to_string()).collect()),
            ("--module", self.module.clone()),
            ("--kernel-arg", self.kernel_arg.clone()),
            ("--qemu-arg", self.qemu_arg.iter().map(|arg| arg.display().to_string()).collect()),
            ("--allow-fault", self.allow_fault.clone()),
        ];
        let mut words = Vec::new();
        for (flag, values) in flags {
            words.extend(values.into_iter().flat_map(|value| [flag.to_owned(), value]));
        }
        let switches = [
            ("--net", self.net),
            ("--cold", self.cold),
            ("--headers", self.headers),
            ("--symbols", self.symbols),
        ];
        words.extend(switches.into_iter().filter(|(_, is_given)| *is_given).map(|(flag, _)| flag.into()));
        words
    }
}
