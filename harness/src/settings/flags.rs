//! The flags that describe the VM, which test binaries and the `kernbed` command share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use kernbed_vm::{Accel, Vm};

use super::split_module;
use super::units::parse_mib;

#[doc(hidden)]
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kernel and VM")]
pub struct VmFlags {
    /// The kernel: apt:6.12, host, an image, a build or source tree, a package, or a URL#sha256=… [env: KERNBED_KERNEL]
    #[arg(short, long, value_name = "K")]
    pub kernel: Vec<OsString>,
    /// The settings file, in place of the nearest kernbed.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// auto, kvm or tcg [env: KERNBED_ACCEL]
    #[arg(long)]
    accel: Option<Accel>,
    /// The guest's CPUs [default: 2]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// The guest's memory, such as 512M or 4G [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    memory: Option<u64>,
    /// Let writes under this folder reach the host
    #[arg(long, value_name = "DIR")]
    rw: Vec<PathBuf>,
    /// Give the guest a network
    #[arg(long)]
    net: bool,
    /// Boot the kernel, instead of restoring a snapshot
    #[arg(long)]
    cold: bool,
    /// Load a module first: a name or a .ko file, then any parameters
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
    /// Modules that the command itself has added, and would add again.
    #[arg(skip)]
    pub unlisted_modules: Vec<PathBuf>,
}

impl VmFlags {
    pub(super) fn apply(&self, mut vm: Vm) -> Vm {
        vm = self.kernel.iter().fold(vm, Vm::kernel);
        vm = self.accel.into_iter().fold(vm, Vm::accel);
        vm = self.cpus.into_iter().fold(vm, Vm::cpus);
        vm = self.memory.into_iter().fold(vm, Vm::memory_mib);
        vm = self.rw.iter().fold(vm, Vm::writable);
        vm = self.net.then_some(true).into_iter().fold(vm, Vm::network);
        vm = self.cold.then_some(true).into_iter().fold(vm, Vm::cold);
        vm = self
            .module
            .iter()
            .map(|text| split_module(text))
            .fold(vm, |vm, (name, parameters)| vm.module(name, parameters));
        vm = self.unlisted_modules.iter().fold(vm, |vm, file| vm.module(file, ""));
        vm = self.kernel_arg.iter().fold(vm, Vm::kernel_arg);
        vm = self.qemu_arg.iter().fold(vm, Vm::qemu_arg);
        self.allow_fault.iter().fold(vm, Vm::allow_fault).gdb(self.gdb)
    }

    /// The same flags, for a process in another folder.
    pub fn made_absolute(&self) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or(path.into());
        let module = |text: &String| match split_module(text) {
            (file, parameters) if kernbed_vm::internal::is_module_file(file) => {
                format!("{} {parameters}", absolute(file.as_ref()).display())
            }
            _ => text.clone(),
        };
        Self {
            rw: self.rw.iter().map(|dir| absolute(dir)).collect(),
            module: self.module.iter().map(module).collect(),
            ..self.clone()
        }
    }

    /// The flags again, for a command that must get the same machine.
    pub fn words(&self) -> Vec<String> {
        let mut words = Vec::new();
        let mut add = |flag: &str, values: Vec<String>| {
            words.extend(values.into_iter().flat_map(|value| [flag.to_owned(), value]))
        };
        let from_env = || std::env::var_os("KERNBED_KERNEL").filter(|kernel| !kernel.is_empty());
        add(
            "-k",
            self.kernel
                .last()
                .cloned()
                .or_else(from_env)
                .iter()
                .map(|kernel| kernel.display().to_string())
                .collect(),
        );
        add("--config", self.config.iter().map(|file| file.display().to_string()).collect());
        add("--accel", self.accel.iter().map(Accel::to_string).collect());
        add("--cpus", self.cpus.iter().map(u32::to_string).collect());
        add("--memory", self.memory.iter().map(|mib| format!("{mib}M")).collect());
        add("--rw", self.rw.iter().map(|dir| dir.display().to_string()).collect());
        add("--module", self.module.clone());
        add("--kernel-arg", self.kernel_arg.clone());
        add("--qemu-arg", self.qemu_arg.iter().map(|arg| arg.display().to_string()).collect());
        add("--allow-fault", self.allow_fault.clone());
        words.extend(
            [(self.net, "--net"), (self.cold, "--cold")]
                .into_iter()
                .filter(|(set, _)| *set)
                .map(|(_, flag)| flag.into()),
        );
        words
    }
}
